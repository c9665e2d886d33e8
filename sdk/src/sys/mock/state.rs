use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use super::script::{Process, Reply, Script};
use crate::bindings::a2a_host::plugin::backends::Candidate;
use crate::request::Request;
use crate::{Delegated, Error, ErrorKind, Message, Needs, Result};

/// All state of the mock host.
#[derive(Default)]
pub struct HostState {
    /// The simulated clock.
    pub now: Duration,
    pub needs: Needs,
    pub replies: VecDeque<Reply>,
    pub requests: Vec<Request>,
    pub scripts: VecDeque<Script>,
    pub children: Vec<Rc<RefCell<Process>>>,
    /// The message and the answer of each earlier turn.
    pub turns: Vec<[Message; 2]>,
    pub seen_turn_count: usize,
    pub saved_state: Option<String>,
    pub backends: BackendsState,
}

#[derive(Default)]
pub struct BackendsState {
    pub candidates: Vec<Candidate>,
    pub ticket: u64,
    pub query_results: VecDeque<String>,
    pub delegations: VecDeque<Result<Delegated>>,
}

thread_local! {
    /// The state of the host that is running a plugin on this thread.
    pub static STATE: RefCell<HostState> = RefCell::default();
}

pub fn get_time() -> Duration {
    STATE.with_borrow(|state| state.now)
}

pub fn require_grant(is_granted: bool, permission: &str) -> Result<()> {
    is_granted
        .then_some(())
        .ok_or_else(|| Error::new(ErrorKind::Denied, format!("`needs` lacks {permission}")))
}
