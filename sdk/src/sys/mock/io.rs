//! The mock implementation of pollables, streams, child processes and HTTP.

use std::cell::RefCell;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use super::script::{Process, Reply, Script, Spawned};
use super::state::{STATE, get_time, require_grant};
use crate::bindings::a2a_host::plugin::process::Command as WireCommand;
use crate::command::Command;
use crate::endpoint::split_url;
use crate::request::Request;
use crate::{Error, Result};

type SharedProcess = Rc<RefCell<Process>>;

pub struct Pollable(Condition);

enum Condition {
    Deadline(Option<Duration>),
    Predicate(SharedProcess, fn(&mut Process) -> bool),
}

impl Pollable {
    /// Ready at `time`, or never if `time` is None.
    pub(super) fn from_deadline(time: Option<Duration>) -> Self {
        Self(Condition::Deadline(time))
    }

    fn from_predicate(process: &SharedProcess, predicate: fn(&mut Process) -> bool) -> Self {
        Self(Condition::Predicate(process.clone(), predicate))
    }

    pub(super) fn get_deadline(&self) -> Option<Duration> {
        if let Condition::Deadline(time) = self.0 { time } else { None }
    }

    pub fn ready(&self) -> bool {
        match &self.0 {
            Condition::Deadline(time) => time.is_some_and(|time| time <= get_time()),
            Condition::Predicate(process, predicate) => predicate(&mut process.borrow_mut()),
        }
    }
}

pub fn create_timer(duration: Duration) -> Pollable {
    Pollable::from_deadline(get_time().checked_add(duration))
}

pub fn poll(pollables: &[&Pollable]) -> Vec<u32> {
    if !pollables.iter().any(|pollable| pollable.ready()) {
        let next_deadline = pollables.iter().filter_map(|pollable| pollable.get_deadline()).min();
        assert!(
            next_deadline.is_some(),
            "deadlock: the plugin is waiting for an event that the test does not script"
        );
        STATE.with_borrow_mut(|state| state.now = next_deadline.unwrap_or(state.now));
    }
    (0..).zip(pollables).filter(|(_, pollable)| pollable.ready()).map(|(index, _)| index).collect()
}

pub struct Reader {
    pub ready: Pollable,
    process: SharedProcess,
}

impl Reader {
    fn new(process: SharedProcess) -> Self {
        Self { ready: Pollable::from_predicate(&process, Process::is_readable), process }
    }

    pub fn read(&self) -> Result<Poll<Option<Vec<u8>>>, String> {
        self.process.borrow_mut().read()
    }
}

pub struct Writer {
    pub ready: Pollable,
    process: SharedProcess,
}

impl Writer {
    fn new(process: SharedProcess) -> Self {
        Self {
            ready: Pollable::from_predicate(&process, |process| process.get_capacity() != Some(0)),
            process,
        }
    }

    pub fn get_capacity(&self) -> Option<usize> {
        self.process.borrow_mut().get_capacity()
    }

    pub fn write(&self, bytes: &[u8]) {
        self.process.borrow_mut().record.input.extend(bytes);
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.process.borrow_mut().record.input_closed = true;
    }
}

pub struct Child(SharedProcess);

impl Child {
    pub fn exited(&self) -> Pollable {
        Pollable::from_predicate(&self.0, |process| process.exit_code().is_some())
    }

    pub fn exit_code(&self) -> Option<i32> {
        self.0.borrow_mut().exit_code()
    }

    pub fn port(&self) -> Option<u16> {
        self.0.borrow().record.command.options.listen.then_some(41000)
    }

    pub fn stderr_tail(&self) -> String {
        String::new()
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.0.borrow_mut().record.dropped = true;
    }
}

fn start_script(script: Script, record: Spawned) -> SharedProcess {
    Rc::new(RefCell::new(Process::new(script, record)))
}

pub fn spawn(command: &WireCommand) -> Result<(Child, Writer, Reader)> {
    let WireCommand { program, args, env, options } = command.clone();
    STATE.with_borrow_mut(|state| {
        require_grant(state.needs.programs.iter().any(|need| need.name == program), &program)?;
        let script = state.scripts.pop_front().ok_or_else(|| Error::unavailable("no child is scripted"))?;
        let command = Command { program, args, env, options: serde_json::from_str(&options)? };
        let process = start_script(script, Spawned { command, ..Spawned::default() });
        state.children.push(process.clone());
        Ok((Child(process.clone()), Writer::new(process.clone()), Reader::new(process)))
    })
}

pub type ResponseParts = (u16, Vec<(String, String)>, Reader);

pub struct Exchange {
    pub ready: Pollable,
    reply: Option<Reply>,
}

impl Exchange {
    pub fn start(request: &Request) -> Result<(Self, Writer)> {
        STATE.with_borrow_mut(|state| {
            let origin = |url: &str| split_url(url).map(|(origin, _)| origin.to_ascii_lowercase());
            let child_origins =
                state.children.iter().filter(|child| child.borrow().record.command.options.listen);
            let child_origins = child_origins.map(|_| "http://127.0.0.1:41000");
            let secret_origins = state.needs.secrets.iter().map(|secret| &secret.origin);
            let mut origins =
                state.needs.http.iter().chain(secret_origins).map(String::as_str).chain(child_origins);
            require_grant(origins.any(|url| origin(url) == origin(&request.url)), &request.url)?;
            state.requests.push(request.clone());
            let refused = || Error::unavailable("cannot reach the provider: connection refused");
            let reply = Some(state.replies.pop_front().ok_or_else(refused)?);
            let server = start_script(Script::default(), Spawned::default());
            Ok((Self { ready: Pollable::from_deadline(Some(state.now)), reply }, Writer::new(server)))
        })
    }

    pub fn finish_request(&mut self) {}

    pub fn poll_response(&mut self) -> Option<Result<ResponseParts>> {
        let Reply { status, headers, body } = self.reply.take()?;
        Some(Ok((status, headers, Reader::new(start_script(body.exit(0), Spawned::default())))))
    }
}
