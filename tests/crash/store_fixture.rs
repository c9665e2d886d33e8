//! Populates a store with every kind of record, and verifies that a host reads all of them.
//!
//! tests/stores has such a store for each released format. With `A2A_TEST_KEEP=DIRECTORY`, the tests export
//! the stores that they populate, to be added when a format is released.

use std::fs;
use std::path::{Path, PathBuf};

use a2a_host_test_support::{
    Client, Host, HostBuilder, Value, build_message, build_script_message, get_answer, host, json,
};

use super::retrying_client::KEY;

pub fn build_host(url: Value) -> HostBuilder {
    host!(json!({
        "backend": "scripted",
        "store": {"url": url, "retention": {"days": 0}},
        "interactions": {"timeoutMs": 0},
        "auth": {"keys": {"caller": KEY, "stranger": "a-key-of-another-caller"}},
        "push": {"allow": ["127.0.0.1"]},
        "skills": {"cost-analysis": {}},
    }))
    .plugin("scripted")
}

/// Each store in tests/stores with this extension, and the snapshot of its client's responses.
pub fn list_released_stores(extension: &str) -> Vec<(PathBuf, Value)> {
    let entries = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/stores")).unwrap();
    let files =
        entries.map(|entry| entry.unwrap().path()).filter(|file| file.extension().unwrap() == extension);
    let snapshot =
        |file: &Path| serde_json::from_slice(&fs::read(file.with_added_extension("json")).unwrap());
    let stores: Vec<_> = files.map(|file| (file.clone(), snapshot(&file).unwrap())).collect();
    assert!(!stores.is_empty());
    stores
}

pub fn export_store(store: &Path, snapshot: &Value) {
    if let Some(directory) = std::env::var_os("A2A_TEST_KEEP") {
        let copy = Path::new(&directory).join(store.file_name().unwrap());
        fs::copy(store, &copy).unwrap();
        fs::write(copy.with_added_extension("json"), format!("{snapshot:#}\n")).unwrap();
    }
}

fn build_context_message(script: Value) -> Value {
    let mut message = build_script_message(script);
    message["contextId"] = "kept".into();
    message
}

async fn list_model_calls(client: &Client) -> Value {
    let ask =
        build_message(json!({"metadata": {"skill": "cost-analysis"}, "parts": [{"data": {"calls": {}}}]}));
    let report = client.send(ask).await;
    let artifacts = report["artifacts"].as_array().unwrap();
    let mut parts = artifacts.iter().flat_map(|artifact| artifact["parts"].as_array().unwrap());
    parts.find_map(|part| part["data"].get("calls")).unwrap().clone()
}

/// Restarts the host before returning it, so that its usage records have been flushed.
pub async fn populate_store(mut host: Host) -> (Host, Value) {
    let client = host.client_with_key(KEY);
    let first = build_context_message(json!([
        {"progress": "thinking"},
        {"trace": {"kind": "thinking", "content": "hm"}},
        {"text": "Grüße, "},
        {"text": "世界"},
        {"artifact": {"name": "notes", "text": "a note", "last": true}},
        {"usage": {"model": "gpt-4o", "input": 1000, "output": 10}},
        {"save": "saved state"},
    ]));
    let every_part = build_message(json!({"metadata": {"key": [1, null]}, "parts": [
        {"text": "text"},
        {"raw": "AAEC/w==", "mediaType": "image/png", "filename": "a.png"},
        {"url": "https://example.com/a.pdf", "mediaType": "application/pdf"},
        {"data": {"nested": {"number": 1.5}}},
    ]}));
    let build_failing_message =
        |kind| build_script_message(json!([{"text": "so far"}, {"fail": {"kind": kind, "message": "no"}}]));
    let mut tasks = Vec::new();
    for message in
        [first.clone(), every_part, build_failing_message("rate-limit"), build_failing_message("rejected")]
    {
        tasks.push(client.send(message).await);
    }
    let running = client.submit(build_script_message(json!([{"text": "begun"}, {"sleepMs": 600_000}]))).await;
    tasks.push(client.cancel(&running).await);
    let hook = json!({"taskId": running["id"], "id": "hook", "url": "http://127.0.0.1:9/", "token": "token"});
    let webhook = client.call("CreateTaskPushNotificationConfig", hook).await;
    let ask = json!({"ask": {"kind": "permission", "tool": "go-on", "input": {"path": "a"}}});
    tasks.push(client.send(build_script_message(json!([ask]))).await);

    host.stop().await;
    host.restart().await;
    let calls = list_model_calls(&host.client_with_key(KEY)).await;
    assert_eq!(calls[0]["taskId"], tasks[0]["id"], "{calls}");
    (host, json!({"first": first, "tasks": tasks, "webhook": webhook, "calls": calls}))
}

pub async fn verify_store(host: &Host, snapshot: &Value) {
    let (client, tasks) = (host.client_with_key(KEY), snapshot["tasks"].as_array().unwrap());
    for task in tasks {
        assert_eq!(client.get_task(task).await, *task);
    }
    let count_tasks = async |client: Client| client.call("ListTasks", json!({})).await["totalSize"].take();
    assert_eq!(count_tasks(host.client_with_key(KEY)).await, tasks.len() + 1, "with the report");
    assert_eq!(count_tasks(host.client_with_key("a-key-of-another-caller")).await, 0);
    assert_eq!(list_model_calls(&client).await, snapshot["calls"]);

    let webhook = &snapshot["webhook"];
    let params = json!({"taskId": webhook["taskId"], "id": webhook["id"]});
    assert_eq!(client.call("GetTaskPushNotificationConfig", params).await, *webhook);
    assert_eq!(client.send(snapshot["first"].clone()).await, tasks[0], "a safe retry");

    let next =
        get_answer(&client.send(build_context_message(json!([{"saved": true}, {"history": "all"}]))).await);
    assert!(next.starts_with("saved state") && next.contains("agent: Grüße, 世界"), "{next}");
    let approval = build_message(json!({"taskId": tasks.last().unwrap()["id"], "parts": [{"text": "yes"}]}));
    assert_eq!(get_answer(&client.send(approval).await), "accepted:yes");
}
