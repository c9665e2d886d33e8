//! Runs the steps in `{"steps":[...]}`, sent as data or text. For any other message it responds with `prefix`
//! and the text.

use std::time::Duration;

use a2a_host_sdk::{
    Environment, Error, ErrorKind, HistoryScope, Interaction, Lifetime, Manifest, Needs, Overrides, Part,
    Plugin, Result, Role, Trace, Turn, Usage, export, manifest,
};
use serde::Deserialize;
use serde_json::Value;

#[derive(Default, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields, default)]
struct Settings {
    prefix: String,
    /// The backends to which the plugin requests permission to delegate.
    backends: Vec<String>,
}

#[derive(Deserialize)]
struct Script {
    steps: Vec<Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
enum Step {
    Text(String),
    SleepMs(u64),
    IgnoreCancelMs(u64),
    Progress(String),
    Artifact {
        name: String,
        text: String,
        #[serde(default)]
        last: bool,
        filename: Option<String>,
        metadata: Option<Value>,
    },
    Trace(Trace),
    Ask(Interaction),
    Reply(String),
    Conclude(String),
    Usage {
        model: String,
        input: u64,
        output: u64,
    },
    Fail {
        #[serde(with = "Kind")]
        kind: ErrorKind,
        message: String,
        retry_after_ms: Option<u64>,
    },
    Trap(True),
    History(#[serde(with = "Scope")] HistoryScope),
    Save(String),
    Saved(True),
    Count(True),
    Info(True),
    Delegate(String),
}

type True = serde::de::IgnoredAny;

#[derive(Deserialize)]
#[serde(remote = "ErrorKind", rename_all = "kebab-case")]
enum Kind {
    Rejected,
    InvalidConfig,
    Denied,
    Auth,
    RateLimit,
    Unavailable,
    Stopped,
    Internal,
}

#[derive(Deserialize)]
#[serde(remote = "HistoryScope", rename_all = "kebab-case")]
enum Scope {
    All,
    Unseen,
}

struct Scripted {
    prefix: String,
    turn_count: u64,
}

impl Plugin for Scripted {
    type Settings = Settings;

    fn manifest() -> Manifest {
        Manifest { lifetime: Lifetime::Session, replies: true, ..manifest!("scripted") }
    }

    fn needs(settings: &Settings) -> Result<Needs> {
        Ok(Needs { backends: settings.backends.clone(), ..Needs::default() })
    }

    fn new(settings: Settings, _: Environment) -> Result<Self> {
        Ok(Self { prefix: settings.prefix, turn_count: 0 })
    }

    fn execute(&mut self, turn: &Turn) -> Result<()> {
        self.turn_count += 1;
        let message = turn.message();
        match message.data::<Script>().or_else(|| serde_json::from_str(&message.text()).ok()) {
            Some(script) => script
                .steps
                .into_iter()
                .try_for_each(|step| self.run_step(turn, serde_json::from_value(step)?)),
            None => turn.text(&format!("{}{}", self.prefix, message.text())),
        }
    }
}

impl Scripted {
    fn run_step(&self, turn: &Turn, step: Step) -> Result<()> {
        match step {
            Step::Text(text) => turn.text(&text)?,
            Step::SleepMs(ms) => turn.sleep(Duration::from_millis(ms))?,
            Step::IgnoreCancelMs(ms) => std::thread::sleep(Duration::from_millis(ms)),
            Step::Progress(text) => turn.progress(&text)?,
            Step::Artifact { name, text, last, filename, metadata } => {
                let metadata = metadata.map(|metadata| metadata.to_string());
                turn.artifact(&name, &[Part { filename, metadata, ..Part::text(text) }], last)?
            }
            Step::Trace(trace) => turn.trace(&trace)?,
            Step::Ask(interaction) => {
                let answer = turn.ask(&interaction)?;
                let decision = if answer.accepted { "accepted" } else { "refused" };
                turn.text(&format!("{decision}:{}", answer.message.text()))?;
            }
            Step::Reply(text) => turn.reply(&[Part::text(text)])?,
            Step::Conclude(text) => turn.conclude(&[Part::text(text)], None)?,
            Step::Usage { model, input, output } => {
                turn.record_usage(&Usage { input, output, ..Usage::of(model) })
            }
            Step::Fail { kind, message, retry_after_ms } => {
                let retry_after = retry_after_ms.map(Duration::from_millis);
                return Err(Error { retry_after, ..Error::new(kind, message) });
            }
            Step::Trap(_) => std::process::abort(),
            Step::History(scope) => {
                for message in turn.history(scope, 1000)? {
                    let role = if message.role == Role::Agent { "agent" } else { message.role.chat_name() };
                    turn.text(&format!("{role}: {}\n", message.text()))?;
                }
            }
            Step::Save(state) => turn.save_state(&state)?,
            Step::Saved(_) => turn.text(&turn.saved_state()?.unwrap_or_default())?,
            Step::Count(_) => turn.text(&self.turn_count.to_string())?,
            Step::Info(_) => turn.text(&serde_json::to_string(&turn.info()?)?)?,
            Step::Delegate(backend) => _ = turn.delegate(&backend, &Overrides::default())?,
        }
        Ok(())
    }
}

export!(Scripted);
