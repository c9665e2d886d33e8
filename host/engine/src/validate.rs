//! Request validation that needs no task.

use a2a_host_config::Settings;
use a2a_host_domain::{Content, Error, Message, Part, PushConfig, SendRequest, Text, decode_json_string};

use crate::agent::AgentSnapshot;
use crate::webhooks::build_webhook_request;

const MAX_ID_BYTES: usize = 256;
const MAX_PUSH_FIELD_BYTES: usize = 8192;

pub(crate) fn check_streaming_enabled(settings: &Settings) -> Result<(), Error> {
    let create_error = || Error::UnsupportedOperation("This agent does not stream".into());
    settings.agent_card.streaming.ok_or_else(create_error)
}

pub(crate) fn check_push_enabled(settings: &Settings) -> Result<(), Error> {
    settings.agent_card.push_notifications.ok_or(Error::PushNotSupported)
}

pub(crate) async fn check_push_config(snapshot: &AgentSnapshot, config: &PushConfig) -> Result<(), Error> {
    check_push_enabled(&snapshot.settings)?;
    check_length("The push configuration's id", &config.id, MAX_ID_BYTES)?;
    let auth = config.auth.iter().flat_map(|auth| std::iter::once(&auth.scheme).chain(&auth.credentials));
    for field in [&config.url, &config.format].into_iter().chain(&config.token).chain(auth) {
        check_length("A field of the push configuration", field, MAX_PUSH_FIELD_BYTES)?;
    }
    let create_error =
        |cause: &dyn std::fmt::Display| Error::InvalidParams(format!("The webhook is refused: {cause}"));
    let request = build_webhook_request(config).body(()).map_err(|error| create_error(&error))?;
    snapshot.webhook_client.check_uri(request.uri()).await.map_err(|error| create_error(&error))
}

pub(crate) fn check_send_request(request: &SendRequest) -> Result<(), Error> {
    let message = &request.message;
    if message.id.is_empty() {
        return Err(Error::InvalidParams("message.messageId is required".into()));
    }
    if message.parts.is_empty() {
        return Err(Error::InvalidParams("message.parts needs at least one part".into()));
    }
    // Metadata carries instructions such as `dryRun`, and a plugin that cannot parse it would act without them.
    for (field, metadata) in [("metadata", &request.metadata), ("message.metadata", &message.metadata)] {
        if let Some(cause) = metadata.as_ref().and_then(|json| json.find_unrepresentable()) {
            return Err(Error::InvalidParams(format!("{field} holds {cause}")));
        }
    }
    check_length("message.messageId", &message.id, MAX_ID_BYTES)?;
    check_id("message.contextId", request.context_id.as_deref().unwrap_or_default())
}

/// For an id that a store uses as an index key.
pub(crate) fn check_id(field: &str, text: &str) -> Result<(), Error> {
    if text.contains('\0') {
        return Err(Error::InvalidParams(format!("{field} holds a NUL character")));
    }
    check_length(field, text, MAX_ID_BYTES)
}

fn check_length(field: &str, text: &str, max_bytes: usize) -> Result<(), Error> {
    (text.len() <= max_bytes)
        .ok_or_else(|| Error::InvalidParams(format!("{field} is longer than {max_bytes} bytes")))
}

/// The skill that the request names, or else its metadata, or else the message's metadata.
pub fn get_requested_skill(request: &SendRequest) -> Result<Option<Text>, Error> {
    if let Some(skill) = &request.skill {
        return check_length("skill", skill, MAX_ID_BYTES).map(|()| Some(skill.clone()));
    }
    let mut metadata = request.metadata.iter().chain(&request.message.metadata);
    let Some(value) = metadata.find_map(|json| json.get_member("skill").filter(|value| *value != "null"))
    else {
        return Ok(None);
    };
    let create_error = || Error::InvalidParams("metadata.skill must be a string".into());
    let skill = decode_json_string(value).ok_or_else(create_error)?;
    check_length("metadata.skill", &skill, MAX_ID_BYTES).map(|()| Some(skill.into()))
}

/// If `modes` is empty, the backend accepts every media type.
pub(crate) fn check_input_modes(message: &Message, modes: &[String]) -> Result<(), Error> {
    let is_supported =
        |media_type: &&str| modes.is_empty() || modes.iter().any(|mode| matches_mode(mode, media_type));
    match message.parts.iter().filter_map(get_media_type).find(|media_type| !is_supported(media_type)) {
        None => Ok(()),
        Some(unsupported) => Err(Error::ContentTypeNotSupported(format!(
            "This agent takes {}, not {unsupported:.100}",
            modes.join(", ")
        ))),
    }
}

/// None for a file without a media type, which only the backend can check.
fn get_media_type(part: &Part) -> Option<&str> {
    let implied = match part.content {
        Content::Text(_) => Some("text/plain"),
        Content::Data(_) => Some("application/json"),
        Content::Raw(_) | Content::Url(_) => None,
    };
    part.media_type.as_deref().and_then(|declared| declared.split(';').next()).map(str::trim).or(implied)
}

fn matches_mode(mode: &str, media_type: &str) -> bool {
    match mode.strip_suffix("/*") {
        Some(top_level_type) => {
            top_level_type == "*"
                || media_type.split('/').next().is_some_and(|it| it.eq_ignore_ascii_case(top_level_type))
        }
        None => mode.eq_ignore_ascii_case(media_type),
    }
}
