//! The reply and error formats of each provider, and the expected result of each.

use ErrorKind::{Auth, RateLimit, Rejected, Unavailable};

use super::*;

fn build_text_delta(content: &str) -> Value {
    build_delta(json!({ "content": content }))
}

fn run_stream(api: &str, events: &[Value]) -> a2a_host_sdk::testing::Outcome {
    start_host(json!({ "api": api }), Reply::events(events).chunk("data: [DONE]\n\n")).run("Hi")
}

/// Reports every failed row of a table, not only the first.
#[track_caller]
fn assert_rows<T: PartialEq + std::fmt::Debug>(rows: impl IntoIterator<Item = (String, T, T)>) {
    let describe = |(name, actual, expected)| format!("{name}: got {actual:?}, expected {expected:?}");
    let failures: Vec<_> = rows.into_iter().filter(|row| row.1 != row.2).map(describe).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn content_shapes() {
    let mistral_thinking = json!({ "type": "thinking", "thinking": [{ "type": "text", "text": "Hm." }] });
    let azure_prelude =
        json!({ "model": "", "choices": [], "prompt_filter_results": [{ "prompt_index": 0 }] });
    let second_choice = json!({ "choices": [{ "index": 1, "delta": { "content": "Eight" } }] });
    let rows = [
        (
            "OpenAI",
            vec![
                build_delta(json!({ "role": "assistant", "content": "", "refusal": null })),
                build_text_delta("Seven"),
            ],
            "",
        ),
        ("OpenAI, n=2", vec![build_text_delta("Seven"), second_choice], ""),
        (
            "Azure",
            vec![
                azure_prelude,
                build_text_delta("Seven"),
                json!({ "choices": [{ "content_filter_results": {} }] }),
            ],
            "",
        ),
        ("Gemini", vec![build_delta(json!({ "content": "Seven", "extra_content": { "google": {} } }))], ""),
        ("xAI", vec![build_delta(json!({ "reasoning_content": "Hm." })), build_text_delta("Seven")], "Hm."),
        ("Mistral", vec![build_delta(json!({ "content": [{ "type": "text", "text": "Seven" }] }))], ""),
        (
            "Mistral, reasoning",
            vec![build_delta(json!({ "content": [mistral_thinking, { "type": "text", "text": "Seven" }] }))],
            "Hm.",
        ),
        (
            "DeepSeek",
            vec![
                build_delta(json!({ "content": null, "reasoning_content": "Hm." })),
                build_text_delta("Seven"),
            ],
            "Hm.",
        ),
        (
            "OpenRouter",
            vec![
                build_delta(json!({ "content": "", "reasoning": "Hm.", "reasoning_details": [] })),
                build_text_delta("Seven"),
            ],
            "Hm.",
        ),
        (
            "Ollama",
            vec![build_delta(json!({ "content": "", "reasoning": "Hm." })), build_text_delta("Seven")],
            "Hm.",
        ),
        (
            "vLLM",
            vec![
                build_delta(json!({ "reasoning_content": "", "reasoning": "Hm." })),
                build_text_delta("Seven"),
            ],
            "Hm.",
        ),
    ];
    assert_rows(rows.map(|(provider, mut events, thinking)| {
        events.extend([build_text_delta(" left"), build_stop("stop")]);
        let outcome = run_stream("openai", &events);
        let traces =
            Vec::from_iter((!thinking.is_empty()).then(|| Trace::Thinking { content: thinking.into() }));
        (provider.into(), (outcome.error, outcome.text, outcome.traces), (None, "Seven left".into(), traces))
    }));
}

#[test]
fn keep_alive_events_and_leading_whitespace_do_not_change_the_answer() {
    let reply = Reply::events([build_text_delta("\n")]).chunk(": OPENROUTER PROCESSING\n\ndata:\n\n");
    let outcome = start_host(
        json!({}),
        reply.chunk(format!("data: {}\n\ndata: [DONE] \n\n", build_text_delta(" Seven"))),
    )
    .run("Hi");
    assert_eq!((outcome.error, outcome.text.as_str()), (None, "\n Seven"));
}

#[test]
fn usage_shapes() {
    // Each row's counts are input, cache read, cache write, output and reasoning.
    let rows = [
        (
            "OpenAI and Azure",
            json!({ "prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120,
                "prompt_tokens_details": { "cached_tokens": 30, "cache_write_tokens": 50 },
                "completion_tokens_details": { "reasoning_tokens": 5 } }),
            [20, 30, 50, 15, 5],
            None,
        ),
        (
            "Gemini",
            json!({ "prompt_tokens": 12, "completion_tokens": 2, "total_tokens": 3914 }),
            [12, 0, 0, 2, 3900],
            None,
        ),
        (
            "xAI",
            json!({ "prompt_tokens": 12, "completion_tokens": 50, "total_tokens": 92, "cost_in_usd_ticks": 25_000_000,
                "completion_tokens_details": { "reasoning_tokens": 30 } }),
            [12, 0, 0, 50, 30],
            Some(0.0025),
        ),
        (
            "reasoning beside the completion, with no total",
            json!({ "prompt_tokens": 12, "completion_tokens": 2, "completion_tokens_details": { "reasoning_tokens": 30 } }),
            [12, 0, 0, 2, 30],
            None,
        ),
        (
            "Mistral",
            json!({ "prompt_tokens": 9, "completion_tokens": 4, "total_tokens": 13 }),
            [9, 0, 0, 4, 0],
            None,
        ),
        (
            "DeepSeek",
            json!({ "prompt_tokens": 100, "completion_tokens": 4, "total_tokens": 104,
                "prompt_cache_hit_tokens": 64, "prompt_cache_miss_tokens": 36 }),
            [36, 64, 0, 4, 0],
            None,
        ),
        (
            "OpenRouter",
            json!({ "prompt_tokens": 194, "completion_tokens": 2, "total_tokens": 196, "cost": 0.5, "is_byok": false,
                "cost_details": { "upstream_inference_cost": 0.5 }, "prompt_tokens_details": { "cache_write_tokens": 100 } }),
            [94, 0, 100, 2, 0],
            Some(0.5),
        ),
        (
            "OpenRouter with an upstream key",
            json!({ "prompt_tokens": 9, "completion_tokens": 2, "cost": 0.25, "is_byok": true,
                "cost_details": { "upstream_inference_cost": 5 } }),
            [9, 0, 0, 2, 0],
            Some(5.25),
        ),
        (
            "a gateway with no price",
            json!({ "prompt_tokens": 9, "completion_tokens": 2, "cost": 0 }),
            [9, 0, 0, 2, 0],
            None,
        ),
        (
            "Ollama and vLLM",
            json!({ "prompt_tokens": 9, "completion_tokens": 2, "total_tokens": 11, "prompt_tokens_details": null }),
            [9, 0, 0, 2, 0],
            None,
        ),
    ];
    assert_rows(rows.map(
        |(provider, usage, [input, cache_read, cache_write, output, reasoning], cost_usd)| {
            let outcome = run_stream(
                "openai",
                &[build_text_delta("Seven"), build_stop("stop"), json!({ "choices": [], "usage": usage })],
            );
            let expected =
                Usage { input, cache_read, cache_write, output, reasoning, cost_usd, ..Usage::of("m") };
            (provider.into(), outcome.usage, vec![expected])
        },
    ));
}

#[test]
fn zero_counts_are_not_usage() {
    let zeros = json!({ "usage": { "prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0 } });
    assert_eq!(run_stream("openai", &[build_text_delta("Seven"), build_stop("stop"), zeros]).usage, []);

    let start =
        json!({ "type": "message_start", "message": { "usage": { "input_tokens": 7, "output_tokens": 1 } } });
    let end = json!({ "type": "message_delta", "usage": { "input_tokens": 0, "output_tokens": 4 } });
    assert_eq!(
        run_stream("anthropic", &[start, end]).usage,
        [Usage { input: 7, output: 4, ..Usage::of("m") }]
    );
}

#[test]
fn stop_reasons() {
    let rows = [
        ("openai", "stop", None),
        ("openai", "STOP", None),
        ("openai", "length", None),
        ("openai", "model_length", None),
        ("openai", "content_filter", Some(Rejected)),
        ("openai", "content_filter: RECITATION", Some(Rejected)),
        ("openai", "tool_calls", Some(Unavailable)),
        ("openai", "function_call", Some(Unavailable)),
        ("openai", "error", Some(Unavailable)),
        ("openai", "abort", Some(Unavailable)),
        ("openai", "aborted", Some(Unavailable)),
        ("openai", "insufficient_system_resource", Some(Unavailable)),
        ("openai", "schema_enforcement_failed", Some(Unavailable)),
        ("openai", "a_future_reason", Some(Unavailable)),
        ("anthropic", "end_turn", None),
        ("anthropic", "stop_sequence", None),
        ("anthropic", "max_tokens", None),
        ("anthropic", "model_context_window_exceeded", None),
        ("anthropic", "refusal", Some(Rejected)),
        ("anthropic", "pause_turn", Some(Unavailable)),
        ("anthropic", "tool_use", Some(Unavailable)),
    ];
    assert_rows(rows.map(|(api, reason, expected_kind)| {
        let events = match api {
            "openai" => [build_text_delta("Half"), build_stop(reason)],
            _ => [json!({ "delta": { "text": "Half" } }), json!({ "delta": { "stop_reason": reason } })],
        };
        let outcome = run_stream(api, &events);
        let is_truncated = ["length", "max_tokens", "exceeded"].iter().any(|suffix| reason.ends_with(suffix));
        let actual = (outcome.error.map(|error| error.kind), outcome.metadata.is_some());
        (reason.into(), actual, (expected_kind, is_truncated))
    }));
}

#[test]
fn reply_without_an_answer_fails_with_no_output() {
    let thinking = || build_delta(json!({ "reasoning_content": "Hm." }));
    let rows = [
        ("empty", vec![build_text_delta(""), build_stop("stop")], Unavailable),
        ("whitespace", vec![build_text_delta("\n\n"), build_stop("stop")], Unavailable),
        ("reasoning up to the token limit", vec![thinking(), build_stop("length")], Unavailable),
        ("reasoning, then aborted", vec![thinking(), build_stop("aborted"), build_stop("stop")], Unavailable),
        (
            "OpenAI's refusal",
            vec![build_delta(json!({ "refusal": "I cannot." })), build_stop("stop")],
            Rejected,
        ),
    ];
    assert_rows(rows.map(|(name, events, expected_kind)| {
        let outcome = run_stream("openai", &events);
        let actual = (outcome.error.map(|error| error.kind), outcome.text, outcome.traces.len());
        (name.into(), actual, (Some(expected_kind), String::new(), 0))
    }));
}

fn build_openai_error(code: &str, param: Option<&str>, message: &str) -> Value {
    json!({ "error": { "message": message, "type": "invalid_request_error", "param": param, "code": code } })
}

fn build_anthropic_error(kind: &str, message: &str) -> Value {
    json!({ "type": "error", "error": { "type": kind, "message": message } })
}

fn build_gemini_error(code: u16, status: &str, message: &str) -> Value {
    json!([{ "error": { "code": code, "message": message, "status": status } }])
}

fn build_openrouter_error(code: u16, message: &str, metadata: Value) -> Value {
    json!({ "error": { "code": code, "message": message, "metadata": metadata } })
}

#[test]
fn error_shapes() {
    let invalid = "invalid_request_error";
    let flagged = json!({ "reasons": ["violence"], "flagged_input": "credit balance is too low" });
    let rows = [
        ("OpenAI", 401, build_openai_error("invalid_api_key", None, "Incorrect API key provided"), Auth),
        (
            "OpenAI",
            429,
            build_openai_error("insufficient_quota", None, "You exceeded your current quota"),
            RateLimit,
        ),
        (
            "OpenAI",
            400,
            build_openai_error("billing_hard_limit_reached", None, "Billing hard limit has been reached"),
            RateLimit,
        ),
        ("OpenAI", 400, build_openai_error("invalid_prompt", None, "Invalid prompt"), Rejected),
        (
            "OpenAI",
            400,
            build_openai_error("unsupported_value", Some("temperature"), "Unsupported value"),
            Unavailable,
        ),
        (
            "OpenAI",
            400,
            build_openai_error("invalid_value", Some("messages[0]"), "Bad file 'API key not valid'"),
            Rejected,
        ),
        (
            "Azure",
            400,
            build_openai_error("content_filter", Some("prompt"), "The response was filtered"),
            Rejected,
        ),
        (
            "Azure",
            404,
            json!({ "error": { "code": "DeploymentNotFound", "message": "No deployment" } }),
            Unavailable,
        ),
        (
            "Anthropic",
            400,
            build_anthropic_error(invalid, "Your credit balance is too low to access the API."),
            RateLimit,
        ),
        (
            "Anthropic",
            400,
            build_anthropic_error(invalid, "You have reached your specified API usage limits."),
            RateLimit,
        ),
        ("Anthropic", 400, build_anthropic_error(invalid, "This organization has been disabled."), Auth),
        ("Anthropic", 400, build_anthropic_error(invalid, "Could not process image"), Rejected),
        ("Anthropic", 402, build_anthropic_error("billing_error", "Payment failed"), RateLimit),
        ("Anthropic", 403, build_anthropic_error("permission_error", "No permission"), Auth),
        ("Anthropic", 529, build_anthropic_error("overloaded_error", "Overloaded"), Unavailable),
        (
            "Gemini",
            400,
            build_gemini_error(400, "INVALID_ARGUMENT", "API key not valid. Please pass a valid API key."),
            Auth,
        ),
        (
            "Gemini",
            400,
            build_gemini_error(400, "FAILED_PRECONDITION", "User location is not supported"),
            Auth,
        ),
        (
            "Gemini",
            400,
            build_gemini_error(400, "INVALID_ARGUMENT", "Unable to process input image"),
            Rejected,
        ),
        (
            "Gemini",
            429,
            build_gemini_error(429, "RESOURCE_EXHAUSTED", "Quota exceeded for input token count"),
            RateLimit,
        ),
        (
            "xAI",
            400,
            json!({ "code": "Client specified an invalid argument", "error": "Incorrect API key provided: xa***" }),
            Auth,
        ),
        (
            "xAI",
            400,
            json!({ "code": "Client specified an invalid argument", "error": "Model not found: m" }),
            Unavailable,
        ),
        (
            "xAI",
            403,
            json!({ "code": "No permission", "error": "Content violates usage guidelines." }),
            Rejected,
        ),
        (
            "Mistral",
            400,
            json!({ "object": "error", "message": "Invalid model: m", "type": "invalid_model" }),
            Unavailable,
        ),
        ("Mistral", 401, json!({ "detail": "Unauthorized" }), Auth),
        ("DeepSeek", 402, build_openai_error(invalid, None, "Insufficient Balance"), RateLimit),
        ("DeepSeek", 400, build_openai_error(invalid, None, "Model Not Exist"), Unavailable),
        ("DeepSeek", 400, build_openai_error(invalid, None, "Content Exists Risk"), Rejected),
        ("OpenRouter", 403, build_openrouter_error(403, "Forbidden", flagged), Rejected),
        (
            "OpenRouter",
            403,
            build_openrouter_error(403, "Blocked", json!({ "error_type": "content_policy_violation" })),
            Rejected,
        ),
        ("OpenRouter", 403, build_openrouter_error(403, "Key limit exceeded", Value::Null), Auth),
        (
            "OpenRouter",
            404,
            build_openrouter_error(404, "No endpoints found that support image input", Value::Null),
            Rejected,
        ),
        (
            "Ollama",
            404,
            json!({ "error": { "message": "model 'm' not found", "type": "api_error" } }),
            Unavailable,
        ),
        ("Ollama", 500, json!({ "error": "this model is missing data required for image input" }), Rejected),
        (
            "vLLM",
            400,
            json!({ "error": { "message": "At most 0 image(s)", "type": "BadRequestError", "code": 400 } }),
            Rejected,
        ),
        ("a gateway", 401, json!({ "error": "This key was flagged as leaked" }), Auth),
        ("vLLM", 401, json!({ "error": "Unauthorized" }), Auth),
    ];
    assert_rows(rows.map(|(provider, status, body, expected_kind)| {
        let error = get_error(Reply::status(status).chunk(&body));
        (format!("{provider} {body}"), (error.kind, error.message.contains('{')), (expected_kind, false))
    }));
}

#[test]
fn gemini_retry_delay_is_the_cooldown() {
    let mut body = build_gemini_error(429, "RESOURCE_EXHAUSTED", "Quota exceeded");
    body[0]["error"]["details"] =
        json!([{ "@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "41s" }]);
    assert_eq!(get_error(Reply::status(429).chunk(body)).retry_after, Some(Duration::from_secs(41)));
}

#[test]
fn stream_error_shapes() {
    let in_choice = json!({ "choices": [{ "delta": {}, "error": { "code": 429, "message": "Slow down" } }] });
    let rows = [
        ("OpenAI", json!({ "error": { "type": "server_error", "message": "Retry" } }), Unavailable),
        ("Azure", json!({ "error": { "code": "429", "message": "Slow down" } }), RateLimit),
        ("Azure", json!({ "error": { "code": "content_filter", "message": "Filtered" } }), Rejected),
        ("Anthropic", build_anthropic_error("overloaded_error", "Overloaded"), Unavailable),
        ("Anthropic", build_anthropic_error("billing_error", "Payment failed"), RateLimit),
        ("Gemini", build_gemini_error(503, "UNAVAILABLE", "The model is overloaded"), Unavailable),
        ("OpenRouter", in_choice, RateLimit),
        ("OpenRouter", build_openrouter_error(403, "Flagged", json!({ "reasons": ["violence"] })), Rejected),
        ("Ollama", json!({ "error": "model runner has unexpectedly stopped" }), Unavailable),
        ("vLLM", json!({ "object": "error", "message": "Bad request", "code": 400 }), Rejected),
    ];
    assert_rows(rows.map(|(provider, event, expected_kind)| {
        let error = run_stream("openai", &[build_text_delta("Half"), event.clone()]).error;
        (format!("{provider} {event}"), error.map(|error| error.kind), Some(expected_kind))
    }));
}

#[test]
fn context_overflow_drops_the_oldest_turns() {
    let upstream = build_anthropic_error("invalid_request_error", "prompt is too long: 9 tokens > 8 maximum");
    let rows = [
        ("OpenAI", 400, build_openai_error("context_length_exceeded", Some("messages"), "Too many tokens")),
        (
            "OpenAI",
            429,
            build_openai_error("rate_limit_exceeded", None, "Request too large for m on tokens per min"),
        ),
        ("Anthropic", 400, upstream.clone()),
        ("Anthropic", 413, build_anthropic_error("request_too_large", "Request exceeds the maximum size")),
        (
            "Gemini",
            400,
            build_gemini_error(400, "INVALID_ARGUMENT", "The input token count (9) exceeds the maximum"),
        ),
        (
            "xAI",
            400,
            json!({ "error": "This model's maximum prompt length is 8 but the request contains 9" }),
        ),
        (
            "Mistral",
            400,
            json!({ "object": "error", "message": "too large for model with 8 maximum context length" }),
        ),
        (
            "DeepSeek and vLLM",
            400,
            json!({ "error": { "message": "This model's maximum context length is 8 tokens" } }),
        ),
        (
            "OpenRouter",
            400,
            build_openrouter_error(400, "Provider returned error", json!({ "raw": upstream.to_string() })),
        ),
        (
            "Ollama",
            400,
            json!({ "error": { "message": "prompt too long; exceeded max context length by 1 tokens" } }),
        ),
        (
            "llama.cpp",
            500,
            json!({ "error": { "message": "the request exceeds the available context size" } }),
        ),
        (
            "a stream's first event",
            200,
            build_openai_error("context_length_exceeded", None, "Too many tokens"),
        ),
    ];
    assert_rows(rows.map(|(provider, status, body)| {
        let error_reply =
            if status == 200 { Reply::events([body]) } else { Reply::status(status).chunk(body) };
        let mut host = start_host(json!({ "systemPrompt": "S" }), error_reply);
        let outcome =
            host.reply(build_complete_reply()).earlier_turn("Old", "A").earlier_turn("New", "B").run("Hi");
        let body: Value = serde_json::from_slice(&host.requests().last().unwrap().body).unwrap();
        let sent: Value =
            body["messages"].as_array().unwrap().iter().map(|message| message["content"].clone()).collect();
        let actual = (outcome.error, sent, outcome.metadata, outcome.conclusion.len());
        (
            provider.into(),
            actual,
            (None, json!(["S", "New", "B", "Hi"]), Some(json!({ "historyTruncated": true })), 1),
        )
    }));
}

#[test]
fn message_that_alone_exceeds_the_context_window_is_rejected() {
    let error_reply =
        || Reply::status(400).chunk(build_openai_error("context_length_exceeded", None, "Too many tokens"));
    let mut host = start_host(json!({}), error_reply());
    let error = host.reply(error_reply()).earlier_turn("Old", "A").run("Long").error.unwrap();
    assert_eq!((error.kind, host.requests().len()), (Rejected, 2));
}
