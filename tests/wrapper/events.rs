use a2a_host_test_support::{
    MockResponse, MockServer, Value, build_script_message, build_text_message, get_state, host, json,
};

use super::list_traces;
use crate::start_scripted_host;

fn build_tracing_message() -> Value {
    build_script_message(json!([
        {"trace": {"kind": "thinking", "content": "Hm. "}},
        {"trace": {"kind": "tool_start", "toolCallId": "1", "toolName": "Bash", "arguments": "curl ?token=abc"}},
        {"trace": {"kind": "file_change", "changes": [{"path": "a", "kind": "add"}]}},
        {"trace": {"kind": "todo_list", "items": []}},
        {"usage": {"model": "m", "input": 3, "output": 4}},
        {"text": "Done."},
    ]))
}

fn join_trace_kinds(task: &Value) -> String {
    let get_label =
        |data: &Value| data["kind"].as_str().or(data["state"].as_str()).unwrap_or("usage").to_owned();
    list_traces(task, "trace.").iter().map(get_label).collect::<Vec<_>>().join(" ")
}

#[tokio::test]
async fn feature_flags_filter_traces() {
    let all = "thinking tool_start file_change todo_list";
    let table = json!([
        [{}, all],
        [{"features": {"emitThinkingEvents": false, "emitTodoEvents": false}}, "tool_start file_change"],
        [{"features": {"emitToolEvents": false, "emitTodoEvents": false}}, "thinking file_change"],
        [{"features": {"emitFileChangeEvents": false, "trackUsage": true}}, "thinking tool_start todo_list usage"],
        [{"events": {"lifecycle": true}}, format!("started {all} finished")],
        [{"events": {"lifecycle": true, "enabled": false}}, ""],
    ]);
    for case in table.as_array().unwrap() {
        let task = start_scripted_host(case[0].clone()).await.client().send(build_tracing_message()).await;
        assert_eq!(join_trace_kinds(&task), case[1], "{}", case[0]);
        let usage = &task["metadata"]["x-usage"];
        assert_eq!(usage["outputTokens"], 4);
        assert_eq!(usage["calls"][0]["inputTokens"] == 3, join_trace_kinds(&task).ends_with("usage"));
    }
}

#[tokio::test]
async fn tool_end_has_duration() {
    let start = json!({"kind": "tool_start", "toolCallId": "1", "toolName": "Bash", "arguments": {}});
    let build_tool_end = |id| json!({"kind": "tool_end", "toolCallId": id, "toolName": "Bash", "result": "", "isError": false});
    let script = json!([{"trace": start}, {"sleepMs": 20}, {"trace": build_tool_end("1")}, {"trace": build_tool_end("unseen")}]);
    let task = start_scripted_host(json!({})).await.client().send(build_script_message(script)).await;
    let [_, timed, unseen] = &list_traces(&task, "trace.mcp")[..] else { panic!("{task}") };
    assert!(timed["durationMs"].as_u64() >= Some(20) && unseen["durationMs"].is_null(), "{task}");
}

#[tokio::test]
async fn echo_has_no_trace() {
    let host = host!().start().await;
    assert_eq!(join_trace_kinds(&host.client().send(build_text_message("Hello")).await), "");
}

#[tokio::test]
async fn error_event_hides_internal_message() {
    let host = start_scripted_host(json!({"events": {"lifecycle": true}})).await;
    let task = host
        .client()
        .send(build_script_message(json!([{"fail": {"kind": "internal", "message": "private"}}])))
        .await;
    let ended = list_traces(&task, "trace.lifecycle").pop().unwrap();
    assert_eq!(
        (&ended["state"], &ended["message"]),
        (&json!("error"), &task["status"]["message"]["parts"][0]["text"])
    );
}

#[tokio::test]
async fn events_are_retried_in_order() {
    let responses = [500, 429, 200, 400, 200].map(MockResponse::from_status);
    let receiver = MockServer::start_with(responses).await;
    let events = json!({"transport": "http", "httpUrl": format!("{}/in", receiver.url()), "lifecycle": true, "httpHeaders": {"X-Source": "test"}});
    let host = start_scripted_host(
        json!({"events": events, "push": {"retryMs": 1}, "agentCard": {"name": "My Agent"}}),
    )
    .await;
    let metadata = json!({"traceId": "t-1", "parent_agent_id": "boss"});
    let task = host
        .client()
        .call("SendMessage", json!({"message": build_tracing_message(), "metadata": metadata}))
        .await["task"]
        .take();
    assert_eq!((get_state(&task), join_trace_kinds(&task).as_str()), ("COMPLETED", ""));
    host.client()
        .send(build_script_message(json!([{"fail": {"kind": "rate-limit", "message": "Slow down."}}])))
        .await;

    let posts = receiver.wait_for_requests(11).await;
    assert!(posts.iter().all(|post| post.path == "/in" && post.header("x-source") == "test"));
    let posts: Vec<_> = posts.iter().map(|post| post.json()).collect();
    assert_eq!(posts[0], posts[2], "a retry is the same event");
    let types: Vec<_> = posts[2..].iter().map(|post| post["eventType"].as_str().unwrap()).collect();
    let expected = "agent_started thinking tool_call_start decision decision agent_finished agent_started rate_limit agent_error";
    assert_eq!(types.join(" "), expected);
    let call = &posts[4];
    assert_eq!(
        json!([call["agentId"], call["traceId"], call["parentAgentId"], call["taskId"]]),
        json!(["my-agent", "t-1", "boss", task["id"]])
    );
    assert_eq!(call["data"]["arguments"], "curl ?token=<redacted>");
    assert_eq!(posts[7]["data"]["usage"]["inputTokens"], 3);
}

#[tokio::test]
async fn unresponsive_receiver_does_not_block_task() {
    let unresponsive = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", unresponsive.local_addr().unwrap());
    let events = json!({"transport": "both", "httpUrl": url, "httpTimeout": 20});
    let host = start_scripted_host(json!({"events": events, "push": {"attempts": 1}})).await;
    assert_eq!(
        join_trace_kinds(&host.client().send(build_tracing_message()).await),
        "thinking tool_start file_change todo_list"
    );
    host.wait_for_log_count("giving up on an event", 4).await;
}
