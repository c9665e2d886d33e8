//! Terminal output. Text from agents, plugins and files is untrusted, so its control characters are escaped.

mod logging;
mod progress;
mod prompt;

use std::fmt::{Display, Write as _};
use std::io::{self, IsTerminal, Write};

pub use self::logging::init_logging;
pub use self::progress::{create_progress_bar, with_spinner};
pub use self::prompt::{Terminal, confirm, with_terminal};

/// A command's result, in both of its output formats.
pub struct CommandOutput {
    pub json: serde_json::Value,
    pub text: String,
}

impl CommandOutput {
    pub fn print_as(&self, as_json: bool) -> anyhow::Result<()> {
        if as_json { print_json(&self.json) } else { Ok(print_stdout(&self.text)?) }
    }
}

/// Escapes control and bidirectional override characters as `\uXXXX`, so that JSON text stays valid.
pub fn escape_control_characters(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    let mut characters = text.chars().peekable();
    while let Some(character) = characters.next() {
        match character {
            '\n' | '\t' => escaped.push(character),
            // The line feed of a CRLF may be in the next chunk.
            '\r' if characters.peek().is_none_or(|&next| next == '\n') => {}
            '\0'..='\x1f' | '\x7f'..='\u{9f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
                let _ = write!(escaped, "\\u{:04x}", u32::from(character));
            }
            _ => escaped.push(character),
        }
    }
    escaped
}

/// Prints a line of a command's result.
pub fn print_stdout(line: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{}", escape_control_characters(line.to_string().trim_end()))
}

pub fn print_json(value: &impl serde::Serialize) -> anyhow::Result<()> {
    Ok(print_stdout(serde_json::to_string_pretty(value)?)?)
}

/// Prints a diagnostic line. A closed stderr is ignored.
pub fn print_stderr(line: impl Display) {
    let _ = writeln!(io::stderr(), "{}", escape_control_characters(&line.to_string()));
}

pub fn supports_color(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// Quotes `word` for a POSIX shell, if it needs quoting.
pub fn shell_quote(word: impl Display) -> String {
    let word = word.to_string();
    if !word.is_empty()
        && word.chars().all(|character| character.is_ascii_alphanumeric() || "-_./:=@".contains(character))
    {
        return word;
    }
    format!("'{}'", word.replace('\'', r"'\''"))
}

/// The quoted `argv[0]`, which can be run again even if the program is not on `PATH`.
pub fn get_program_name() -> String {
    shell_quote(std::env::args_os().next().unwrap_or_else(|| "a2a-host".into()).display())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_except_newline_and_tab_are_escaped() {
        let text = "a\x1b[2J\u{9b}b\rc\u{202e}\r\n\té";
        assert_eq!(escape_control_characters(text), "a\\u001b[2J\\u009bb\\u000dc\\u202e\n\té");
        let json = escape_control_characters(&serde_json::to_string(text).unwrap());
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), text);
    }

    #[test]
    fn shell_quote_yields_one_word() {
        assert_eq!(
            [shell_quote("/a/b.json"), shell_quote("it's $x"), shell_quote("")],
            ["/a/b.json", r"'it'\''s $x'", "''"]
        );
    }
}
