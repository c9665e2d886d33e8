use a2a_host_test_support::{
    Client, Host, Value, build_message, get_answer, get_state, host, json, patch_bytes, read_plugin,
};

use super::{OmniRouteClient, assert_rpc_error, build_scripted_config, read_frames};

async fn start_host(config: Value) -> Host {
    host!(build_scripted_config(config)).plugin("scripted").plugin("skilled").start().await
}

fn build_wait_message(data: Value) -> Value {
    build_message(
        json!({"parts": [{"text": "Please"}, {"data": data}], "metadata": {"skill": "wait"}, "contextId": "c"}),
    )
}

#[tokio::test]
async fn skill_validates_input_and_gets_fresh_instance() {
    let host = start_host(json!({})).await;
    let client = host.client();
    let card = client.get_card().await;
    let extensions = card["capabilities"]["extensions"].as_array().unwrap();
    let inputs = extensions.iter().find(|entry| entry["uri"] == "urn:x-a2a:skill-input:v1").unwrap();
    assert_eq!(inputs["params"]["schemas"]["wait"]["required"], json!(["ms"]));

    for _ in 0..2 {
        assert_eq!(get_answer(&client.send(build_wait_message(json!({"ms": 0}))).await), "turn 1");
    }
    for (data, output) in [
        (json!({"ms": "soon"}), "message.parts[1].data.ms: the value is not of type \"integer\""),
        (json!({}), "message.parts[1].data.ms: is required"),
    ] {
        assert_rpc_error(
            &client.send_rpc("SendMessage", json!({"message": build_wait_message(data)})).await,
            200,
            -32602,
            output,
        );
    }
    let params = json!({"message": build_wait_message(json!({})), "metadata": {"skill": "wiat"}});
    let error = client.expect_error("SendMessage", params).await;
    let output = error["message"].as_str().unwrap();
    assert!(error["code"] == -32602 && output.contains("script, ") && output.contains("wait"), "{error}");
    assert_eq!(client.call("ListTasks", json!({})).await["totalSize"], 2);
}

#[tokio::test]
async fn skill_data_follows_text_as_artifact() {
    let host = start_host(json!({})).await;
    let omniroute = OmniRouteClient::new(host.client());
    let params = json!({"skill": "wait", "message": {"parts": [{"data": {"ms": 1}}]}});
    let text = json!({"type": "text", "content": "turn 1"});
    let data = json!({"type": "json", "content": r#"{"waited":1}"#, "name": "response"});
    let sent = omniroute.call("message/send", params.clone()).await;
    assert_eq!((&sent["artifacts"], &sent["metadata"]), (&json!([text, data]), &json!({"turns": 1})));
    let streamed = read_frames(&mut omniroute.stream(params).await).await;
    let output = json!([streamed[1]["chunk"], streamed[2]["artifact"], streamed[3]["metadata"]]);
    assert_eq!(output, json!([text, data, sent["metadata"]]));
}

#[tokio::test]
async fn invalid_skill_schema_is_rejected() {
    let wasm =
        patch_bytes(read_plugin("skilled"), r#""ms":{"type":"integer"}"#, r#""ms":{"type":"integre"}"#);
    let builder = host!();
    builder.write("data/plugins/skilled.wasm", wasm);
    let host = builder.start().await;
    host.wait_for_log("the input schema of its skill `wait` is not valid").await;
    assert!(!host.client().get_card().await["skills"].to_string().contains(r#""wait""#));
}

async fn assert_times_out(client: &Client, data: Value, expected_text: &str) {
    let task = client.send(build_wait_message(data)).await;
    assert!(get_state(&task) == "FAILED" && task["status"].to_string().contains(expected_text), "{task}");
}

#[tokio::test]
async fn skill_timeout_excludes_delegated_turn() {
    let backends = json!({"backends": ["scripted", "hasty"]});
    let host = start_host(json!({
        "timeouts": {"skill": 2000},
        "backends": {"scripted": {}, "hasty": {"plugin": "scripted", "limits": {"wallMs": 50}}},
        "skills": {"skilled": {"config": backends, "grants": backends}},
    }))
    .await;
    let build_delegation =
        |backend, sleep_ms| json!({"ms": 0, "via": backend, "steps": [{"sleepMs": sleep_ms}]});
    let client = host.client();
    let outlast_timeout = async {
        let mut sent = build_wait_message(build_delegation("scripted", 2500));
        sent["contextId"] = "another".into();
        assert_eq!(get_state(&client.send(sent).await), "COMPLETED");
    };
    tokio::join!(
        outlast_timeout,
        assert_times_out(&client, json!({"ms": 600_000}), "The task timed out after 2 s.")
    );
    assert_times_out(&client, build_delegation("hasty", 600_000), "timed out after 0.05 s.").await;
}
