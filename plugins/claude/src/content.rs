use a2a_host_sdk::prompt::{Input, Source};
use serde_json::{Value, json};

/// Converts `input` into a content block of a stream-json user message.
pub fn build_content_block(input: Input) -> Value {
    let (kind, media) = match input {
        Input::Text(text) => return json!({ "type": "text", "text": text }),
        Input::Image(media) => ("image", media),
        Input::Pdf(media) => ("document", media),
    };
    let source = match media.source {
        Source::Base64(data) => json!({ "type": "base64", "media_type": media.media_type, "data": data }),
        Source::Url(url) => json!({ "type": "url", "url": url }),
    };
    json!({ "type": kind, "source": source })
}
