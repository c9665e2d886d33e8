//! The URL, headers and fields that are sent to each kind of endpoint.

use super::*;

const AZURE_URL: &str = "https://team.openai.azure.com";

fn build_max_tokens_error() -> Reply {
    let message = "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead.";
    let error = json!({ "message": message, "param": "max_tokens", "code": "unsupported_parameter" });
    Reply::status(400).chunk(json!({ "error": error }))
}

/// Returns, for each request, the `fields` that it had.
fn list_sent_fields<'a>(host: &Host<Model>, fields: &[&'a str]) -> Vec<Vec<&'a str>> {
    let bodies =
        host.requests().iter().map(|request| serde_json::from_slice::<Value>(&request.body).unwrap());
    bodies.map(|body| fields.iter().copied().filter(|field| body.get(field).is_some()).collect()).collect()
}

#[test]
fn openai_and_azure_endpoints_get_their_url_key_header_and_limit_field() {
    let deployment_url = format!("{AZURE_URL}/openai/deployments/m/chat/completions?api-version=2024-10-21");
    let v1_url = format!("{AZURE_URL}/openai/v1/chat/completions");
    for (mut settings, expected_url, key_header) in [
        (
            json!({ "baseUrl": "https://eu.api.openai.com/v1" }),
            "https://eu.api.openai.com/v1/chat/completions",
            "authorization",
        ),
        (json!({ "baseUrl": AZURE_URL }), &v1_url, "authorization"),
        (
            json!({ "baseUrl": format!("{AZURE_URL}/openai/v1/"), "apiKeyHeader": "api-key" }),
            &v1_url,
            "api-key",
        ),
        (json!({ "baseUrl": AZURE_URL, "apiVersion": "2024-10-21" }), &deployment_url, "api-key"),
        (json!({ "baseUrl": deployment_url }), &deployment_url, "api-key"),
    ] {
        (settings["apiKey"], settings["maxTokens"]) = ("k".into(), 9.into());
        let mut host = start_host(settings, build_complete_reply());
        assert_eq!(host.run("Hi").error, None);
        assert_eq!(host.requests()[0].url, expected_url);
        assert!(get_header(&host, key_header).unwrap().ends_with("placeholder-apiKey"), "{expected_url}");
        assert_eq!(
            list_sent_fields(&host, &["max_tokens", "max_completion_tokens"]),
            [["max_completion_tokens"]]
        );
    }
}

#[test]
fn rejected_limit_field_is_replaced_for_later_turns_too() {
    let mut host = start_host(json!({ "baseUrl": LOCAL_URL, "maxTokens": 9 }), build_max_tokens_error());
    host.reply(build_complete_reply()).reply(build_complete_reply());
    assert_eq!([host.run("Hi").error, host.run("Again").error], [None, None]);
    assert_eq!(
        list_sent_fields(&host, &["max_tokens", "max_completion_tokens"]),
        [["max_tokens"], ["max_completion_tokens"], ["max_completion_tokens"]]
    );
}

#[test]
fn server_that_rejects_both_limit_fields_fails_the_turn() {
    let error = json!({ "message": "Unrecognized request argument supplied: max_completion_tokens" });
    let mut host = start_host(json!({ "baseUrl": LOCAL_URL, "maxTokens": 9 }), build_max_tokens_error());
    let outcome = host.reply(Reply::status(400).chunk(json!({ "error": error }))).run("Hi");
    assert_eq!((outcome.error.unwrap().kind, host.requests().len()), (ErrorKind::Unavailable, 2));
}

#[test]
fn rejected_stream_options_are_omitted() {
    let detail = json!({ "type": "extra_forbidden", "loc": ["body", "stream_options"], "msg": "Extra inputs are not permitted" });
    let error_reply =
        Reply::status(422).chunk(json!({ "object": "error", "message": { "detail": [detail] } }));
    let mut host = start_host(json!({ "baseUrl": LOCAL_URL }), error_reply);
    assert_eq!(host.reply(build_complete_reply()).run("Hi").error, None);
    assert_eq!(list_sent_fields(&host, &["stream_options"]), [vec!["stream_options"], vec![]]);
}

#[test]
fn configured_headers_are_sent_and_replace_defaults() {
    let headers = json!({ "X-Title": "Agent", "Anthropic-Version": "2030-01-01" });
    let mut host = start_host(json!({ "api": "anthropic", "headers": headers }), build_complete_reply());
    host.run("Hi");
    let actual = ["X-Title", "Anthropic-Version", "anthropic-version"].map(|name| get_header(&host, name));
    assert_eq!(actual, [Some("Agent"), Some("2030-01-01"), None]);
}

#[test]
fn invalid_headers_and_queries_are_rejected() {
    for (mut settings, expected) in [
        (json!({ "headers": { "Host": "other" } }), "\"Host\" is not a header"),
        (json!({ "headers": { "X-A": "1\r\nX-B: 2" } }), "headers.X-A has a control character"),
        (json!({ "apiKeyHeader": "a b" }), "\"a b\" is not a header"),
        (json!({ "baseUrl": format!("{AZURE_URL}?api-version=1&key=2") }), "baseUrl must be"),
    ] {
        settings["model"] = "m".into();
        let error = Host::<Model>::start(settings).err().unwrap();
        assert!(error.message.contains(expected), "{error}");
    }
}
