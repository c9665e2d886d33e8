use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{Content, Message, Part, Result, Role};

impl Part {
    pub fn new(content: Content) -> Self {
        Self { content, media_type: None, filename: None, metadata: None }
    }

    pub fn text(text: impl Into<String>) -> Self {
        Self::new(Content::Text(text.into()))
    }

    pub fn data(data: &impl Serialize) -> Result<Self> {
        Ok(Self::new(Content::Data(serde_json::to_string(data)?)))
    }

    pub fn file(filename: &str, media_type: &str, bytes: impl Into<Vec<u8>>) -> Self {
        Self {
            media_type: Some(media_type.into()),
            filename: Some(filename.into()),
            ..Self::new(Content::Raw(bytes.into()))
        }
    }
}

impl Message {
    pub fn new(role: Role, parts: Vec<Part>) -> Self {
        Self { id: String::new(), role, parts, metadata: None }
    }

    /// Returns the text parts, joined by newlines.
    pub fn text(&self) -> String {
        let texts = self.parts.iter().filter_map(|part| match &part.content {
            Content::Text(text) => Some(text.as_str()),
            _ => None,
        });
        texts.collect::<Vec<_>>().join("\n")
    }

    /// Returns the first data part that deserializes as `T`.
    pub fn data<T: DeserializeOwned>(&self) -> Option<T> {
        self.parts.iter().find_map(|part| match &part.content {
            Content::Data(json) => {
                let mut value = serde_json::from_str(json).ok()?;
                restore_integers(&mut value);
                serde_json::from_value(value).ok()
            }
            _ => None,
        })
    }
}

/// Clients built on protobuf send 50 as 50.0, which serde rejects for an integer field.
fn restore_integers(value: &mut Value) {
    const MAX_EXACT_INTEGER: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;
    match value {
        Value::Array(items) => items.iter_mut().for_each(restore_integers),
        Value::Object(fields) => fields.values_mut().for_each(restore_integers),
        _ => {
            if let Some(integral) =
                value.as_f64().filter(|number| number.fract() == 0.0 && number.abs() < MAX_EXACT_INTEGER)
            {
                *value = (integral as i64).into();
            }
        }
    }
}

impl Role {
    /// Returns the role's name in chat APIs.
    pub fn chat_name(self) -> &'static str {
        match self {
            Self::User => "user",
            Self::Agent => "assistant",
            Self::System => "system",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integral_floats_in_data_deserialize_as_integers() {
        let data = |json: &str| Message::new(Role::User, vec![Part::new(Content::Data(json.into()))]);
        let numbers = data("[[50.0, -1e3], 0.5, 18446744073709551615]").data();
        assert_eq!(numbers, Some(([50_i32, -1000], 0.5_f64, u64::MAX)));
        assert_eq!(data("0.5").data::<u32>(), None);
    }
}
