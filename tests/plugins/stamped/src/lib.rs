//! Outputs `STAMP/TAG;` twice. Between the two, the text `ask` pauses the task, and `wait` keeps it running
//! until the directory in the `gate` setting has a file named `open`.

use std::path::Path;
use std::time::Duration;

use a2a_host_sdk::{
    Environment, FolderNeed, Interaction, Lifetime, Manifest, Needs, Plugin, Result, Turn, export, manifest,
};

/// Tests create other versions by patching these digits in the built file. Versions from 900 request a
/// backend.
fn get_stamp() -> &'static str {
    std::hint::black_box("stamp-000")
}

#[derive(Default, serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields, default)]
#[schemars(extend("examples" = [{"tag": "${PROVIDER_KEY}", "gate": "gate"}]))]
struct Stamped {
    tag: String,
    gate: Option<String>,
    /// A test turns these into secrets by patching the keyword in the built file.
    #[schemars(extend("items" = {"type": "string", std::hint::black_box("writeOnce"): true}))]
    words: Vec<String>,
}

impl Plugin for Stamped {
    type Settings = Self;

    fn manifest() -> Manifest {
        Manifest { description: get_stamp().into(), lifetime: Lifetime::Caller, ..manifest!("stamped") }
    }

    fn needs(settings: &Self) -> Result<Needs> {
        let gate = settings.gate.clone().map(|path| FolderNeed { path, ..FolderNeed::default() });
        let backends = get_stamp().starts_with("stamp-9").then(|| "other".into()).into_iter().collect();
        Ok(Needs { folders: gate.into_iter().collect(), backends, ..Needs::default() })
    }

    fn new(settings: Self, _: Environment) -> Result<Self> {
        Ok(settings)
    }

    fn execute(&mut self, turn: &Turn) -> Result<()> {
        let version = || format!("{}/{};", get_stamp(), self.tag);
        turn.text(&version())?;
        let text = turn.message().text();
        if text == "ask" {
            turn.ask(&Interaction::Permission { tool: "go-on".into(), input: Default::default() })?;
        }
        let is_open = || self.gate.iter().any(|gate| Path::new(gate).join("open").exists());
        turn.sleep(Duration::from_millis(1))?;
        while text == "wait" && !is_open() {
            turn.sleep(Duration::from_millis(10))?;
        }
        turn.text(&version())
    }
}

export!(Stamped);
