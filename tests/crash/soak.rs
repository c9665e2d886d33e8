//! Clients that disconnect at every stage of a call. Descriptors are counted in /proc, so this needs Linux.
#![cfg(target_os = "linux")]

use std::fs;

use a2a_host_test_support::{
    Host, build_message, build_script_message, build_text_message, get_answer, host, json, wait_until,
};
use futures::StreamExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::retrying_client::KEY;

/// Exceeds one plugin's instance limit, so that leaked instances would exhaust the pool.
const CLIENT_COUNT: usize = 1500;

fn list_children(host: &Host) -> String {
    let threads = fs::read_dir(format!("/proc/{}/task", host.pid())).unwrap();
    threads.filter_map(|thread| fs::read_to_string(thread.ok()?.path().join("children")).ok()).collect()
}

/// Sends all or part of a request, reads at most one byte of the response, and disconnects.
async fn send_and_disconnect(host: &Host, index: usize, message: serde_json::Value) {
    let method = ["SendMessage", "SendStreamingMessage"][index % 2];
    let body =
        json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": {"message": message}}).to_string();
    let request = format!(
        "POST /a2a/jsonrpc HTTP/1.1\r\nhost: {}\r\nauthorization: Bearer {KEY}\r\na2a-version: 1.0\r\n\
         content-type: application/json\r\ncontent-length: {}\r\n\r\n{body}",
        host.address(),
        body.len()
    );
    let mut socket = TcpStream::connect(host.address()).await.unwrap();
    let stage = index / 2 % 10;
    let sent_bytes = [40, request.len() - 5].get(stage).copied().unwrap_or(request.len());
    socket.write_all(&request.as_bytes()[..sent_bytes]).await.unwrap();
    if stage > 2 {
        socket.read_u8().await.unwrap();
    }
}

async fn wait_for_cleanup(host: &Host, baseline: usize) {
    let client = host.client_with_key(KEY);
    let count = async |state| {
        client.call("ListTasks", json!({"status": state, "pageSize": 1})).await["totalSize"].take()
    };
    let is_idle = async || {
        (count("TASK_STATE_SUBMITTED").await == 0 && count("TASK_STATE_WORKING").await == 0).then_some(())
    };
    wait_until("the tasks to end", is_idle).await;
    assert_eq!(count("TASK_STATE_FAILED").await, 0);
    drop(client);
    wait_until("the children to end", async || list_children(host).is_empty().then_some(())).await;
    wait_until("the descriptors to be closed", async || (host.count_descriptors() <= baseline).then_some(()))
        .await;
}

#[tokio::test]
async fn disconnects_leak_no_descriptor_instance_or_stream() {
    let backends = json!({"scripted": {"lifetime": "task"}});
    let config =
        json!({"backends": backends, "auth": {"keys": {"caller": KEY}}, "limits": {"openStreams": 200}});
    let host = host!(config).plugin("scripted").start().await;
    host.client_with_key(KEY).send(build_text_message("warm")).await;
    let baseline = host.count_descriptors();
    let script = json!([{"text": "a"}, {"sleepMs": 20}, {"text": "b"}]);
    futures::stream::iter(0..CLIENT_COUNT)
        .for_each_concurrent(32, |index| {
            send_and_disconnect(&host, index, build_script_message(script.clone()))
        })
        .await;
    wait_for_cleanup(&host, baseline).await;
    let last =
        host.client_with_key(KEY).stream(build_text_message("still here")).await.read_remaining().await;
    assert_eq!(last.last().unwrap().state(), Some("COMPLETED"));
}

#[tokio::test]
async fn disconnects_leak_no_process() {
    let probe = json!({"lifetime": "task", "config": {"needs": {"programs": [{"name": "sh"}]}}, "grants": {"programs": ["sh"]}});
    let config = json!({"backends": {"probe": probe}, "auth": {"keys": {"caller": KEY}}});
    let host = host!(config).plugin("probe").env("PATH", "/usr/bin:/bin").start().await;
    let action =
        json!({"run": {"program": "sh", "args": ["-c", "sleep 600 >/dev/null 2>&1 & echo started"]}});
    let run = || build_message(json!({"parts": [{"data": {"action": action}}]}));
    assert_eq!(get_answer(&host.client_with_key(KEY).send(run()).await), "started\nexit 0");
    let baseline = host.count_descriptors();
    futures::stream::iter(0..40)
        .for_each_concurrent(8, |index| send_and_disconnect(&host, index, run()))
        .await;
    wait_for_cleanup(&host, baseline).await;
}
