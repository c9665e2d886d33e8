//! Behaves as the conformance kits expect, depending on the prefix of the message id. See
//! docs/conformance.md.

use std::time::Duration;

use a2a_host_sdk::{
    Content, Environment, Interaction, Manifest, Part, Plugin, Prompt, Result, Turn, export, manifest,
};
use serde::Deserialize;
use serde_json::json;

/// More than twice the 0.3 kit's streaming timeout.
const LONG_RUN_DURATION: Duration = Duration::from_secs(5);

#[derive(Default, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
struct Conformance {
    /// Ordinary tasks wait for input, because the 0.3 kit goes on to continue or cancel them.
    keep_tasks_open: bool,
}

impl Plugin for Conformance {
    type Settings = Self;

    fn manifest() -> Manifest {
        Manifest { replies: true, ..manifest!("conformance") }
    }

    fn new(settings: Self, _: Environment) -> Result<Self> {
        Ok(settings)
    }

    fn execute(&mut self, turn: &Turn) -> Result<()> {
        let mut id = turn.message().id;
        while self.should_pause(&id) {
            let prompt = Prompt { text: "What next?".into(), options: Vec::new() };
            id = turn.ask(&Interaction::Question { prompts: vec![prompt] })?.message.id;
        }
        finish_turn(turn, &id)
    }
}

impl Conformance {
    fn should_pause(&self, id: &str) -> bool {
        id.starts_with("tck-input-required") || (self.keep_tasks_open && !is_long_running(id))
    }
}

fn is_long_running(id: &str) -> bool {
    id.starts_with("test-resubscribe-message-id")
}

fn finish_turn(turn: &Turn, id: &str) -> Result<()> {
    let file = Part::file("output.txt", "text/plain", "Generated file content");
    let part = match id {
        _ if id.starts_with("tck-complete-task") => {
            return turn.conclude(&[Part::text("Hello from TCK")], None);
        }
        _ if id.starts_with("tck-message-response") => {
            return turn.reply(&[Part::text("Direct message response")]);
        }
        _ if id.starts_with("tck-artifact-file-url") => {
            Part { content: Content::Url("https://example.com/output.txt".into()), ..file }
        }
        _ if id.starts_with("tck-artifact-file") => file,
        _ if id.starts_with("tck-artifact-data") => Part::data(&json!({ "key": "value", "count": 42 }))?,
        _ => Part::text("Generated text content"),
    };
    if is_long_running(id) {
        turn.progress("Working")?;
        turn.sleep(LONG_RUN_DURATION)?;
    }
    turn.artifact("output", &[part], true)
}

export!(Conformance);
