//! The host's resident memory under large requests, large reads and many paused tasks.

use a2a_host_test_support::{
    Client, Host, Value, build_message, build_permission_step, build_reply, build_script_message,
    build_text_message, get_answer, get_state, get_status_text, host, json, with_context,
};
use futures::future::join_all;
use futures::{StreamExt, stream};
use prost::Message;

use crate::start_scripted_host;

const MB: usize = 1 << 20;

fn read_memory_mb(host: &Host, field: &str) -> usize {
    host.read_memory_kb(field) / 1024
}

/// The peak resident memory during `work`, minus the resident memory before it.
async fn measure_growth_mb(host: &Host, work: impl Future<Output = ()>) -> usize {
    // This resets VmHWM to VmRSS.
    std::fs::write(format!("/proc/{}/clear_refs", host.pid()), "5").unwrap();
    let before = read_memory_mb(host, "VmRSS:");
    work.await;
    read_memory_mb(host, "VmHWM:").saturating_sub(before)
}

/// Restarts the host, so that no memory that it has freed but not yet returned hides later growth.
async fn restart_and_warm_up(host: &mut Host) -> Client {
    host.restart().await;
    assert_eq!(get_answer(&host.client().send(build_text_message("warm")).await), "warm");
    host.client()
}

async fn start_warm_echo_host(config: Value) -> Host {
    let host = host!(config).start().await;
    host.client().send(build_text_message("warm")).await;
    host
}

fn create_grpc_client(client: &Client) -> Client {
    client.http2().header("content-type", "application/grpc")
}

async fn send_grpc(client: &Client, params: Value) {
    let request =
        serde_json::from_value::<a2a_pb::protojson::SendMessageRequest>(params).unwrap().encode_to_vec();
    let body = [&[0], &(request.len() as u32).to_be_bytes()[..], &request].concat();
    let response = client.request("POST", "/lf.a2a.v1.A2AService/SendMessage", body).await;
    assert_eq!(response.header("grpc-status"), "0", "{}", response.header("grpc-message"));
}

#[tokio::test]
async fn opaque_json_is_not_parsed_into_tree() {
    // One megabyte as JSON, and over 80 as a tree.
    let objects = Value::from(vec![json!({"a": 0}); MB / 8]);
    let host = start_warm_echo_host(json!({})).await;
    let client = host.client();
    let with_metadata = json!({"parts": [{"text": "a"}], "metadata": {"items": objects}});
    for (name, params) in [
        ("data", json!({"message": build_message(json!({"parts": [{"data": objects}]}))})),
        ("message.metadata", json!({"message": build_message(with_metadata)})),
        (
            "metadata",
            json!({"message": build_text_message("a"), "metadata": {"items": objects, "urn:x-a2a:trail:v1": []}}),
        ),
    ] {
        let growth_mb = measure_growth_mb(&host, async {
            let response = client.post("/a2a/rest/message:send", &params).await;
            assert!(response.text().contains("TASK_STATE_COMPLETED"), "{name}");
            let mut params = params.clone();
            params["message"]["contextId"] = "grpc".into();
            send_grpc(&create_grpc_client(&client), params).await;
        });
        let growth_mb = growth_mb.await;
        assert!(growth_mb < 45, "{name} took {growth_mb} MB");
    }
}

