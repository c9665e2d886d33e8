use std::collections::VecDeque;
use std::fmt::Display;
use std::task::Poll;

use serde_json::Value;

use crate::command::Command;

/// The capacity of a Linux pipe.
const PIPE_BYTES: usize = 64 << 10;

#[derive(Clone, Debug)]
enum Step {
    Write(Vec<u8>),
    ReadLine,
    Exit(i32),
    ResetConnection,
    Hang,
}

/// The scripted behavior of a child process. After the last step the child reads stdin to its end, and exits
/// with 0.
#[derive(Clone, Debug, Default)]
pub struct Script(VecDeque<Step>);

impl Script {
    /// Waits for a line of input.
    pub fn read_line(self) -> Self {
        self.push_step(Step::ReadLine)
    }

    /// Writes `line`. The child reads no input until the plugin has read the line.
    pub fn write_line(self, line: impl Display) -> Self {
        self.push_step(Step::Write(format!("{line}\n").into_bytes()))
    }

    pub fn exit(self, code: i32) -> Self {
        self.push_step(Step::Exit(code))
    }

    /// Stops reading and writing.
    pub fn hang(self) -> Self {
        self.push_step(Step::Hang)
    }

    fn push_step(mut self, step: Step) -> Self {
        self.0.push_back(step);
        self
    }
}

/// A scripted HTTP response.
#[derive(Clone, Debug)]
pub struct Reply {
    pub(super) status: u16,
    pub(super) headers: Vec<(String, String)>,
    pub(super) body: Script,
}

impl Reply {
    pub fn status(status: u16) -> Self {
        Self { status, headers: Vec::new(), body: Script::default() }
    }

    /// A stream with one server-sent event for each item.
    pub fn events(data: impl IntoIterator<Item: Display>) -> Self {
        let head = Self::status(200).header("content-type", "text/event-stream");
        data.into_iter().fold(head, |reply, data| reply.chunk(format_args!("data: {data}\n\n")))
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    pub fn chunk(self, text: impl Display) -> Self {
        Self { body: self.body.push_step(Step::Write(text.to_string().into_bytes())), ..self }
    }

    /// Resets the connection after the preceding chunks.
    pub fn cut(self) -> Self {
        Self { body: self.body.push_step(Step::ResetConnection), ..self }
    }

    /// Keeps the connection open and sends nothing more.
    pub fn hang(self) -> Self {
        Self { body: self.body.hang(), ..self }
    }
}

/// A child that the plugin started.
#[derive(Clone, Debug, Default)]
pub struct Spawned {
    pub command: Command,
    /// All bytes written to the child's stdin.
    pub input: Vec<u8>,
    pub input_closed: bool,
    pub dropped: bool,
}

impl Spawned {
    /// Returns the lines of `input` that parse as JSON.
    pub fn json_input(&self) -> Vec<Value> {
        self.input.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok()).collect()
    }

    pub fn env(&self, name: &str) -> Option<&str> {
        self.command.env.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }
}

/// A running script that simulates a child process or a server.
pub struct Process {
    steps: VecDeque<Step>,
    /// The number of bytes of `record.input` that the script has read.
    consumed_bytes: usize,
    pub record: Spawned,
}

impl Process {
    pub fn new(script: Script, record: Spawned) -> Self {
        Self { steps: script.0, consumed_bytes: 0, record }
    }

    /// Runs the script until a step must wait for the plugin, and returns that step.
    fn advance(&mut self) -> Option<&Step> {
        while matches!(self.steps.front(), Some(Step::ReadLine) | None) {
            let unread = &self.record.input[self.consumed_bytes..];
            let Some(end) = unread.iter().position(|byte| *byte == b'\n') else {
                self.consumed_bytes += unread.len();
                if self.record.input_closed {
                    self.steps = [Step::Exit(0)].into();
                }
                break;
            };
            self.consumed_bytes += end + 1;
            self.steps.pop_front();
        }
        self.steps.front()
    }

    pub fn exit_code(&mut self) -> Option<i32> {
        if let Some(Step::Exit(code)) = self.advance() { Some(*code) } else { None }
    }

    pub fn get_capacity(&mut self) -> Option<usize> {
        self.exit_code().is_none().then(|| PIPE_BYTES - (self.record.input.len() - self.consumed_bytes))
    }

    pub fn is_readable(&mut self) -> bool {
        matches!(self.advance(), Some(Step::Write(_) | Step::Exit(_) | Step::ResetConnection))
    }

    pub fn read(&mut self) -> Result<Poll<Option<Vec<u8>>>, String> {
        match self.advance().cloned() {
            Some(Step::Write(bytes)) => {
                self.steps.pop_front();
                Ok(Poll::Ready(Some(bytes)))
            }
            Some(Step::Exit(_)) => Ok(Poll::Ready(None)),
            Some(Step::ResetConnection) => Err("connection reset".into()),
            Some(Step::ReadLine | Step::Hang) | None => Ok(Poll::Pending),
        }
    }
}
