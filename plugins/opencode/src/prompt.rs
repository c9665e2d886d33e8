//! Builds the request body of a prompt.

use a2a_host_sdk::coding::{Launch, PromptMode, instructions};
use a2a_host_sdk::prompt::Input;
use serde_json::{Value, json};

use crate::settings::Settings;

/// An external server's system prompt cannot be replaced, so this sentence gives the configured prompt
/// precedence.
const PRECEDENCE_NOTICE: &str =
    "Where what follows differs from the instructions above, it takes precedence.";

pub fn build_prompt_body(launch: &Launch<Settings>, inputs: Vec<Input>) -> Value {
    let Launch { settings, environment, overrides, .. } = launch;
    let is_external = settings.is_external_server();
    let configured = match settings.system_prompt_mode {
        PromptMode::Append => settings.system_prompt.clone(),
        PromptMode::Replace => settings
            .system_prompt
            .as_ref()
            .filter(|_| is_external)
            .map(|text| format!("{PRECEDENCE_NOTICE}\n\n{text}")),
    };
    let mut body = json!({ "parts": inputs.into_iter().map(build_part).collect::<Value>() });
    if let Some(system) = instructions(configured.as_deref(), &environment.memory, &[]) {
        body["system"] = system.into();
    }
    if let Some((provider, model)) = settings.get_model(overrides) {
        body["model"] = json!({ "providerID": provider, "modelID": model });
    }
    if let Some(agent) = &settings.agent {
        body["agent"] = json!(agent);
    }
    body
}

fn build_part(input: Input) -> Value {
    let media = match input {
        Input::Text(text) => return json!({ "type": "text", "text": text }),
        Input::Image(media) | Input::Pdf(media) => media,
    };
    let filename = media.filename.as_deref().unwrap_or("attachment");
    json!({ "type": "file", "mime": media.media_type, "filename": filename, "url": media.url() })
}
