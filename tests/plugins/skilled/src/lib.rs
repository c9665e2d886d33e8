//! The skill `wait`. It delegates to the backend that its data names, sleeps, and reports its instance's turn
//! count.

use std::time::Duration;

use a2a_host_sdk::{
    Environment, Manifest, Needs, Overrides, Part, Plugin, Result, Skill, Turn, export, manifest,
};
use serde_json::json;

/// A test corrupts this text in the built file.
const SCHEMA: &str = r#"{"properties":{"ms":{"type":"integer"},"via":{"type":"string"}},"required":["ms"]}"#;

#[derive(Default, serde::Deserialize, schemars::JsonSchema)]
#[serde(default)]
struct Settings {
    backends: Vec<String>,
}

#[derive(Default, serde::Deserialize)]
struct Input {
    ms: u64,
    via: Option<String>,
}

struct Skilled {
    turn_count: u64,
}

impl Plugin for Skilled {
    type Settings = Settings;

    fn manifest() -> Manifest {
        let input_schema = serde_json::from_str(std::hint::black_box(SCHEMA)).ok();
        let skill = Skill { id: "wait".into(), name: "Wait".into(), input_schema, ..Skill::default() };
        Manifest { skills: vec![skill], ..manifest!("skilled") }
    }

    fn needs(settings: &Settings) -> Result<Needs> {
        Ok(Needs { backends: settings.backends.clone(), ..Needs::default() })
    }

    fn new(_: Settings, _: Environment) -> Result<Self> {
        Ok(Self { turn_count: 0 })
    }

    fn execute(&mut self, turn: &Turn) -> Result<()> {
        self.turn_count += 1;
        let input: Input = turn.message().data().unwrap_or_default();
        if let Some(backend) = input.via {
            turn.delegate(&backend, &Overrides::default())?;
        }
        turn.sleep(Duration::from_millis(input.ms))?;
        turn.text(&format!("turn {}", self.turn_count))?;
        turn.artifact("response", &[Part::data(&json!({"waited": input.ms}))?], true)?;
        turn.conclude(&[], Some(&json!({"turns": self.turn_count})))
    }
}

export!(Skilled);
