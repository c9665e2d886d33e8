use a2a_host_test_support::{Value, build_text_message, get_answer, get_state, host, json, wait_until};

use super::{
    OmniRouteClient, assert_rpc_error, build_rpc_request, build_script_params, build_scripted_config,
    read_frame, read_frames, start_host,
};

const KEY: &str = "key-of-omniroute-clients";

fn build_chunk(text: &str) -> Value {
    json!({"type": "text", "content": text})
}

#[tokio::test]
async fn earlier_messages_are_masked_and_persisted() {
    let builder = host!(build_scripted_config(json!({}))).plugin("scripted").env("OMNIROUTE_API_KEY", KEY);
    let mut host = builder.start().await;
    let mut params = build_script_params(json!([{"history": "all"}]));
    let earlier = [("system", "Be brief"), ("user", KEY), ("assistant", "Noted")];
    let entries = earlier.map(|(role, content)| json!({"role": role, "content": content}));
    params["messages"].as_array_mut().unwrap().splice(..0, entries);
    params["metadata"] = json!({"role": "review"});
    let sent = OmniRouteClient::new(host.client_with_key(KEY)).call("message/send", params.clone()).await;
    let output = sent["artifacts"][0]["content"].as_str().unwrap();
    assert!(
        output.starts_with("system: Be brief\nuser: ") && output.ends_with("\nagent: Noted\n"),
        "{output}"
    );
    assert!(!output.contains(KEY));

    host.restart().await;
    // This key is accepted without the `Bearer` prefix.
    let bare_key_client = OmniRouteClient::new(host.anonymous_client().header("authorization", KEY));
    let task = bare_key_client.call("tasks/get", json!({"taskId": sent["task"]["id"]})).await["task"].take();
    assert!(!task.to_string().contains(KEY));
    params["messages"][1]["content"] = task["input"]["messages"][1]["content"].clone();
    assert_eq!((&task["input"], &task["metadata"]), (&params, &params["metadata"]));
    assert_eq!((&task["artifacts"], &task["caller"]), (&sent["artifacts"], &json!("omniroute")));
    let states: Vec<_> = task["events"].as_array().unwrap().iter().map(|event| &event["state"]).collect();
    assert_eq!(states, ["submitted", "working", "completed"]);
    let times = ["createdAt", "updatedAt", "expiresAt"].map(|key| task[key].as_str().unwrap());
    assert!(times.is_sorted(), "{times:?}");
}

#[tokio::test]
async fn stream_sends_id_progress_chunks_and_status() {
    let host = start_host(json!({})).await;
    let omniroute = OmniRouteClient::new(host.client());
    let patch = json!({"name": "patch", "text": "diff", "last": true});
    let steps =
        json!([{"progress": "Reading"}, {"text": "Hello"}, {"artifact": patch}, {"sleepMs": 600_000}]);
    let mut events = omniroute.stream(build_script_params(steps)).await;
    assert_eq!(events.headers["cache-control"], "no-cache, no-transform");
    let task = read_frame(&mut events).await.unwrap()["task"].take();
    assert_eq!(task["state"], "working");
    let artifact = json!({"type": "text", "content": "diff", "name": "patch"});
    for (key, value) in
        [("progress", json!("Reading")), ("chunk", build_chunk("Hello")), ("artifact", artifact)]
    {
        assert_eq!(read_frame(&mut events).await.unwrap(), json!({"task": task, key: value}));
    }
    let ended = json!({"id": task["id"], "state": "cancelled"});
    assert_eq!(omniroute.call("tasks/cancel", json!({"taskId": task["id"]})).await, json!({"task": ended}));
    assert_eq!(read_frames(&mut events).await, [json!({"task": ended, "metadata": {"error": "Cancelled"}})]);

    let rejecting_script = json!([{"fail": {"kind": "rejected", "message": "No"}}]);
    let last =
        read_frames(&mut omniroute.stream(build_script_params(rejecting_script)).await).await.pop().unwrap();
    assert_eq!(last["task"]["state"], "failed");
    assert_eq!(last["metadata"], json!({"code": "rejected", "error": "No"}));
}

#[tokio::test]
async fn direct_reply_becomes_task() {
    let host = start_host(json!({})).await;
    let (omniroute, params) =
        (OmniRouteClient::new(host.client()), build_script_params(json!([{"reply": "Hi"}])));
    let sent = omniroute.call("message/send", params.clone()).await;
    let task = json!({"id": sent["task"]["id"].as_str().unwrap(), "state": "completed"});
    assert_eq!(sent, json!({"task": task, "artifacts": [build_chunk("Hi")], "metadata": {}}));
    let streamed = read_frames(&mut omniroute.stream(params).await).await;
    assert_eq!((&streamed[1]["chunk"], &streamed[2]["task"]["state"]), (&build_chunk("Hi"), &task["state"]));
}

#[tokio::test]
async fn interactions_are_declined() {
    let host = start_host(json!({})).await;
    for interaction in [
        json!({"kind": "permission", "tool": "Bash", "input": {"command": "ls"}}),
        json!({"kind": "question", "prompts": [{"text": "Which?"}]}),
        json!({"kind": "auth", "text": "Sign in"}),
    ] {
        let sent = OmniRouteClient::new(host.client())
            .call("message/send", build_script_params(json!([{"ask": interaction}])))
            .await;
        let output = sent["artifacts"][0]["content"].as_str().unwrap();
        assert!(output.starts_with("refused:") && output.contains("cannot answer"), "{output}");
    }
}

