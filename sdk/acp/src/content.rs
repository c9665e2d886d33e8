use a2a_host_sdk::prompt::{Input, Media, Source};
use a2a_host_sdk::{Error, Result};
use serde_json::{Value, json};

/// Rejects any input that the agent's `capabilities` do not include. `name` is the program's name.
pub fn build_content_blocks(
    inputs: impl Iterator<Item = Input>,
    capabilities: &Value,
    name: &str,
) -> Result<Vec<Value>> {
    let build_block = |(index, input)| match input {
        // Agents interpret a prompt that starts with `/` or `$` as a built-in command.
        Input::Text(text)
            if index == 0 && text.trim_start_matches(is_js_whitespace).starts_with(['/', '$']) =>
        {
            Ok(json!({ "type": "text", "text": format!("The user writes:\n{text}") }))
        }
        Input::Text(text) => Ok(json!({ "type": "text", "text": text })),
        Input::Image(Media { media_type, source: Source::Base64(data), .. })
            if capabilities["image"] == true =>
        {
            Ok(json!({ "type": "image", "mimeType": media_type, "data": data }))
        }
        Input::Pdf(Media { media_type, source: Source::Base64(data), .. })
            if capabilities["embeddedContext"] == true =>
        {
            let uri = format!("attachment:{index}.pdf");
            Ok(
                json!({ "type": "resource", "resource": { "uri": uri, "mimeType": media_type, "blob": data } }),
            )
        }
        Input::Image(media) | Input::Pdf(media) => {
            Err(Error::rejected(format!("{name} takes no {} files", media.media_type)))
        }
    };
    inputs.enumerate().map(build_block).collect()
}

/// Whether JavaScript's `trim` removes `character`.
fn is_js_whitespace(character: char) -> bool {
    character.is_whitespace() || character == '\u{feff}'
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unsupported_file_type_is_rejected() {
        let source = Source::Base64("AA==".into());
        let image =
            || [Input::Image(Media { media_type: "image/png", filename: None, source: source.clone() })];
        assert_eq!(
            build_content_blocks(image().into_iter(), &json!({ "image": true }), "it").unwrap()[0]["data"],
            "AA=="
        );
        let error = build_content_blocks(image().into_iter(), &json!({}), "it").unwrap_err();
        assert_eq!(error, Error::rejected("it takes no image/png files"));
    }
}
