//! Calls that are in flight when their key is revoked.

use a2a_host_test_support::{
    Client, EventStream, HttpResponse, Value, build_text_message, get_state, host, json, wait_until,
};

const REASON: &str = "no longer valid";

/// An echo backend whose delay is longer than the test.
fn build_slow_echo_config(auth: Value) -> Value {
    json!({"auth": auth, "backend": "echo", "backends": {"echo": {"config": {"delayMs": 500_000}}}})
}

/// Starts a task, and reads its stream through the `WORKING` event.
async fn start_and_watch_task(client: &Client) -> (Value, EventStream) {
    let mut stream = client.stream(build_text_message("wait")).await;
    let task = stream.read_until("WORKING").await[0].result()["task"].clone();
    (task, stream)
}

async fn read_last_event(mut stream: EventStream) -> String {
    stream.read_remaining().await.pop().unwrap().data.to_string()
}

#[tokio::test]
async fn revocation_closes_streams_but_not_task() {
    let host = host!(build_slow_echo_config(json!({}))).start().await;
    let (ada, bob) = (host.create_caller("ada").await, host.create_caller("bob").await);
    let ((task, rpc), (bob_task, mut bob_stream)) =
        (start_and_watch_task(&ada).await, start_and_watch_task(&bob).await);
    let id = task["id"].as_str().unwrap();
    let rest =
        EventStream::from_response(ada.open("GET", &format!("/a2a/rest/tasks/{id}:subscribe"), "").await)
            .await;
    let params = json!({"messages": [{"role": "user", "content": "wait"}]});
    let call = json!({"jsonrpc": "2.0", "id": 1, "method": "message/stream", "params": params});
    let omniroute = EventStream::from_response(
        ada.without_header("a2a-version").open("POST", "/a2a", call.to_string()).await,
    )
    .await;
    // One framed message, whose field 2 is the id.
    let framed = [&[0, 0, 0, 0, id.len() as u8 + 2, 0x12, id.len() as u8], id.as_bytes()].concat();
    let grpc = ada.http2().header("content-type", "application/grpc");
    let grpc = grpc.open("POST", "/lf.a2a.v1.A2AService/SubscribeToTask", framed).await;

    host.run(&["key", "revoke", "ada"]).await.expect_success();
    // A new key with the same name does not make the old key valid again.
    let successor = host.create_caller("ada").await;
    for stream in [rpc, rest, omniroute] {
        assert!(read_last_event(stream).await.contains(REASON));
    }
    let grpc = HttpResponse::read(grpc).await;
    assert!(!grpc.body.is_empty() && grpc.header("grpc-status") == "16", "{grpc:?}");
    assert_eq!(get_state(&successor.get_task(&task).await), "WORKING");
    bob.cancel(&bob_task).await;
    bob_stream.read_until("CANCELED").await;
}

#[tokio::test]
async fn key_rotation_closes_stream_and_blocking_send() {
    let build_auth = |ada| json!({"keys": {"ada": ada, "bob": "key-of-bob"}});
    let host = host!(build_slow_echo_config(build_auth("old-key-of-ada"))).start().await;
    let (ada, bob) = (host.client_with_key("old-key-of-ada"), host.client_with_key("key-of-bob"));
    let ((_, stream), (bob_task, mut bob_stream)) =
        (start_and_watch_task(&ada).await, start_and_watch_task(&bob).await);
    let mut message = build_text_message("blocking");
    message["contextId"] = "blocking".into();
    let rotate = async {
        let find_task =
            async || ada.call("ListTasks", json!({"contextId": "blocking"})).await["tasks"].get(0).cloned();
        let task = wait_until("the blocking send's task", find_task).await;
        host.write_config(build_slow_echo_config(build_auth("new-key-of-ada")));
        assert!(read_last_event(stream).await.contains(REASON));
        host.client_with_key("new-key-of-ada").cancel(&task).await;
    };
    let (response, ()) = tokio::join!(ada.send_rpc("SendMessage", json!({"message": message})), rotate);
    assert!(response.status == 401 && response.text().contains(REASON), "{response:?}");
    bob.cancel(&bob_task).await;
    bob_stream.read_until("CANCELED").await;
}

#[tokio::test]
async fn demotion_closes_only_foreign_streams() {
    let build_config = |operators| {
        build_slow_echo_config(
            json!({"keys": {"ada": "key-of-ada", "ops": "key-of-ops"}, "operators": operators}),
        )
    };
    let host = host!(build_config(json!(["ops"]))).start().await;
    let (ada, operator) = (host.client_with_key("key-of-ada"), host.client_with_key("key-of-ops"));
    let open_events = async |task: &Value| {
        let path = format!("/api/a2a/tasks/{}/events", task["id"].as_str().unwrap());
        EventStream::from_response(operator.open("GET", &path, "").await).await
    };
    let ((ada_task, _), (own_task, own_stream)) =
        (start_and_watch_task(&ada).await, start_and_watch_task(&operator).await);
    let (ada_events, own_events) = (open_events(&ada_task).await, open_events(&own_task).await);

    host.write_config(build_config(json!([])));
    assert!(read_last_event(ada_events).await.contains("no longer an operator"));
    operator.cancel(&own_task).await;
    for mut stream in [own_stream, own_events] {
        stream.read_until("CANCELED").await;
    }
}
