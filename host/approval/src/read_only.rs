//! Commands that neither write a file nor run another program.

use crate::word::{Word, is_listed};

/// No argument makes these programs write a file or run another program.
const ALWAYS_READ_ONLY_PROGRAMS: &str = "basename cat cd cmp cut diff dirname du echo grep head ls nl pwd readlink realpath \
                             stat tail tr true wc which";
const GIT_SUBCOMMANDS: &str = "blame diff grep log ls-files rev-parse show status";
const FIND_ACTIONS: &str = "-delete -exec -execdir -fls -fprint -fprint0 -fprintf -ok -okdir";

pub(crate) fn is_read_only(words: &[Word]) -> bool {
    let [Word::Literal(program), arguments @ ..] = words else { return false };
    if is_listed(ALWAYS_READ_ONLY_PROGRAMS, program) {
        return true;
    }
    let Some(arguments) = arguments.iter().map(get_checkable_text).collect::<Option<Vec<_>>>() else {
        return false;
    };
    let lacks_options = |short, long| !arguments.iter().any(|argument| is_option(argument, short, long));
    match (program.as_str(), &arguments[..]) {
        ("find", _) => !arguments.iter().any(|argument| is_listed(FIND_ACTIONS, argument)),
        ("git", ["branch"] | ["branch", "--show-current" | "-a" | "-v" | "-vv"]) => true,
        ("git", [subcommand, ..] | ["--no-pager", subcommand, ..])
            if is_listed(GIT_SUBCOMMANDS, subcommand) =>
        {
            lacks_options("O", "output ext-diff open-files-in-pager help")
        }
        ("rg", _) => lacks_options("z", "pre hostname-bin search-zip"),
        ("sed", ["-n", script, files @ ..]) => {
            is_print_range(script) && !files.iter().any(|file| file.starts_with('-'))
        }
        ("sort", _) => lacks_options("oT", "output compress-program temporary-directory"),
        // The second operand of `uniq` is an output file.
        ("uniq", [] | ["-c" | "-d" | "-u"]) => true,
        _ => false,
    }
}

/// None if `word` can expand to an option that its text does not show, as `*` does to a file named `--pre=x`.
fn get_checkable_text(word: &Word) -> Option<&str> {
    match word {
        Word::Literal(text) => Some(text),
        Word::Pattern(text) => {
            text.starts_with(|first: char| first.is_alphanumeric() || "./".contains(first)).then_some(text)
        }
        Word::Variable => None,
    }
}

/// Whether `argument` contains one of the `short` letters, or names or abbreviates one of the `long` options.
fn is_option(argument: &str, short: &str, long: &str) -> bool {
    match argument.strip_prefix("--").and_then(|option| option.split('=').next()) {
        Some(name) => !name.is_empty() && long.split(' ').any(|option| option.starts_with(name)),
        None => argument.starts_with('-') && argument.contains(|letter| short.contains(letter)),
    }
}

/// Such as `10,20p` or `5,$p`.
fn is_print_range(script: &str) -> bool {
    script.strip_suffix('p').is_some_and(|range| range.bytes().all(|byte| b"0123456789,$".contains(&byte)))
}
