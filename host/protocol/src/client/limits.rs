//! Limits on the memory that one response may take.

use serde_json::Value;

use super::sse::MAX_EVENT_BYTES;

#[derive(Clone, Copy)]
pub struct ResponseLimits {
    /// For a JSON body.
    pub max_body_bytes: usize,
    /// For all events of a stream together.
    pub max_stream_bytes: usize,
    /// For one body or event. A parsed value takes up to several hundred bytes, however short its text is.
    max_json_values: usize,
}

impl ResponseLimits {
    /// For the user's own host, whose streams can last for hours.
    pub const OWN_HOST: Self =
        Self { max_body_bytes: MAX_EVENT_BYTES, max_stream_bytes: usize::MAX, max_json_values: usize::MAX };
    pub const REMOTE_AGENT: Self =
        Self { max_body_bytes: 64 << 20, max_stream_bytes: 64 << 20, max_json_values: 500_000 };

    /// Returns null if `text` is not JSON.
    pub fn parse_json(self, text: &[u8]) -> Result<Value, String> {
        if text.len() > self.max_json_values && count_json_values(text) > self.max_json_values {
            return Err(format!("the response has more than {} JSON values", self.max_json_values));
        }
        Ok(serde_json::from_slice(text).unwrap_or_default())
    }
}

/// Counts nested values by the bracket or comma that precedes each.
fn count_json_values(text: &[u8]) -> usize {
    let (mut bytes, mut is_in_string, mut count) = (text.iter(), false, 0);
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => is_in_string = !is_in_string,
            b'\\' => _ = bytes.next(),
            b'[' | b'{' | b',' if !is_in_string => count += 1,
            _ => {}
        }
    }
    count
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn remote_response_is_limited_by_value_count_and_not_by_string_content() {
        let limits = ResponseLimits::REMOTE_AGENT;
        let filler = r#"{"a":0},"#.repeat(limits.max_json_values / 2);
        let error = limits.parse_json(format!("[{filler}0]").as_bytes()).unwrap_err();
        assert_eq!(error, "the response has more than 500000 JSON values");

        let text = json!({ "text": format!("\\\"{filler}{filler}") });
        assert_eq!(limits.parse_json(text.to_string().as_bytes()), Ok(text));
    }
}
