use a2a_host_sdk::http::{ProviderError, Request};
use a2a_host_sdk::json::Lenient;
use a2a_host_sdk::prompt::{Input, Media, Source};
use a2a_host_sdk::{Endpoint, Error, Result, Usage};
use serde_json::{Value, json};

use crate::answer::Answer;
use crate::chat::{Chat, join_text};
use crate::request::{add_common_fields, build_url, encode_component, get_hostname, is_azure};
use crate::settings::Settings;

const MAX_TOKENS: &str = "max_tokens";
const MAX_COMPLETION_TOKENS: &str = "max_completion_tokens";
/// xAI's unit of cost.
const TICKS_PER_USD: f64 = 1e10;

/// The request fields that differ between servers.
#[derive(Clone, Copy, PartialEq)]
pub struct Dialect {
    /// OpenAI's reasoning models reject `max_tokens`, and some other servers accept only that name.
    limit_field: &'static str,
    has_stream_options: bool,
}

impl Dialect {
    pub fn for_endpoint(endpoint: &Endpoint, settings: &Settings) -> Self {
        let hostname = get_hostname(endpoint);
        let serves_openai =
            hostname.ends_with(".openai.com") || is_azure(endpoint) || settings.get_api_version().is_some();
        Self {
            limit_field: if serves_openai { MAX_COMPLETION_TOKENS } else { MAX_TOKENS },
            has_stream_options: true,
        }
    }

    /// Returns the dialect without the field that `error` rejects, if it rejects one.
    pub fn adapt_to(self, error: &ProviderError) -> Option<Self> {
        if error.rejects_parameter(self.limit_field) {
            let limit_field = if self.limit_field == MAX_TOKENS { MAX_COMPLETION_TOKENS } else { MAX_TOKENS };
            return Some(Self { limit_field, ..self });
        }
        error.rejects_parameter("stream_options").then_some(Self { has_stream_options: false, ..self })
    }
}

pub fn check_input(input: Input) -> Result<Input> {
    match input {
        Input::Pdf(Media { source: Source::Url(_), .. }) => {
            Err(Error::rejected("this model accepts a PDF as bytes, not as a URL"))
        }
        input => Ok(input),
    }
}

pub fn build_request(
    settings: &Settings,
    endpoint: &Endpoint,
    chat: &Chat,
    dialect: Dialect,
) -> Result<Request> {
    let system = chat.get_system_prompt().map(|text| json!({ "role": "system", "content": text }));
    let messages = chat.merge_messages().map(|(role, inputs)| {
        // The content is a string where possible, because some servers do not accept a list.
        let content = join_text(&inputs)
            .map_or_else(|| inputs.iter().copied().map(build_content_part).collect(), Value::from);
        json!({ "role": role.chat_name(), "content": content })
    });
    let body = add_common_fields(
        settings,
        json!({
            "model": chat.model,
            "messages": system.into_iter().chain(messages).collect::<Value>(),
            "stream_options": dialect.has_stream_options.then(|| json!({ "include_usage": true })),
            dialect.limit_field: chat.max_tokens,
        }),
    );
    let base_path = match endpoint.path.as_str() {
        "" if settings.get_api_version().is_some() => {
            format!("/openai/deployments/{}", encode_component(chat.model))
        }
        "" if is_azure(endpoint) => "/openai/v1".into(),
        "" => "/v1".into(),
        path => path.into(),
    };
    Request::post_json(build_url(settings, endpoint, &format!("{base_path}/chat/completions")), &body)
}

fn build_content_part(input: &Input) -> Value {
    match input {
        Input::Text(text) => json!({ "type": "text", "text": text }),
        Input::Image(media) => json!({ "type": "image_url", "image_url": { "url": media.url() } }),
        Input::Pdf(media) => {
            let filename = media.filename.as_deref().unwrap_or("document.pdf");
            json!({ "type": "file", "file": { "filename": filename, "file_data": media.url() } })
        }
    }
}

pub fn handle_chunk(chunk: &Value, answer: &mut Answer) -> Result<()> {
    // With `n` in `extraBody`, the chunks of several choices are interleaved.
    let choice =
        chunk["choices"].items().iter().find(|choice| choice["index"].count() == 0).unwrap_or(&Value::Null);
    answer.update_metadata(&chunk["model"], &choice["finish_reason"]);
    let has_counts =
        |usage: &&Value| usage["prompt_tokens"].count() > 0 || usage["completion_tokens"].count() > 0;
    if let Some(counts) =
        [&chunk["usage"], &choice["usage"], &chunk["x_groq"]["usage"]].into_iter().find(has_counts)
    {
        update_usage(counts, &mut answer.usage);
    }
    let delta = &choice["delta"];
    // Servers differ in the name of this field, and some send both names.
    let reasoning = [delta["reasoning_content"].text(), delta["reasoning"].text()];
    answer.push_thinking(reasoning.into_iter().find(|text| !text.is_empty()).unwrap_or_default())?;
    answer.refusal.push_str(delta["refusal"].text());
    answer.push_text(delta["content"].text())?;
    // Mistral sends a list of chunks instead of a string.
    for part in delta["content"].items() {
        answer.push_thinking(part["thinking"].text())?;
        part["thinking"]
            .items()
            .iter()
            .try_for_each(|thought| answer.push_thinking(thought["text"].text()))?;
        answer.push_text(part["text"].text())?;
    }
    Ok(())
}

fn update_usage(counts: &Value, usage: &mut Usage) {
    let get_count = |pointers: &[&str]| {
        pointers.iter().filter_map(|pointer| counts.pointer(pointer)?.as_u64()).max().unwrap_or_default()
    };
    let cache_read =
        get_count(&["/prompt_tokens_details/cached_tokens", "/prompt_cache_hit_tokens", "/cached_tokens"]);
    let cache_write =
        get_count(&["/prompt_tokens_details/cache_write_tokens", "/cache_creation_input_tokens"]);
    let (prompt, cached) = (counts["prompt_tokens"].count(), cache_read.saturating_add(cache_write));
    // `prompt_tokens` includes the cached tokens, unless it is smaller than their count.
    let input = if prompt < cached { prompt.saturating_add(cached) } else { prompt };
    usage.set_input(input, cache_read, cache_write);

    // xAI and Gemini exclude reasoning from `completion_tokens`, and bill it as output.
    let completion = counts["completion_tokens"].count();
    let reasoning = get_count(&["/completion_tokens_details/reasoning_tokens", "/reasoning_tokens"]);
    let itemized = if reasoning > completion { completion.saturating_add(reasoning) } else { completion };
    let output = match counts["total_tokens"].count() {
        0 => itemized,
        total => completion.max(total.saturating_sub(input)),
    };
    usage.set_output(output, reasoning.max(output - completion));
    usage.cost_usd = get_reported_cost(counts);
}

/// Returns the cost that xAI or OpenRouter reports, in dollars.
pub fn get_reported_cost(counts: &Value) -> Option<f64> {
    if let Some(ticks) = counts["cost_in_usd_ticks"].as_f64().filter(|ticks| *ticks > 0.0) {
        return Some(ticks / TICKS_PER_USD);
    }
    // Other gateways report zero for a model whose price they do not know.
    let cost = counts["cost"].as_f64().filter(|cost| *cost > 0.0 || counts["is_byok"].is_boolean())?;
    match counts["is_byok"] == true {
        // With the operator's own upstream key, `cost` is only OpenRouter's fee.
        true => Some(cost + counts["cost_details"]["upstream_inference_cost"].as_f64()?),
        false => Some(cost),
    }
}
