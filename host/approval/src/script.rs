//! A parsed shell script, which rules and approvals are matched against.

use crate::command::{Command, Match};
use crate::parse::{list_all_commands, list_plain_commands, parse_tree};
use crate::scope::{Requirement, Scope};

/// How many levels of `bash -c` are unwrapped.
const MAX_SHELL_DEPTH: usize = 3;
/// A script with more commands is not plain, which bounds the store lookups for one request.
const MAX_PLAIN_COMMANDS: usize = 32;

#[derive(Clone, Debug)]
pub struct Script {
    /// The commands that no rule has allowed yet.
    commands: Vec<Command>,
    is_plain: bool,
    has_unparsed_text: bool,
    /// Whether the script needs more than one command prefix. One response may approve only one.
    has_several_prefixes: bool,
}

impl Script {
    pub fn parse(source: &str) -> Self {
        let mut script = Self {
            commands: Vec::new(),
            is_plain: true,
            has_unparsed_text: false,
            has_several_prefixes: false,
        };
        script.append_commands(source, 0);
        script.is_plain &= script.commands.len() <= MAX_PLAIN_COMMANDS;
        if script.is_plain {
            let proposed = script.commands.iter().map(|command| command.get_requirement().proposed);
            let mut prefixes: Vec<_> =
                proposed.filter(|scope| *scope != Some(Scope::ReadOnlyCommands)).collect();
            prefixes.dedup();
            script.has_several_prefixes = prefixes.len() > 1;
        }
        script
    }

    /// For a shell tool call whose input contains no readable script.
    pub fn unparsed() -> Self {
        Self { commands: Vec::new(), is_plain: false, has_unparsed_text: true, has_several_prefixes: false }
    }

    fn append_commands(&mut self, source: &str, depth: usize) {
        let Some(tree) = parse_tree(source) else {
            (self.is_plain, self.has_unparsed_text) = (false, true);
            return;
        };
        let commands = list_plain_commands(&tree, source).unwrap_or_else(|| {
            self.is_plain = false;
            list_all_commands(&tree, source)
        });
        for command in commands {
            match command.get_wrapped_script().filter(|_| depth < MAX_SHELL_DEPTH) {
                Some(inner) => self.append_commands(inner, depth + 1),
                None => self.commands.push(command),
            }
        }
    }

    /// Marks the commands that start with `prefix` as allowed, if the script is plain.
    pub fn allow_prefix(&mut self, prefix: &[&str]) {
        if self.is_plain {
            self.commands.retain(|command| !command.starts_with(prefix));
        }
    }

    pub fn is_allowed(&self) -> bool {
        self.is_plain && self.commands.is_empty()
    }

    /// Whether any command that is not allowed yet starts with `prefix`, wherever it is in the script.
    pub fn find_prefix(&self, prefix: &[&str]) -> Match {
        let minimum = if self.has_unparsed_text { Match::Unknown } else { Match::No };
        self.commands.iter().map(|command| command.match_loosely(prefix)).fold(minimum, Match::max)
    }

    /// One requirement for each command that is not allowed yet. None if no approval can cover the script.
    pub fn list_requirements(&self) -> Option<Vec<Requirement>> {
        let get_requirement = |command: &Command| {
            let mut requirement = command.get_requirement();
            requirement.proposed.take_if(|_| self.has_several_prefixes);
            requirement
        };
        self.is_plain.then(|| self.commands.iter().map(get_requirement).collect())
    }
}
