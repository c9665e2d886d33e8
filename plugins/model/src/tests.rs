mod providers;
mod requests;

use std::time::Duration;

use a2a_host_sdk::testing::{Host, Reply, Task};
use a2a_host_sdk::{Content, Error, ErrorKind, Overrides, Part, Trace, TurnInfo, Usage};
use serde_json::{Value, json};

use crate::plugin::Model;

const LOCAL_URL: &str = "http://127.0.0.1:8089";

fn start_host(mut settings: Value, reply: Reply) -> Host<Model> {
    settings["model"] = "m".into();
    let mut host = Host::start(settings).unwrap();
    host.reply(reply);
    host
}

fn build_delta(delta: Value) -> Value {
    json!({ "choices": [{ "delta": delta }] })
}

fn build_stop(reason: &str) -> Value {
    json!({ "choices": [{ "delta": {}, "finish_reason": reason }] })
}

fn build_complete_reply() -> Reply {
    Reply::events([build_delta(json!({ "content": "Hello" })), build_stop("stop")])
}

fn get_body(host: &Host<Model>) -> Value {
    serde_json::from_slice(&host.requests()[0].body).unwrap()
}

fn get_header<'a>(host: &'a Host<Model>, name: &str) -> Option<&'a str> {
    host.requests()[0].headers.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
}

fn get_error(reply: Reply) -> Error {
    start_host(json!({}), reply).run("Hi").error.unwrap()
}

fn build_url_part(url: &str) -> Part {
    Part::new(Content::Url(url.into()))
}

#[test]
fn openai_streams_text_reasoning_and_disjoint_usage() {
    let counts = json!({
        "prompt_tokens": 100, "prompt_tokens_details": { "cached_tokens": 30 },
        "completion_tokens": 20, "completion_tokens_details": { "reasoning_tokens": 5 },
    });
    let reply = Reply::events([
        build_delta(json!({ "reasoning_content": "Hm", "content": null })),
        build_delta(json!({ "reasoning": "m." })),
        build_delta(json!({ "content": "Hel" })),
        build_delta(json!({ "content": "lo" })),
        build_stop("stop"),
        json!({ "model": "m-1", "choices": [], "usage": counts }),
    ]);
    let mut host = start_host(
        json!({ "systemPrompt": "Be brief.", "maxTokens": 9, "extraBody": { "top_p": 1 } }),
        reply,
    );
    let outcome = host.earlier_turn("Before", "Answered").run("Hi");
    assert_eq!((outcome.error, outcome.deltas), (None, vec!["Hel".into(), "lo".into()]));
    assert_eq!(outcome.traces, [Trace::Thinking { content: "Hmm.".into() }]);
    assert_eq!(
        outcome.usage,
        [Usage { input: 70, cache_read: 30, output: 15, reasoning: 5, ..Usage::of("m-1") }]
    );
    assert_eq!(host.requests()[0].url, "https://api.openai.com/v1/chat/completions");
    assert_eq!(get_header(&host, "authorization"), Some("Bearer placeholder-apiKey"));
    let messages = [("system", "Be brief."), ("user", "Before"), ("assistant", "Answered"), ("user", "Hi")];
    let expected = json!({
        "model": "m", "stream": true, "stream_options": { "include_usage": true }, "top_p": 1,
        "max_completion_tokens": 9,
        "messages": messages.map(|(role, content)| json!({ "role": role, "content": content })),
    });
    assert_eq!(get_body(&host), expected);
}

#[test]
fn anthropic_streams_text_reasoning_and_usage() {
    let counts = json!({ "input_tokens": 7, "cache_read_input_tokens": 3, "cache_creation_input_tokens": 2 });
    let reply = Reply::events([
        json!({ "type": "message_start", "message": { "model": "m-1", "usage": counts } }),
        json!({ "type": "content_block_delta", "delta": { "type": "thinking_delta", "thinking": "Hm." } }),
        json!({ "type": "ping" }),
        json!({ "type": "content_block_delta", "delta": { "type": "text_delta", "text": "Hello" } }),
        json!({ "type": "message_delta", "delta": { "stop_reason": "end_turn" }, "usage": { "output_tokens": 4 } }),
        json!({ "type": "message_stop" }),
    ]);
    let settings = json!({ "api": "anthropic", "baseUrl": format!("{LOCAL_URL}/v1/"), "apiKey": "k", "systemPrompt": "S" });
    let mut host = start_host(settings, reply.hang());
    let outcome = host.run(vec![Part::text("Hi"), Part::file("a.pdf", "application/pdf", "%PDF-")]);
    assert_eq!((outcome.error, outcome.text.as_str(), outcome.traces.len()), (None, "Hello", 1));
    assert_eq!(
        outcome.usage,
        [Usage { input: 7, cache_read: 3, cache_write: 2, output: 4, ..Usage::of("m-1") }]
    );
    assert_eq!(host.requests()[0].url, format!("{LOCAL_URL}/v1/messages"));
    assert_eq!(get_header(&host, "x-api-key"), Some("placeholder-apiKey"));
    let body = get_body(&host);
    assert_eq!((&body["system"], &body["max_tokens"]), (&json!("S"), &json!(8192)));
    let source = json!({ "type": "base64", "media_type": "application/pdf", "data": "JVBERi0=" });
    assert_eq!(body["messages"][0]["content"][1], json!({ "type": "document", "source": source }));
}

