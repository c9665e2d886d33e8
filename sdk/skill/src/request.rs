use a2a_host_sdk::{Content, Error, Message, Part, Result, Role, Turn, TurnInfo};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

/// A caller's request to a skill.
pub struct Request<T> {
    /// Merged from the request's metadata, the message's metadata and the first data part. A later source
    /// overrides an earlier one.
    pub input: T,
    pub message: Message,
    pub info: TurnInfo,
}

impl<T: DeserializeOwned> Request<T> {
    pub fn of(turn: &Turn) -> Result<Self> {
        let (message, mut info) = (turn.message(), turn.info()?);
        let message_metadata = message.metadata.as_deref().map(serde_json::from_str).transpose()?;
        let sources = [info.metadata.take(), message_metadata, message.data()].into_iter().flatten();
        let objects =
            sources.filter_map(|value| if let Value::Object(fields) = value { Some(fields) } else { None });
        let merged: Map<_, _> = objects.flatten().filter(|(_, value)| !value.is_null()).collect();
        // `Message::data` converts integral floats to integers, so the merged input is parsed through it.
        let merged =
            Message::new(Role::User, vec![Part::new(Content::Data(Value::from(merged).to_string()))]);
        let input = serde_json::from_value(merged.data().unwrap_or_default()).map_err(|error| {
            Error::rejected(format!("The skill's input does not match its schema: {error}."))
        })?;
        Ok(Self { input, message, info })
    }
}

impl<T> Request<T> {
    /// Returns the first choice that has a keyword in the message's text.
    pub fn pick<C: Copy>(&self, choices: &[(C, &[&str])]) -> Option<C> {
        let text = self.message.text().to_lowercase();
        let is_named = |keywords: &[&str]| keywords.iter().any(|keyword| text.contains(keyword));
        choices.iter().find(|(_, keywords)| is_named(keywords)).map(|(choice, _)| *choice)
    }
}