#[tokio::test]
async fn errors_match_omniroute() {
    let host = start_host(json!({})).await;
    let omniroute = OmniRouteClient::new(host.client());
    let ended = omniroute.call("message/send", build_script_params(json!([]))).await["task"]["id"].take();
    let unknown = json!({"skill": "scrip", "messages": [{"content": "x"}]});
    let failing = build_script_params(json!([{"fail": {"kind": "unavailable", "message": "Down"}}]));
    for (method, params, status, code, expected_prefix) in [
        ("tasks/send", json!({}), 404, -32601, "Method not found"),
        (
            "message/send",
            unknown.clone(),
            404,
            -32601,
            "Unknown skill \"scrip\". This agent's skills: script",
        ),
        ("message/stream", unknown, 404, -32601, "Unknown skill"),
        ("tasks/get", json!({"taskId": "none"}), 404, -32601, "Task not found"),
        ("message/send", json!({"skill": "script"}), 200, -32602, "Invalid params"),
        ("tasks/get", json!({"taskId": ""}), 200, -32602, "Invalid params"),
        ("message/send", failing.clone(), 500, -32603, "Skill execution failed: Down"),
        ("tasks/cancel", json!({"taskId": "none"}), 500, -32603, "Task not found"),
        ("tasks/cancel", json!({"taskId": ended}), 500, -32603, "The task has ended"),
    ] {
        assert_rpc_error(&omniroute.send_rpc(method, params).await, status, code, expected_prefix);
    }
    assert_rpc_error(&omniroute.0.request("POST", "/a2a", "{").await, 200, -32700, "Parse error");
    for body in [json!([]), json!({"jsonrpc": "1.0", "id": 1, "method": "message/send"})] {
        assert_rpc_error(&omniroute.0.post("/a2a", &body).await, 400, -32600, "Invalid request");
    }
    for unauthenticated in [host.anonymous_client(), host.client_with_key("wrong")] {
        assert_rpc_error(
            &OmniRouteClient::new(unauthenticated).send_rpc("list-capabilities", json!({})).await,
            400,
            -32600,
            "Unauthorized",
        );
    }
    let other = OmniRouteClient::new(host.create_caller("other").await);
    assert_rpc_error(
        &other.send_rpc("tasks/get", json!({"taskId": ended})).await,
        404,
        -32601,
        "Task not found",
    );

    let id = omniroute.send_rpc("message/send", failing).await.json()["error"]["data"]["task"]["id"].take();
    let failed = omniroute.call("tasks/get", json!({"taskId": id})).await;
    assert_eq!(failed["task"]["artifacts"], json!([{"type": "error", "content": "Down"}]));
}

#[tokio::test]
async fn standard_clients_get_standard_responses() {
    let host = start_host(json!({})).await;
    let omniroute = OmniRouteClient::new(host.client());
    let task =
        omniroute.call("SendMessage", json!({"message": build_text_message("new")})).await["task"].take();
    assert_eq!((get_state(&task), get_answer(&task).as_str()), ("COMPLETED", "new"));
    let message = json!({"messageId": "m", "role": "user", "parts": [{"kind": "text", "text": "old"}]});
    let old = omniroute.call("message/send", json!({"message": message})).await;
    assert_eq!((&old["kind"], get_answer(&old).as_str()), (&json!("task"), "old"));
    assert_eq!(omniroute.call("tasks/get", json!({"id": old["id"]})).await, old);
    assert_rpc_error(
        &omniroute.send_rpc("tasks/get", json!({"id": "none"})).await,
        200,
        -32001,
        "Task not found",
    );
    assert_eq!(
        OmniRouteClient::new(host.anonymous_client())
            .send_rpc("tasks/get", json!({"id": "none"}))
            .await
            .status,
        401
    );

    let mixed = omniroute.call("SendMessage", build_script_params(json!([{"text": "mixed"}]))).await;
    assert_eq!((get_state(&mixed["task"]), get_answer(&mixed["task"]).as_str()), ("COMPLETED", "mixed"));
    let standard_route_response = omniroute
        .0
        .post("/a2a/jsonrpc", &build_rpc_request("message/send", build_script_params(json!([]))))
        .await;
    assert_rpc_error(&standard_route_response, 200, -32602, "message: is required");
}

#[tokio::test]
async fn a2a_enabled_applies_without_restart() {
    let host = start_host(json!({})).await;
    let omniroute = OmniRouteClient::new(host.client());
    for (enabled, status) in [(false, 503), (true, 200)] {
        host.write_config(build_scripted_config(json!({"a2aEnabled": enabled})));
        let send = async || Some(omniroute.send_rpc("message/send", build_script_params(json!([]))).await);
        let response =
            wait_until("the switch", async || send().await.filter(|item| item.status == status)).await;
        assert_eq!(response.json()["error"]["code"] == -32000, !enabled);
        assert_eq!(host.client().send_rpc("ListTasks", json!({})).await.status, status);
        let agent_status = omniroute.0.get("/api/a2a/status").await.json();
        assert_eq!((&agent_status["enabled"], agent_status["agent"].is_object()), (&json!(enabled), enabled));
        assert_eq!(omniroute.0.get("/.well-known/agent.json").await.status, 200);
    }
}

#[tokio::test]
async fn legacy_card_serves_both_client_kinds() {
    let host = start_host(json!({})).await;
    let response = OmniRouteClient::new(host.anonymous_client()).0.get("/.well-known/agent.json").await;
    assert_eq!(response.header("cache-control"), "public, max-age=3600");
    let card = response.json();
    assert_eq!(card["url"], format!("{}/a2a", host.url()));
    assert_eq!(card["authentication"], json!({"schemes": ["api-key"], "apiKeyHeader": "Authorization"}));
    assert_eq!(card["additionalInterfaces"][0], json!({"transport": "JSONRPC", "url": card["url"]}));
    assert_eq!((&card["protocolVersion"], &card["skills"][0]["id"]), (&json!("0.3.0"), &json!("script")));
}
