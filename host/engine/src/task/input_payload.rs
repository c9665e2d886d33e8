//! Formats an input request for the caller, and parses the caller's response.

use std::fmt::Write;

use a2a_host_approval::Scope;
use a2a_host_domain::contract::Interaction;
use a2a_host_domain::{Content, Error, Json, JsonError, Message, Part, TaskState, Text, new_id};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

/// The only texts that allow one call.
const APPROVAL_TEXTS: [&str; 6] = ["yes", "y", "allow", "approve", "approved", "ok"];
const ALWAYS_TEXTS: [&str; 4] = ["always", "allow always", "always allow", "yes always"];

/// What a response chooses.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Choice {
    Deny,
    /// One call, or an origin for the rest of the task.
    Once,
    /// Also the request's scopes, for the conversation.
    Conversation,
    /// An origin, as a persisted grant.
    Permanent,
}

/// One possible response to a permission request.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ResponseOption {
    option_id: String,
    label: String,
}

/// The data part of a pause's status message.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct InputRequestPayload {
    pub version: u8,
    pub interaction_id: Text,
    pub interaction: Interaction,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    options: Vec<ResponseOption>,
    /// What [`Choice::Conversation`] approves.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub scopes: Vec<Scope>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ResponseData {
    interaction_id: Option<Json>,
    option_id: Option<Json>,
    declined: Option<Json>,
}

fn equals_string(json: &Json, expected: &str) -> bool {
    a2a_host_domain::decode_json_string(json.as_str()).is_some_and(|text| text == expected)
}

fn decode_data_parts<T: DeserializeOwned>(message: &Message) -> impl Iterator<Item = T> {
    message.parts.iter().filter_map(|part| match &part.content {
        Content::Data(data) if data.is_object() => data.decode().ok(),
        _ => None,
    })
}

impl InputRequestPayload {
    pub fn new(interaction: Interaction, scopes: Vec<Scope>) -> Self {
        let mut payload =
            Self { version: 1, interaction_id: new_id(), interaction, options: Vec::new(), scopes };
        if matches!(payload.interaction, Interaction::Permission { .. }) {
            payload.options = payload.list_options();
        }
        payload
    }

    /// Some if this is the host's request to approve a blocked origin.
    pub fn get_origin_scope(&self) -> Option<&Scope> {
        self.scopes.first().filter(|scope| matches!(scope, Scope::Origin { .. }))
    }

    fn describe_scopes(&self) -> String {
        self.scopes.iter().map(Scope::to_string).collect::<Vec<_>>().join(" and ")
    }

    fn list_options(&self) -> Vec<ResponseOption> {
        let scopes = self.describe_scopes();
        let for_conversation = format!("Allow {scopes} for this conversation");
        let mut options = match self.get_origin_scope() {
            Some(_) => vec![
                ("allow", format!("Allow {scopes} for this task")),
                ("allow_conversation", for_conversation),
                ("allow_always", format!("Allow {scopes} for every caller of this backend, permanently")),
            ],
            None if self.scopes.is_empty() => vec![("allow", "Allow".into())],
            None => vec![("allow", "Allow".into()), ("allow_always", for_conversation)],
        };
        options.push(("deny", "Deny".into()));
        options
            .into_iter()
            .map(|(option_id, label)| ResponseOption { option_id: option_id.into(), label })
            .collect()
    }

    pub fn from_message(message: &Message) -> Option<Self> {
        decode_data_parts(message).next()
    }

    pub fn is_question(&self) -> bool {
        matches!(self.interaction, Interaction::Question { .. })
    }

    pub fn get_pause_state(&self) -> TaskState {
        match self.interaction {
            Interaction::Auth { .. } => TaskState::AuthRequired,
            _ => TaskState::InputRequired,
        }
    }

    /// The request as text for a person, and as data for a program.
    pub fn to_parts(&self) -> Result<Vec<Part>, JsonError> {
        let text = match &self.interaction {
            Interaction::Permission { .. } if let Some(scope) = self.get_origin_scope() => format!(
                "Allow {scope}?\nReply \"yes\" for this task, \"conversation\" for this conversation, or \"always\" to \
                 grant it to this backend permanently. Anything else refuses."
            ),
            Interaction::Permission { tool, input } => {
                let always = match self.describe_scopes().as_str() {
                    "" => String::new(),
                    scopes => format!(", or \"always\" to allow {scopes} for this conversation"),
                };
                format!(
                    "Allow {tool} with this input?\n{input:#}\nReply \"yes\" to allow it{always}. Anything else refuses, \
                     and is passed on as the reason."
                )
            }
            Interaction::Question { prompts } => {
                let mut text = String::new();
                for prompt in prompts {
                    let _ = writeln!(text, "{}", prompt.text);
                    for option in &prompt.options {
                        let _ = writeln!(text, "- {option}");
                    }
                }
                text.trim_end().into()
            }
            Interaction::Auth { text, url: Some(url) } => format!("{text}\n{url}"),
            Interaction::Auth { text, url: None } => text.clone(),
        };
        Ok(vec![Part::text(text), Part::new(Content::Data(Json::encode(self)?))])
    }

    /// Fails if `message` responds to another request. Where `always` is not offered, it allows the one call.
    pub fn parse_choice(&self, message: &Message) -> Result<Choice, Error> {
        let responses: Vec<ResponseData> = decode_data_parts(message).collect();
        let id = self.interaction_id.as_str();
        if responses
            .iter()
            .filter_map(|response| response.interaction_id.as_ref())
            .any(|given_id| !equals_string(given_id, id))
        {
            return Err(Error::InvalidParams(format!(
                "This answers another question. The open one has interactionId {id}"
            )));
        }
        if responses
            .iter()
            .any(|response| response.declined.as_ref().is_some_and(|flag| flag.as_str() == "true"))
        {
            return Ok(Choice::Deny);
        }
        if !matches!(self.interaction, Interaction::Permission { .. }) {
            return Ok(Choice::Once);
        }
        let option_id = match responses.iter().find_map(|response| response.option_id.as_ref()) {
            Some(option_id) => {
                &a2a_host_domain::decode_json_string(option_id.as_str()).unwrap_or_default()[..]
            }
            None => parse_option_id(&message.to_text()),
        };
        match option_id {
            "allow" => Ok(Choice::Once),
            "allow_always" if self.get_origin_scope().is_some() => Ok(Choice::Permanent),
            "allow_always" | "allow_conversation" => Ok(Choice::Conversation),
            "deny" => Ok(Choice::Deny),
            _ => Err(Error::InvalidParams(
                r#"optionId must be "allow", "allow_conversation", "allow_always" or "deny""#.into(),
            )),
        }
    }
}

/// Case, commas, final punctuation and "please" are ignored. Any other text denies.
fn parse_option_id(text: &str) -> &'static str {
    let text = text.trim().trim_end_matches(['.', '!']).to_lowercase();
    let words = text.split([' ', ',']).filter(|word| !matches!(*word, "" | "please"));
    match words.collect::<Vec<_>>().join(" ").as_str() {
        text if APPROVAL_TEXTS.contains(&text) => "allow",
        text if ALWAYS_TEXTS.contains(&text) => "allow_always",
        "conversation" => "allow_conversation",
        _ => "deny",
    }
}
