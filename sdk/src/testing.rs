//! Runs a plugin natively against a mock host, with a scripted caller, HTTP server and child processes.
//!
//! The plugin is granted exactly what its `needs` requests. Time is simulated and advances only when the
//! plugin is blocked, so tests are instant and deterministic.

use serde::Serialize;
use serde_json::Value;

use crate::http::Request;
use crate::plugin::{describe, parse_settings};
use crate::routing::Candidate;
pub use crate::sys::mock::script::{Reply, Script, Spawned};
use crate::sys::mock::state::{HostState, STATE};
pub use crate::sys::mock::turn::{Outcome, Task};
use crate::{Delegated, Environment, Manifest, Message, Needs, Part, Plugin, Result, Role, Turn, sys};

/// One conversation with one plugin.
pub struct Host<P> {
    plugin: P,
    settings: String,
    state: HostState,
}

impl<P: Plugin> Host<P> {
    pub fn manifest() -> Manifest {
        describe::<P>()
    }

    /// Creates an instance. A secret NAME that is set or required gets the placeholder `placeholder-NAME` and
    /// the relay `http://relay.test`.
    pub fn start(settings: Value) -> Result<Self> {
        let settings = settings.to_string();
        let needs = P::needs(&parse_settings::<P>(&settings)?)?;
        Ok(Self {
            plugin: create_instance(&settings, &needs)?,
            settings,
            state: HostState { needs, ..HostState::default() },
        })
    }

    /// Replaces the instance, as a host restart does. History and saved state are retained.
    pub fn restart(&mut self) -> Result<()> {
        self.plugin = create_instance(&self.settings, &self.state.needs)?;
        Ok(())
    }

    pub fn needs(&self) -> &Needs {
        &self.state.needs
    }

    /// Queues the reply to the next HTTP request. With none queued, the connection is refused.
    pub fn reply(&mut self, reply: Reply) -> &mut Self {
        self.state.replies.push_back(reply);
        self
    }

    /// Queues the script of the next child process.
    pub fn child(&mut self, script: Script) -> &mut Self {
        self.state.scripts.push_back(script);
        self
    }

    /// Adds a turn that another backend answered.
    pub fn earlier_turn(&mut self, task: impl Into<Task>, answer: &str) -> &mut Self {
        self.state.turns.push([task.into().message, Message::new(Role::Agent, vec![Part::text(answer)])]);
        self
    }

    pub fn run(&mut self, task: impl Into<Task>) -> Outcome {
        let task = task.into();
        let original_task = task.clone();
        let outcome = self.with_state(|plugin| {
            let turn = sys::Turn::new(task);
            let result = plugin.execute(&Turn::new(&turn));
            turn.finish(result)
        });
        self.earlier_turn(original_task, &outcome.text);
        outcome
    }

    pub fn shutdown(&mut self) {
        self.with_state(P::shutdown);
    }

    pub fn requests(&self) -> &[Request] {
        &self.state.requests
    }

    pub fn spawned(&self) -> Vec<Spawned> {
        self.state.children.iter().map(|child| child.borrow().record.clone()).collect()
    }

    pub fn saved_state(&self) -> Option<&str> {
        self.state.saved_state.as_deref()
    }

    fn with_state<T>(&mut self, call: impl FnOnce(&mut P) -> T) -> T {
        STATE.set(std::mem::take(&mut self.state));
        let value = call(&mut self.plugin);
        self.state = STATE.take();
        value
    }
}

impl<P> Host<P> {
    /// Sets the backends that `line_up` returns.
    pub fn candidates(&mut self, candidates: Vec<Candidate>) -> &mut Self {
        self.state.backends.candidates = candidates;
        self
    }

    /// Queues the result of the next query, such as `providers` or `spend`.
    pub fn query_answer(&mut self, answer: impl Serialize) -> &mut Self {
        self.state.backends.query_results.extend(serde_json::to_string(&answer).ok());
        self
    }

    /// Queues the result of the next `delegate`. The default is success.
    pub fn delegation(&mut self, result: Result<Delegated>) -> &mut Self {
        self.state.backends.delegations.push_back(result);
        self
    }
}

fn create_instance<P: Plugin>(settings: &str, needs: &Needs) -> Result<P> {
    let configured: Value = serde_json::from_str(settings)?;
    let mut environment = Environment::default();
    let has_programs = !needs.programs.is_empty();
    if has_programs {
        environment.home = Some("/home/agent".into());
        environment.workspace = Some(needs.workspace.as_ref().map_or("/workspace", |need| &need.path).into());
    }
    for secret in needs.secrets.iter().filter(|need| !need.optional || configured.get(&need.name).is_some()) {
        environment.secrets.insert(secret.name.clone(), format!("placeholder-{}", secret.name));
        environment.relays.extend(has_programs.then(|| (secret.name.clone(), "http://relay.test".into())));
    }
    P::new(parse_settings::<P>(settings)?, environment)
}
