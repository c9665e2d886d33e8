//! Interactive prompts on the controlling terminal.

use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Write};

use anyhow::Result;
use rustix::termios::{QueueSelector, tcflush};

use super::escape_control_characters;

/// Asks a yes-or-no question. Returns false if there is no terminal.
pub async fn confirm(question: String) -> Result<bool> {
    let answer = with_terminal(move |terminal| terminal.prompt_line(&format!("{question} [y/N] "))).await?;
    Ok(answer.is_some_and(|answer| matches!(answer.to_lowercase().as_str(), "y" | "yes")))
}

/// Runs `interact` on a blocking thread. Returns None if there is no terminal, or the user presses Ctrl-D.
pub async fn with_terminal<T: Send + 'static>(
    interact: impl FnOnce(&mut Terminal) -> io::Result<T> + Send + 'static,
) -> Result<Option<T>> {
    // Standard input may be the pipe that supplied the message.
    let tty = File::options().read(true).write(true).open("/dev/tty");
    let Some(terminal) = tty.ok().filter(|_| io::stderr().is_terminal()) else { return Ok(None) };
    // Discards pending input, so that a key pressed before the prompt appeared cannot approve it.
    tcflush(&terminal, QueueSelector::IFlush)?;
    match tokio::task::spawn_blocking(move || interact(&mut Terminal(BufReader::new(terminal)))).await? {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(None),
        answer => Ok(Some(answer?)),
    }
}

pub struct Terminal(BufReader<File>);

impl Terminal {
    pub fn prompt_line(&mut self, prompt: &str) -> io::Result<String> {
        self.0.get_mut().write_all(escape_control_characters(prompt).as_bytes())?;
        let mut line = String::new();
        match self.0.read_line(&mut line)? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            _ => Ok(line.trim().into()),
        }
    }
}
