//! One simple command, and the prefix that `always` approves for it.

use crate::read_only::is_read_only;
use crate::scope::{Requirement, Scope};
use crate::word::{Word, is_listed};

const MAX_PREFIX_WORDS: usize = 8;
const MAX_PREFIX_BYTES: usize = 256;

const SHELLS: [&str; 4] = ["bash", "sh", "zsh", "dash"];
const SHELL_DIRECTORIES: [&str; 4] = ["", "/bin/", "/usr/bin/", "/usr/local/bin/"];

/// Programs that evaluate shell code from their arguments or their input.
const EVALUATORS: &str = "bash sh zsh dash ksh fish csh tcsh busybox eval source . trap alias su ssh watch script \
                          parallel";
/// Programs that run the command in their later arguments.
const WRAPPERS: &str = "sudo doas runuser xargs find env exec command builtin time coproc timeout nice ionice \
                        nohup setsid stdbuf flock chroot unshare nsenter strace ltrace taskset xvfb-run";
/// Programs whose arguments can run a command, through a script or an array subscript.
const SCRIPTABLE: &str = "sed awk gawk mawk printf test read let mapfile readarray wait hash set shopt";
/// Programs whose name alone, as a prefix, would cover any inline code.
const INTERPRETERS: &str = "python python3 node deno bun ruby perl php npx";
/// Programs whose operands are files, so that the program alone is the prefix.
const WITHOUT_SUBCOMMANDS: &str =
    "pytest mocha jest vitest rspec phpunit ctest tsc eslint prettier mypy mkdir";
/// Subcommands whose next word names what runs, as in `npm run build` and `python -m pytest`.
const LAUNCHING_SUBCOMMANDS: &str = "run run-script exec x dlx -m";

/// Whether a command starts with a prefix.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Match {
    No,
    /// The result depends on an expansion, as in `$PROGRAM push` or `eval "$x"`.
    Unknown,
    Yes,
}

fn get_file_name(program: &str) -> &str {
    program.rsplit('/').next().unwrap_or(program)
}

fn runs_other_commands(program: &str) -> bool {
    [EVALUATORS, WRAPPERS, SCRIPTABLE].iter().any(|list| is_listed(list, get_file_name(program)))
}

fn is_interpreter(program: &str) -> bool {
    is_listed(INTERPRETERS, get_file_name(program))
}

#[derive(Clone, Debug)]
pub(crate) struct Command {
    pub words: Vec<Word>,
}

impl Command {
    fn list_leading_literals(&self) -> Vec<&str> {
        self.words.iter().map_while(Word::as_literal).collect()
    }

    /// The script of `bash -c SCRIPT`. A shell outside the system's directories may be any program.
    pub fn get_wrapped_script(&self) -> Option<&str> {
        let [Word::Literal(shell), Word::Literal(flags), Word::Literal(script)] = &self.words[..] else {
            return None;
        };
        let name = get_file_name(shell);
        let is_system_shell =
            SHELLS.contains(&name) && SHELL_DIRECTORIES.contains(&shell.strip_suffix(name)?);
        (is_system_shell && matches!(flags.as_str(), "-c" | "-lc") && !script.starts_with(['-', '+']))
            .then_some(script)
    }

    pub fn starts_with(&self, prefix: &[&str]) -> bool {
        self.list_leading_literals().starts_with(prefix)
    }

    /// Over-approximates [`Self::starts_with`], for a deny rule.
    pub fn match_loosely(&self, prefix: &[&str]) -> Match {
        let is_program_in =
            |list, word: &Word| word.as_literal().is_some_and(|it| is_listed(list, get_file_name(it)));
        let is_wrapper = self.words.first().is_some_and(|program| is_program_in(WRAPPERS, program));
        let start_count = if is_wrapper { self.words.len() } else { self.words.len().min(1) };
        let match_at = |index: usize| match &self.words[index..] {
            [Word::Pattern(_), ..] if index > 0 => Match::No,
            words if is_program_in(EVALUATORS, &words[0]) => match_words(words, prefix).max(Match::Unknown),
            words => match_words(words, prefix),
        };
        (0..start_count).map(match_at).max().unwrap_or(Match::No)
    }

    pub fn get_requirement(&self) -> Requirement {
        let literals = self.list_leading_literals();
        let to_scope = |length: usize| {
            let words = &literals[..length];
            let is_printable = words.iter().all(|word| !word.contains(char::is_control));
            (is_printable && length <= MAX_PREFIX_WORDS && words.concat().len() <= MAX_PREFIX_BYTES)
                .then(|| Scope::CommandPrefix { words: words.iter().map(|&word| word.into()).collect() })
        };
        let read_only = is_read_only(&self.words).then_some(Scope::ReadOnlyCommands);
        Requirement {
            covering: read_only.iter().cloned().chain((1..=literals.len()).map_while(to_scope)).collect(),
            proposed: read_only.or_else(|| to_scope(self.get_prefix_length(&literals)?)),
        }
    }

    /// The prefix is the program and its subcommand. With an option in the subcommand's position, the prefix
    /// is the whole command, because `git -C` or `node -e` would cover anything.
    fn get_prefix_length(&self, literals: &[&str]) -> Option<usize> {
        let whole_length = (literals.len() == self.words.len()).then_some(literals.len());
        match *literals {
            [] => None,
            [program, ..] if runs_other_commands(program) => None,
            [program, ..] if is_listed(WITHOUT_SUBCOMMANDS, get_file_name(program)) => Some(1),
            [program] if is_interpreter(program) => None,
            [_] => whole_length,
            [_, subcommand, target, ..] if is_listed(LAUNCHING_SUBCOMMANDS, subcommand) => match target {
                _ if runs_other_commands(target) && target != "test" => None,
                _ if target.starts_with('-') || is_interpreter(target) => whole_length,
                _ => Some(3),
            },
            [_, subcommand] if is_listed(LAUNCHING_SUBCOMMANDS, subcommand) => whole_length,
            [_, subcommand, ..] if subcommand.starts_with(['-', '+']) => whole_length,
            _ => Some(2),
        }
    }
}

/// Compares the program by its file name. `git -C dir push` is [`Match::Unknown`] for the prefix `git push`.
fn match_words(words: &[Word], prefix: &[&str]) -> Match {
    for (index, expected) in prefix.iter().enumerate() {
        match words.get(index).map(Word::as_literal) {
            None => return Match::No,
            Some(None) => return Match::Unknown,
            Some(Some(word)) if word == *expected => {}
            Some(Some(word)) if index == 0 && get_file_name(word) == get_file_name(expected) => {}
            Some(Some(word)) => {
                let may_follow =
                    words[index..].iter().any(|it| it.as_literal().is_none_or(|it| it == *expected));
                let is_reordered = index > 0 && (word.starts_with(['-', '+']) || expected.starts_with('-'));
                return if is_reordered && may_follow { Match::Unknown } else { Match::No };
            }
        }
    }
    Match::Yes
}
