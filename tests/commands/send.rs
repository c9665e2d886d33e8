use std::sync::{Arc, Mutex};

use a2a_host_test_support::{MockResponse, MockServer, Signal, get_state, with_timeout};
use rustix::process::{Pid, kill_process};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::*;

#[tokio::test]
async fn sends_arguments_stdin_and_files() {
    let host = host!().start().await;
    assert_eq!(host.run(&["send", "two", "words"]).await.expect_success(), "two words\n");
    assert_eq!(host.run_with_input(&["send"], "\u{feff}piped\r\n").await.expect_success(), "piped\n");
    assert_eq!(host.run_with_input(&["send", "see:"], "piped\n").await.expect_success(), "see:\n\npiped\n");
    assert_contains(&host.run(&["send"]).await.expect_failure(), "nothing to send");
    assert_contains(&host.run(&["send", "--file", "absent"]).await.expect_failure(), "cannot attach absent");

    host.write("dot.PNG", [0, 255]);
    let task = parse_json(&host.run(&["send", "--json", "--file", "dot.PNG"]).await.expect_success());
    let expected = json!({"raw": "AP8=", "filename": "dot.PNG", "mediaType": "image/png"});
    assert_eq!((get_state(&task), &task["artifacts"][0]["parts"][0]), ("COMPLETED", &expected));
}

#[tokio::test]
async fn separates_stdout_and_stderr_and_escapes_controls() {
    let host = build_scripted_host().start().await;
    let tool =
        json!({"kind": "tool_start", "toolCallId": "1", "toolName": "Read", "arguments": {"path": "a"}});
    let steps = encode_script(
        json!([{"text": "a\x1b[2J"}, {"progress": "half\x07"}, {"trace": tool}, {"text": "b"}]),
    );
    let output = host.run(&["send", &steps]).await;
    assert_contains(&output.stderr, "half\\u0007\n[Read] a\n");
    assert_eq!(output.expect_success(), "a\\u001b[2Jb\n");

    for step in ["reply", "conclude"] {
        assert_eq!(host.run(&["send", &encode_script(json!([{step: "so"}]))]).await.expect_success(), "so\n");
    }
}

#[tokio::test]
async fn prints_context_id_for_follow_up() {
    let host = build_scripted_host().start().await;
    let first = host.run(&["send", "one"]).await;
    let history = encode_script(json!([{"history": "all"}]));
    let second = host.run(&["send", "--context", get_word_after(&first.stderr, "--context"), &history]).await;
    assert_eq!(second.expect_success(), "user: one\nagent: one\n");
}

#[tokio::test]
async fn pause_without_terminal_is_resumable() {
    let host = build_scripted_host().start().await;
    let ask = json!({"kind": "permission", "tool": "Bash", "input": {"command": "ls"}});
    let paused = host.run(&["send", &encode_script(json!([{"text": "before"}, {"ask": ask}]))]).await;
    assert_eq!((paused.status.code(), &*paused.stdout), (Some(3), "before\n"));
    assert_contains(&paused.stderr, "Bash");

    let reply_arguments = ["send", "--task", get_word_after(&paused.stderr, "--task"), "yes"];
    assert_eq!(host.run(&reply_arguments).await.expect_success(), "accepted:yes\n");
    assert_eq!(host.run(&reply_arguments).await.status.code(), Some(1));
}

#[tokio::test]
async fn exit_codes_distinguish_failure_and_rejection() {
    let mut host = build_scripted_host().start().await;
    let failing =
        encode_script(json!([{"text": "so far"}, {"fail": {"kind": "rate-limit", "message": "slow down"}}]));
    let failed = host.run(&["send", &failing]).await;
    assert_eq!((failed.status.code(), &*failed.stdout), (Some(4), "so far\n"));
    assert_contains(&failed.stderr, "slow down");
    let failed = host.run(&["send", "--json", &failing]).await;
    assert_eq!((failed.status.code(), get_state(&parse_json(&failed.stdout))), (Some(4), "FAILED"));

    let rejected = host.run(&["send", "--skill", "juggling", "hi"]).await;
    assert_eq!(rejected.status.code(), Some(1));
    assert_contains(&rejected.stderr, "juggling");
    assert_eq!(host.run(&["send", "--no-such-flag"]).await.status.code(), Some(2));

    // The killed host leaves a stale instance record, which `send` must detect.
    host.kill();
    assert_contains(&host.run(&["send", "hi"]).await.expect_failure(), "no host is running");
}

#[tokio::test]
async fn streams_output_and_cancels_on_sigint() {
    let host = build_scripted_host().start().await;
    let mut command = tokio::process::Command::from(host.build_command());
    command.args([
        "send",
        "--data-dir",
        "data",
        &encode_script(json!([{"text": "go"}, {"sleepMs": 600_000}])),
    ]);
    let mut send = command.kill_on_drop(true).spawn().unwrap();
    with_timeout("output", send.stdout.as_mut().unwrap().read_exact(&mut [0; 2])).await.unwrap();
    kill_process(Pid::from_raw(send.id().unwrap() as i32).unwrap(), Signal::INT).unwrap();

    assert_eq!(with_timeout("the end", send.wait()).await.unwrap().code(), Some(130));
    assert_eq!(get_state(&host.client().call("ListTasks", json!({})).await["tasks"][0]), "CANCELED");
}