#[tokio::test]
async fn idempotency_ignores_json_key_order() {
    let host = start_warm_echo_host(json!({})).await;
    let padding = "x".repeat(100_000);
    let send = async |members: String| {
        let body =
            format!(r#"{{"message":{{"messageId":"m","role":1,"parts":[{{"data":{{{members}}}}}]}}}}"#);
        host.client().request("POST", "/a2a/rest/message:send", body).await.json()["task"]["id"].take()
    };
    let first = send(format!(r#""a":"{padding}","b":1"#)).await;
    assert_eq!(send(format!(r#""b":1, "a":"{padding}""#)).await, first);
    assert_ne!(send(format!(r#""b":2, "a":"{padding}""#)).await, first);
}

#[tokio::test]
async fn concurrent_requests_respect_byte_limit() {
    let mut host = start_warm_echo_host(json!({"server": {"maxInFlightMb": 4}})).await;
    let (client, content) = (host.client(), "x".repeat(MB));
    // The gRPC calls share one connection, whose flow control the waiting ones must not block.
    let grpc_client = create_grpc_client(&client);
    let sends = async {
        let by_json = join_all((0..24).map(|_| client.send(build_text_message(&content))));
        let by_grpc = join_all(
            (0..24).map(|_| send_grpc(&grpc_client, json!({"message": build_text_message(&content)}))),
        );
        assert!(tokio::join!(by_json, by_grpc).0.iter().all(|task| get_answer(task) == content));
    };
    let growth_mb = measure_growth_mb(&host, sends).await;
    assert!(growth_mb < 100, "48 sends took {growth_mb} MB");

    let task = client.send(build_text_message(&content)).await;
    let client = restart_and_warm_up(&mut host).await;
    let reads = async {
        let read = async |_| {
            let subscribe = client.header("last-event-id", "1");
            let replayed = subscribe.send_rpc("SubscribeToTask", json!({"id": task["id"]})).await;
            replayed.body.len() > 2 * MB && client.get_task(&task).await == task
        };
        assert!(join_all((0..40).map(read)).await.into_iter().all(|is_complete| is_complete));
    };
    let growth_mb = measure_growth_mb(&host, reads).await;
    assert!(growth_mb < 60, "40 readers took {growth_mb} MB");
}

#[tokio::test]
async fn list_memory_excludes_omitted_content() {
    const TASK_COUNT: usize = 30;
    let mut host = start_warm_echo_host(json!({})).await;
    let content = "x".repeat(MB);
    for _ in 0..TASK_COUNT {
        let request = build_message(json!({"contextId": "large", "parts": [{"text": content}]}));
        let configuration = json!({"historyLength": 0});
        let params = json!({"message": request, "metadata": {"a": content}, "configuration": configuration});
        host.client().call("SendMessage", params).await;
    }
    let client = restart_and_warm_up(&mut host).await;
    let lists = async {
        let page = client.call("ListTasks", json!({"contextId": "large", "historyLength": 0})).await;
        assert_eq!(page["tasks"].as_array().unwrap().len(), TASK_COUNT);
        let rows = client.get("/api/a2a/tasks/history?preview=true").await.json();
        assert_eq!(rows["tasks"][TASK_COUNT]["preview"], content[..200]);
    };
    let growth_mb = measure_growth_mb(&host, lists).await;
    assert!(growth_mb < 30, "the lists took {growth_mb} MB");

    let mut params =
        json!({"contextId": "large", "includeArtifacts": true, "pageToken": "", "pageSize": 100});
    let mut page_lengths = Vec::new();
    while page_lengths.is_empty() || params["pageToken"] != "" {
        let mut page = client.call("ListTasks", params.clone()).await;
        let tasks = page["tasks"].as_array().unwrap();
        assert!(tasks.iter().all(|task| get_answer(task) == content));
        page_lengths.push(tasks.len());
        params["pageToken"] = page["nextPageToken"].take();
    }
    assert_eq!(page_lengths, [15, 15]);
}

#[tokio::test]
async fn history_memory_excludes_omitted_content() {
    let mut host = start_scripted_host(json!({})).await;
    let metadata = json!({"a": "x".repeat(MB)});
    let parts = json!([{"text": json!({"steps": [{"text": "a"}]}).to_string()}]);
    for _ in 0..20 {
        let request = build_message(json!({"contextId": "c", "parts": parts}));
        host.client().call("SendMessage", json!({"message": request, "metadata": metadata})).await;
    }
    let client = restart_and_warm_up(&mut host).await;
    let read_history = async {
        let task = client.send(with_context("c", build_script_message(json!([{"history": "all"}])))).await;
        assert_eq!(get_answer(&task).matches("agent: a\n").count(), 20);
    };
    let growth_mb = measure_growth_mb(&host, read_history).await;
    assert!(growth_mb < 20, "the history took {growth_mb} MB");
}

#[tokio::test]
async fn paused_tasks_are_unloaded_and_resumable() {
    let mut host =
        start_scripted_host(json!({"backends": {"scripted": {"limits": {"concurrentTasks": 2}}}})).await;
    let client = host.client();
    client.send(build_text_message("warm")).await;
    let idle_mb = read_memory_mb(&host, "VmRSS:");
    let build_padded = |_| {
        let parts =
            json!([{"data": {"steps": [build_permission_step("ls")]}}, {"text": "x".repeat(250_000)}]);
        let params =
            json!({"message": build_message(json!({"parts": parts})), "configuration": {"historyLength": 0}});
        client.call("SendMessage", params)
    };
    let paused: Vec<_> = stream::iter(0..240).map(build_padded).buffered(4).collect().await;
    let answer_task = async |host: &Host, index: usize| {
        let growth_mb = read_memory_mb(host, "VmRSS:").saturating_sub(idle_mb);
        assert!(growth_mb < 45, "60 MB of paused tasks take {growth_mb} MB");
        assert_eq!(
            get_answer(&host.client().send(build_reply(&paused[index]["task"], "yes")).await),
            "accepted:yes"
        );
        assert_eq!(get_state(&host.client().cancel(&paused[index + 1]["task"]).await), "CANCELED");
    };
    answer_task(&host, 0).await;
    host.restart().await;
    answer_task(&host, 2).await;
}

#[tokio::test]
async fn suspended_task_retains_usage_streams_and_timeout() {
    let mut host = start_scripted_host(json!({"session": {"idleTtl": 1}})).await;
    let client = host.client();
    let script =
        json!([{"usage": {"model": "gpt-4o", "input": 1000, "output": 10}}, build_permission_step("ls")]);
    let (paused, unanswered) = tokio::join!(
        client.send(build_script_message(script.clone())),
        client.send(build_script_message(script))
    );
    // The conversation's next turn starts only after the paused task has released its instance.
    client.send(build_message(json!({"contextId": paused["contextId"], "parts": [{"text": "next"}]}))).await;
    let mut stream = client.subscribe(&paused).await;
    let usage = &client.send(build_reply(&paused, "yes")).await["metadata"]["x-usage"];
    assert!(usage["inputTokens"] == 2000 && usage["cost"].is_number(), "{usage}");
    assert_eq!(stream.read_remaining().await.last().unwrap().state(), Some("COMPLETED"));

    host.kill();
    host.write_config(json!({"backend": "scripted", "interactions": {"timeoutMs": 1000}}));
    host.restart().await;
    assert_eq!(
        get_status_text(&host.client().wait_for_state(&unanswered, "FAILED").await),
        "No answer came within 1 s."
    );
}

#[tokio::test]
async fn paused_task_limit_is_per_caller() {
    let mut host = start_scripted_host(json!({"limits": {"pausedTasks": 2}})).await;
    let pause = async || host.client().send(build_script_message(json!([build_permission_step("ls")]))).await;
    let (first, _) = (pause().await, pause().await);
    let assert_rejected = async |host: &Host| {
        let response =
            host.client().send_rpc("SendMessage", json!({"message": build_text_message("more")})).await;
        assert!(response.status == 429 && response.text().contains("limits.pausedTasks"), "{response:?}");
    };
    assert_rejected(&host).await;
    host.restart().await;
    assert_rejected(&host).await;
    assert_eq!(get_answer(&host.create_caller("other").await.send(build_text_message("mine")).await), "mine");
    assert_eq!(get_answer(&host.client().send(build_reply(&first, "yes")).await), "accepted:yes");
    assert_eq!(get_answer(&host.client().send(build_text_message("again")).await), "again");
}
