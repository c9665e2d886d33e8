use std::time::Duration;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use crate::process::Child;
use crate::prompt::{self, Input};
use crate::{
    Environment, Error, ErrorKind, HistoryScope, Lifetime, Manifest, Message, Needs, Overrides, Plugin,
    Result, Turn,
};

/// The maximum number of unseen turns that are prepended to a prompt.
const MAX_RECAP_TURNS: u32 = 100;
const EXIT_TIMEOUT: Duration = Duration::from_millis(500);
/// The time that a program gets to finish a canceled turn. It is shorter than the host's grace period.
pub const INTERRUPT_PATIENCE: Duration = Duration::from_secs(1);

/// A running coding-agent program with one vendor session.
pub trait Agent: Sized + 'static {
    type Settings: DeserializeOwned + JsonSchema;

    fn manifest() -> Manifest;

    fn needs(settings: &Self::Settings) -> Result<Needs>;

    /// Converts `message` into the program's inputs. Rejects any unsupported part.
    fn inputs(_settings: &Self::Settings, message: &Message) -> Result<Vec<Input>> {
        Input::all(message, false)
    }

    /// Starts the program, and sends the part of its handshake that needs no response. A prewarmed instance
    /// calls this method before any turn exists.
    fn start(launch: &Launch<Self::Settings>) -> Result<Self>;

    /// Runs one prompt, and calls [`Turn::save_state`] with the session id once the program has accepted the
    /// prompt. After an `Err` the program is dropped, which kills any processes that its commands left
    /// running.
    fn prompt(&mut self, launch: &Launch<Self::Settings>, turn: &Turn, inputs: Vec<Input>) -> Result<Ending>;

    /// Whether a process may run more than one prompt.
    fn is_reusable(_settings: &Self::Settings) -> bool {
        true
    }

    /// Returns the process, if it exits cleanly when its stdin is closed.
    fn child(&mut self) -> Option<&mut Child>;
}

pub struct Launch<'a, S> {
    pub settings: &'a S,
    pub environment: &'a Environment,
    /// Constant for the lifetime of a process: a turn with different overrides starts a new process.
    pub overrides: &'a Overrides,
    /// The saved session to resume. None starts a new session.
    pub session: Option<&'a str>,
}

pub enum Ending {
    /// The program is ready for another prompt, whether or not this one succeeded.
    Finished(Result<()>),
    /// The program did not accept the prompt, so the prompt may be retried with a new process, and then with
    /// a new session.
    NeverBegan(Error),
}

/// The [`Plugin`] for an [`Agent`]. It keeps the process running between turns, resumes the session after a
/// restart, replaces a lost session, and prepends unseen turns and answers to the prompt.
pub struct Warm<A: Agent> {
    settings: A::Settings,
    environment: Environment,
    idle: Option<IdleAgent<A>>,
}

struct IdleAgent<A> {
    agent: A,
    overrides: Overrides,
    is_prewarmed: bool,
}

impl<A: Agent> Plugin for Warm<A> {
    type Settings = A::Settings;

    fn manifest() -> Manifest {
        Manifest { lifetime: Lifetime::Session, ..A::manifest() }
    }

    fn needs(settings: &A::Settings) -> Result<Needs> {
        A::needs(settings)
    }

    fn new(settings: A::Settings, environment: Environment) -> Result<Self> {
        let overrides = Overrides::default();
        let launch =
            Launch { settings: &settings, environment: &environment, overrides: &overrides, session: None };
        let prewarmed = environment.spare.then(|| A::start(&launch)).transpose()?;
        Ok(Self {
            settings,
            environment,
            idle: prewarmed.map(|agent| IdleAgent { agent, overrides, is_prewarmed: true }),
        })
    }

    fn execute(&mut self, turn: &Turn) -> Result<()> {
        let info = turn.info()?;
        let mut inputs = A::inputs(&self.settings, &turn.message())?;
        inputs.extend(info.resumed.as_ref().map(prompt::resumption));
        let mut session = turn.saved_state()?;
        let is_compatible = |idle: &IdleAgent<A>| {
            idle.overrides == info.overrides
                && if idle.is_prewarmed { session.is_none() } else { A::is_reusable(&self.settings) }
        };
        if !self.idle.as_ref().is_some_and(is_compatible) {
            self.shutdown();
        }
        // An idle process may have exited and a saved session may be lost. The attempts are therefore the
        // idle process, a new process with the saved session, and a new session.
        loop {
            let launch = Launch {
                settings: &self.settings,
                environment: &self.environment,
                overrides: &info.overrides,
                session: session.as_deref(),
            };
            let was_running = self.idle.is_some();
            let mut agent = self.idle.take().map_or_else(|| A::start(&launch), |idle| Ok(idle.agent))?;
            let scope = if session.is_some() { HistoryScope::Unseen } else { HistoryScope::All };
            let recap = prompt::recap(&turn.history(scope, MAX_RECAP_TURNS)?);
            match agent.prompt(&launch, turn, recap.into_iter().chain(inputs.iter().cloned()).collect())? {
                Ending::Finished(result) => {
                    self.idle = Some(IdleAgent { agent, overrides: info.overrides, is_prewarmed: false });
                    return result;
                }
                Ending::NeverBegan(error) => {
                    if error.kind == ErrorKind::Stopped || !(was_running || session.take().is_some()) {
                        return Err(error);
                    }
                }
            }
        }
    }

    fn shutdown(&mut self) {
        if let Some(child) = self.idle.take().as_mut().and_then(|idle| idle.agent.child()) {
            child.finish(EXIT_TIMEOUT);
        }
    }
}
