use a2a_host_sdk::http::Request;
use a2a_host_sdk::json::Lenient;
use a2a_host_sdk::prompt::{Input, Source};
use a2a_host_sdk::{Endpoint, Result};
use serde_json::{Value, json};

use crate::answer::Answer;
use crate::chat::{Chat, join_text};
use crate::openai::get_reported_cost;
use crate::request::{add_common_fields, build_url};
use crate::settings::Settings;

/// The Messages API requires `max_tokens`.
const DEFAULT_MAX_TOKENS: u64 = 8192;

pub fn build_request(settings: &Settings, endpoint: &Endpoint, chat: &Chat) -> Result<Request> {
    let system = chat.get_system_prompt();
    let messages = chat.merge_messages().map(|(role, inputs)| {
        let list_blocks = || inputs.iter().copied().map(build_content_block).collect();
        json!({ "role": role.chat_name(), "content": join_text(&inputs).map_or_else(list_blocks, Value::from) })
    });
    let body = add_common_fields(
        settings,
        json!({
            "model": chat.model,
            "system": system,
            "messages": messages.collect::<Value>(),
            "max_tokens": chat.max_tokens.unwrap_or(DEFAULT_MAX_TOKENS),
        }),
    );
    let path = format!("{}/v1/messages", endpoint.path.trim_end_matches("/v1"));
    let url = build_url(settings, endpoint, &path);
    Ok(Request::post_json(url, &body)?.header("anthropic-version", "2023-06-01"))
}

fn build_content_block(input: &Input) -> Value {
    let (kind, media) = match input {
        Input::Text(text) => return json!({ "type": "text", "text": text }),
        Input::Image(media) => ("image", media),
        Input::Pdf(media) => ("document", media),
    };
    let source = match &media.source {
        Source::Base64(data) => json!({ "type": "base64", "media_type": media.media_type, "data": data }),
        Source::Url(url) => json!({ "type": "url", "url": url }),
    };
    json!({ "type": kind, "source": source })
}

pub fn handle_event(event: &Value, answer: &mut Answer) -> Result<()> {
    answer.update_metadata(&event["message"]["model"], &event["delta"]["stop_reason"]);
    update_usage(&event["message"]["usage"], answer);
    update_usage(&event["usage"], answer);
    for block in [&event["content_block"], &event["delta"]] {
        answer.push_thinking(block["thinking"].text())?;
        answer.push_text(block["text"].text())?;
    }
    Ok(())
}

/// The counts are cumulative. An event may omit some of them, or report them as zero.
fn update_usage(counts: &Value, answer: &mut Answer) {
    let get_count = |name: &str| counts[name].as_u64().filter(|count| *count > 0);
    let usage = &mut answer.usage;
    usage.input = get_count("input_tokens").unwrap_or(usage.input);
    usage.cache_read = get_count("cache_read_input_tokens").unwrap_or(usage.cache_read);
    usage.cache_write = get_count("cache_creation_input_tokens").unwrap_or(usage.cache_write);
    if let Some(total) = get_count("output_tokens") {
        usage.set_output(total, counts["output_tokens_details"]["thinking_tokens"].count());
    }
    usage.cost_usd = get_reported_cost(counts).or(usage.cost_usd);
}
