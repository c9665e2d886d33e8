//! Runs granted programs as confined child processes with streaming pipes.

use std::task::Poll;
use std::time::Duration;

use serde::Serialize;
use serde_json::{Value, json};

use crate::bindings::a2a_host::plugin::process::Command as WireCommand;
pub use crate::command::Command;
use crate::json::parse_foreign;
use crate::lines::Lines;
use crate::write_buffer::WriteBuffer;
use crate::{Error, Result, Signals, Timer, Turn, Waitable, sys, wait_ignoring_cancel};

impl Command {
    pub fn spawn(&self) -> Result<Child> {
        let Self { program, args, env, options } = self.clone();
        let options = serde_json::to_string(&options)?;
        let (handle, stdin, stdout) = sys::spawn(&WireCommand { program, args, env, options })?;
        Ok(Child {
            stdin: WriteBuffer::new(stdin),
            is_stdin_closing: false,
            stdout,
            lines: Lines::default(),
            exited: handle.exited(),
            handle,
        })
    }
}

/// A running program. Dropping the value kills its whole process tree.
///
/// Input is buffered and written while output is read, so a large write cannot deadlock.
pub struct Child {
    stdin: WriteBuffer,
    is_stdin_closing: bool,
    stdout: sys::Reader,
    lines: Lines,
    exited: sys::Pollable,
    // Fields drop in declaration order, and the child resource must outlive its pipes.
    handle: sys::Child,
}

impl Child {
    pub fn write(&mut self, bytes: &[u8]) {
        self.stdin.push(bytes);
        self.flush_stdin();
    }

    /// Writes one line of JSON.
    pub fn write_json(&mut self, value: &impl Serialize) -> Result<()> {
        let mut line = serde_json::to_vec(value)?;
        line.push(b'\n');
        self.write(&line);
        Ok(())
    }

    /// Closes stdin after all buffered input is written.
    pub fn close_stdin(&mut self) {
        self.is_stdin_closing = true;
        self.flush_stdin();
    }

    fn flush_stdin(&mut self) {
        if self.stdin.write_pending() && self.is_stdin_closing {
            self.stdin.close();
        }
    }

    /// Waits for a line of stdout. None at the end of the stream.
    pub fn read_line(&mut self, turn: &Turn) -> Result<Option<String>> {
        turn.block_on(self, Self::poll_line)
    }

    /// Like [`read_line`](Self::read_line), without waiting.
    pub fn poll_line(&mut self) -> Result<Poll<Option<String>>> {
        Ok(self.poll_with(Lines::next_line)?.map(|line| line.or_else(|| self.lines.rest())))
    }

    pub(crate) fn poll_bytes(&mut self, count: usize) -> Result<Poll<Option<Vec<u8>>>> {
        self.poll_with(|lines| lines.next_bytes(count))
    }

    fn poll_with<T>(
        &mut self,
        take_item: impl Fn(&mut Lines) -> Result<Option<T>>,
    ) -> Result<Poll<Option<T>>> {
        self.flush_stdin();
        loop {
            if let Some(item) = take_item(&mut self.lines)? {
                return Ok(Poll::Ready(Some(item)));
            }
            match self.stdout.read().map_err(Error::internal)? {
                Poll::Ready(Some(chunk)) => self.lines.push(&chunk),
                pending_or_end => return Ok(pending_or_end.map(|_| None)),
            }
        }
    }

    /// Returns the next line that is a JSON object, without waiting. Skips other lines, such as banners.
    pub fn poll_json(&mut self) -> Result<Poll<Option<Value>>> {
        loop {
            match self.poll_line()? {
                Poll::Ready(Some(line)) if !line.trim_start().starts_with('{') => {}
                Poll::Ready(Some(line)) => return Ok(Poll::Ready(Some(parse_foreign(line.as_bytes())?))),
                pending_or_end => return Ok(pending_or_end.map(|_| None)),
            }
        }
    }

    /// Reads a line, ignoring cancellation. None at the end of stdout or when `deadline` expires.
    pub fn read_line_until(&mut self, deadline: &Timer) -> Option<String> {
        while !deadline.is_over() {
            if let Poll::Ready(line) = self.poll_line().ok()? {
                return line;
            }
            wait_ignoring_cancel(&[self, deadline]);
        }
        None
    }

    /// None while the child runs; 128 plus the signal number if a signal terminated it.
    pub fn exit_code(&self) -> Option<i32> {
        self.handle.exit_code()
    }

    /// The port on 127.0.0.1 of a child that was spawned with `listen`.
    pub fn port(&self) -> Option<u16> {
        self.handle.port()
    }

    /// Closes stdin, discards stdout, and waits up to `timeout` for the child to exit. Returns the exit code.
    pub fn finish(&mut self, timeout: Duration) -> Option<i32> {
        let deadline = Timer::after(timeout);
        self.close_stdin();
        while self.read_line_until(&deadline).is_some() {}
        wait_ignoring_cancel(&[&self.exited, &deadline]);
        self.exit_code()
    }

    /// Creates the error for a child whose stdout ended unexpectedly. Its stderr goes only to the log.
    pub fn ended_early(&mut self, name: &str) -> Error {
        let description = match self.finish(Duration::from_secs(1)) {
            Some(code) => format!("exited with code {code}"),
            None => "closed its output".into(),
        };
        Error::unavailable(format!("{name} {description} before it had answered"))
            .with_details(json!({ "stderr": self.handle.stderr_tail() }))
    }
}

impl Waitable for Child {
    fn watch<'a>(&'a self, signals: &mut Signals<'a>) {
        self.stdin.watch(signals);
        signals.add(&self.stdout.ready);
    }
}