#[test]
fn images_and_data_reach_the_model() {
    let mut host = start_host(json!({}), build_complete_reply());
    let data = Part::data(&json!({ "a": 1 })).unwrap();
    host.run(vec![data, Part::file("a.png", "image/png", [1]), build_url_part("https://example.com/b.png")]);
    let expected = json!([
        { "type": "text", "text": "{\"a\":1}" },
        { "type": "image_url", "image_url": { "url": "data:image/png;base64,AQ==" } },
        { "type": "image_url", "image_url": { "url": "https://example.com/b.png" } },
    ]);
    assert_eq!(get_body(&host)["messages"][0]["content"], expected);
}

#[test]
fn rejected_part_sends_no_request_and_is_omitted_from_history() {
    let mut host = start_host(json!({ "baseUrl": LOCAL_URL }), build_complete_reply());
    for part in
        [Part::file("a.wav", "audio/wav", [0]), build_url_part("https://example.com/b.png"), Part::text(" ")]
    {
        assert_eq!(host.run(vec![part]).error.unwrap().kind, ErrorKind::Rejected);
    }
    assert_eq!(host.run("Hi").error, None);
    let content = "[the file \"a.wav\" (audio/wav) is not shown]\n\n[a file is not shown]\n\nHi";
    assert_eq!(get_body(&host)["messages"], json!([{ "role": "user", "content": content }]));
}

#[test]
fn local_server_needs_no_key_and_receives_overrides() {
    let mut host = start_host(
        json!({ "baseUrl": LOCAL_URL, "maxTokens": 50, "historyTurns": 1 }),
        build_complete_reply(),
    );
    let overrides =
        Overrides { model: Some("other".into()), max_output_tokens: Some(10), max_cost_usd: None };
    host.earlier_turn("Old", "A").earlier_turn("New", "B");
    host.run(Task::from("Hi").info(TurnInfo { overrides, ..TurnInfo::default() }));
    assert_eq!(host.requests()[0].url, format!("{LOCAL_URL}/v1/chat/completions"));
    assert_eq!((get_header(&host, "authorization"), &host.needs().secrets[0].variable), (None, &None));
    let body = get_body(&host);
    assert_eq!((&body["model"], &body["max_tokens"]), (&json!("other"), &json!(10)));
    assert_eq!(body["messages"][0]["content"], "New");
}

#[test]
fn error_status_sets_kind_message_and_retry_delay() {
    let kinds = [ErrorKind::Rejected, ErrorKind::Auth, ErrorKind::RateLimit, ErrorKind::Unavailable];
    for (status, kind) in [400, 401, 429, 503].into_iter().zip(kinds) {
        let error = get_error(
            Reply::status(status).header("Retry-After", "7").chunk(json!({ "error": { "message": "why" } })),
        );
        assert_eq!((error.kind, error.retry_after), (kind, Some(Duration::from_secs(7))));
        assert_eq!(error.message, format!("the provider answered HTTP {status}: why"));
    }
    let error_with_date =
        get_error(Reply::status(429).header("retry-after", "Fri, 31 Dec 2100 23:59:59 GMT").cut());
    assert!(error_with_date.retry_after.unwrap() > Duration::from_secs(3600));
}

#[test]
fn error_in_200_response_fails_the_turn() {
    let start = || build_delta(json!({ "content": "Hel" }));
    let rate_limit_event =
        json!({ "type": "error", "error": { "type": "rate_limit_error", "message": "slow down" } });
    let unstreamed =
        Reply::status(200).header("content-type", "application/json").chunk(json!({ "error": "busy" }));
    for (reply, kind, expected_text) in [
        (Reply::events([start(), rate_limit_event]), ErrorKind::RateLimit, "slow down"),
        (Reply::events([start()]), ErrorKind::Unavailable, "ended before"),
        (Reply::events([start()]).cut(), ErrorKind::Unavailable, "cut short"),
        (Reply::events([start(), build_stop("content_filter")]), ErrorKind::Rejected, "declined"),
        (Reply::events(["<html>"]), ErrorKind::Unavailable, "unexpected JSON"),
        (unstreamed, ErrorKind::Unavailable, "busy"),
    ] {
        let error = get_error(reply);
        assert!(error.kind == kind && error.message.contains(expected_text), "{error:?}");
    }
}

#[test]
fn answer_at_token_limit_is_marked_truncated() {
    let outcome = start_host(
        json!({}),
        Reply::events([build_delta(json!({ "content": "Hel" })), build_stop("length")]),
    )
    .run("Hi");
    assert_eq!((outcome.error, outcome.metadata), (None, Some(json!({ "truncated": true }))));
}

#[test]
fn cancel_interrupts_stalled_stream() {
    let mut host = start_host(json!({}), Reply::events([build_delta(json!({ "content": "Hel" }))]).hang());
    let outcome = host.run(Task::from("Hi").cancel_after(Duration::from_secs(5)));
    assert_eq!((outcome.text.as_str(), outcome.error.unwrap().kind), ("Hel", ErrorKind::Stopped));
}

#[test]
fn schema_marks_key_as_secret_and_rejects_unknown_fields() {
    let schema = Host::<Model>::manifest().settings.unwrap();
    assert_eq!(schema["properties"]["apiKey"]["writeOnly"], true);
    assert_eq!((&schema["additionalProperties"], &schema["required"]), (&json!(false), &json!(["model"])));
}
