use a2a_host_sdk::{Environment, Lifetime, Manifest, Needs, Plugin, Result, Turn, export, manifest};

/// The operator's `config`.
#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
struct Settings {
    /// What each answer begins with.
    prefix: String,
}

impl Default for Settings {
    fn default() -> Self {
        Self { prefix: "You said: ".into() }
    }
}

struct Backend {
    settings: Settings,
}

impl Plugin for Backend {
    type Settings = Settings;

    fn manifest() -> Manifest {
        // An instance serves one task. It can also be reused for a session, or for a caller.
        Manifest { lifetime: Lifetime::Task, ..manifest!("my-plugin") }
    }

    /// Request permissions here: origins, programs, directories and secrets.
    fn needs(_: &Settings) -> Result<Needs> {
        Ok(Needs::default())
    }

    fn new(settings: Settings, _: Environment) -> Result<Self> {
        Ok(Self { settings })
    }

    fn execute(&mut self, turn: &Turn) -> Result<()> {
        // Each call streams a chunk of the answer.
        turn.text(&format!("{}{}", self.settings.prefix, turn.message().text()))
    }
}

export!(Backend);