#[tokio::test]
async fn resolves_agent_and_key() {
    let keyed_config = json!({"auth": {"keys": {"ci": "a-key-for-ci"}}, "agentCard": {"streaming": false}});
    let scripted_config =
        json!({"backend": "scripted", "backends": {"scripted": {"config": {"prefix": "b:"}}}});
    let host =
        host!().agent("a", keyed_config.clone()).agent("b", scripted_config).plugin("scripted").start().await;
    assert_contains(&host.run(&["send", "hi"]).await.expect_failure(), "--agent: a, b");
    assert_eq!(host.run(&["send", "--agent", "a", "hi"]).await.expect_success(), "hi\n");
    assert_eq!(host.run(&["send", "--config", "b.json", "hi"]).await.expect_success(), "b:hi\n");
    let by_name = format!("{}/agents/b/", host.url().replace("127.0.0.1", "localhost"));
    assert_eq!(host.run(&["send", "--url", &by_name, "hi"]).await.expect_success(), "b:hi\n");

    let host = host!(keyed_config.clone()).start().await;
    let remote_cli = host!(keyed_config).env("A2A_HOST_PORT", host.address().rsplit(':').next().unwrap());
    assert_eq!(remote_cli.run(&["send", "--config", "agent.json", "hi"]).await.expect_success(), "hi\n");
}

#[tokio::test]
async fn local_key_is_not_sent_to_other_hosts() {
    let target = MockServer::start_ok().await;
    let other =
        MockServer::start_with([MockResponse::from_status(307).header("location", &target.url())]).await;
    for config in [json!({}), json!({"auth": {"keys": {"ci": "a-key-for-ci"}}})] {
        let host = host!(config).start().await;
        let stderr =
            host.run(&["send", "--config", "agent.json", "--url", &other.url(), "hi"]).await.expect_failure();
        assert_contains(&stderr, "307");
    }
    let sent: Vec<_> =
        other.list_requests().iter().map(|request| request.header("authorization").to_owned()).collect();
    assert_eq!(sent, ["", ""]);
    assert!(target.list_requests().is_empty());
}

/// Forwards each connection to `target` and closes it after `max_response_bytes`. Returns the proxy's URL and
/// the recorded request bytes.
async fn start_truncating_proxy(target: String, max_response_bytes: u64) -> (String, Arc<Mutex<String>>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let requests = Arc::new(Mutex::new(String::new()));
    let shared_requests = requests.clone();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let (mut from_client, mut to_client) = client.into_split();
            let (from_host, mut to_host) = TcpStream::connect(&target).await.unwrap().into_split();
            let shared_requests = shared_requests.clone();
            let upstream = async move {
                let mut bytes = [0; 4096];
                while let Ok(count @ 1..) = from_client.read(&mut bytes).await {
                    shared_requests.lock().unwrap().push_str(&String::from_utf8_lossy(&bytes[..count]));
                    to_host.write_all(&bytes[..count]).await.unwrap();
                }
            };
            let downstream =
                async move { tokio::io::copy(&mut from_host.take(max_response_bytes), &mut to_client).await };
            tokio::spawn(async {
                tokio::select! { () = upstream => {}, _ = downstream => {} }
            });
        }
    });
    (url, requests)
}

#[tokio::test]
async fn interrupted_stream_resumes_exactly() {
    let config =
        json!({"backend": "echo", "backends": {"echo": {"config": {"chunkBytes": 3, "delayMs": 20}}}});
    let host = host!(config).arg("--no-auth").start().await;
    let (url, requests) = start_truncating_proxy(host.address().into(), 3000).await;
    let text: String = (10..60).map(|number| format!("{number},")).collect();
    assert_eq!(host.run(&["send", "--url", &url, &text]).await.expect_success(), text + "\n");

    let requests = requests.lock().unwrap();
    assert_contains(&requests, "last-event-id: ");
    assert_eq!(requests.matches("SendStreamingMessage").count(), 1);
}

#[tokio::test]
async fn task_watch_replays_and_follows_pause() {
    let host = build_scripted_host().start().await;
    let tool =
        json!({"kind": "tool_start", "toolCallId": "1", "toolName": "Bash", "arguments": {"command": "ls"}});
    let ask = json!({"kind": "permission", "tool": "Bash", "input": {"command": "ls"}});
    let paused = host
        .run(&["send", &encode_script(json!([{"text": "before "}, {"trace": tool}, {"ask": ask}]))])
        .await;
    let task_id = get_word_after(&paused.stderr, "--task");

    let mut command = tokio::process::Command::from(host.build_command());
    let mut watch =
        command.args(["task", "watch", task_id, "--data-dir", "data"]).kill_on_drop(true).spawn().unwrap();
    let expected = "[Bash] $ ls\n[waiting for an answer]";
    let mut stderr = Vec::new();
    while !String::from_utf8_lossy(&stderr).contains(expected) {
        stderr.push(with_timeout("the pause", watch.stderr.as_mut().unwrap().read_u8()).await.unwrap());
    }
    host.run(&["send", "--task", task_id, "yes"]).await.expect_success();
    let output = with_timeout("the task's end", watch.wait_with_output()).await.unwrap();
    assert_eq!((output.status.code(), &*output.stdout), (Some(0), &b"before accepted:yes\n"[..]));

    assert_eq!(host.run(&["task", "watch", task_id]).await.expect_success(), "before accepted:yes\n");
    let events = host.run(&["task", "watch", task_id, "--json"]).await.expect_success();
    assert_eq!(get_state(&parse_json(events.lines().last().unwrap())["statusUpdate"]), "COMPLETED");

    let failing = encode_script(json!([{"fail": {"kind": "rate-limit", "message": "slow down"}}]));
    let task = parse_json(&host.run(&["send", "--json", &failing]).await.stdout);
    let failed = host.run(&["task", "watch", task["id"].as_str().unwrap()]).await;
    assert_eq!(failed.status.code(), Some(4));
    assert_contains(&failed.stderr, "slow down");
    assert_contains(
        &host.run(&["task", "watch", "00000000-0000-7000-8000-000000000000"]).await.expect_failure(),
        "not found",
    );
}
