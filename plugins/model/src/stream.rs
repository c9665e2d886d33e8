//! Reads the server-sent events of a response in either API.

use a2a_host_sdk::http::ProviderError;
use a2a_host_sdk::json::parse_foreign;
use a2a_host_sdk::sse::Events;
use a2a_host_sdk::{Error, Result, Turn};
use serde_json::Value;

use crate::answer::Answer;
use crate::settings::Api;
use crate::{anthropic, openai};

pub const STREAM_ERROR_PREFIX: &str = "the provider failed while answering";

pub fn read_stream(
    turn: &Turn,
    api: Api,
    mut events: Events,
    first_event: Option<Value>,
    answer: &mut Answer,
) -> Result<()> {
    let mut next_event = first_event;
    while let Some(event) = next_event {
        // The event is handled before the error check, because an error event may carry the usage.
        match api {
            Api::Openai => openai::handle_chunk(&event, answer)?,
            Api::Anthropic => anthropic::handle_event(&event, answer)?,
        }
        if let Some(error) = find_error(&event) {
            return Err(error.to_error(STREAM_ERROR_PREFIX));
        }
        if event == DONE || event["type"] == "message_stop" {
            return Ok(());
        }
        next_event = read_event(turn, &mut events)?;
    }
    match answer.stop_reason {
        Some(_) => Ok(()),
        None => Err(Error::unavailable("the provider's stream ended before the answer did")),
    }
}

/// The data of OpenAI's last event, which is not JSON.
const DONE: &str = "[DONE]";

/// Returns the next event's data. The data of an event named `error` always has the field `error`.
pub fn read_event(turn: &Turn, events: &mut Events) -> Result<Option<Value>> {
    while let Some(event) = events.read(turn)? {
        let data = match event.data.trim() {
            // A keep-alive event.
            "" => continue,
            DONE => DONE.into(),
            text if event.name == "error" => {
                let data: Value = parse_foreign(text.as_bytes()).unwrap_or_else(|_| text.into());
                if data["error"].is_null() { serde_json::json!({ "error": data }) } else { data }
            }
            text => parse_foreign(text.as_bytes())?,
        };
        return Ok(Some(data));
    }
    Ok(None)
}

/// Finds an error in the body of a 200 response.
pub fn find_error(event: &Value) -> Option<ProviderError> {
    // Gemini wraps the error in a list, and OpenRouter may put the error in the choice.
    let candidates = [event, &event[0], &event["choices"][0]];
    let is_error = |document: &&Value| !document["error"].is_null() || document["object"] == "error";
    candidates.into_iter().find(is_error).map(ProviderError::from_event)
}
