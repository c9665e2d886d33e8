//! Sets up and calls tests/plugins/probe.

use a2a_host_test_support::{
    Client, Host, HostBuilder, Value, build_action_message, build_probe_with_manifest, get_answer, get_state,
    host, json, wait_until,
};

/// A host whose backend is the probe, with `entry` under `backends`.
pub fn build_probe_host(entry: Value) -> HostBuilder {
    host!(build_probe_config(entry)).plugin("probe").env("PATH", "/usr/bin:/bin")
}

pub fn build_probe_config(entry: Value) -> Value {
    json!({"backend": "probe", "backends": {"probe": entry, "other": {"plugin": "echo"}}})
}

/// A backend entry that requests `needs` and is granted `grants`.
pub fn build_entry(needs: Value, grants: Value) -> Value {
    json!({"config": {"needs": needs}, "grants": grants})
}

pub fn with_field(mut message: Value, field: &str, value: Value) -> Value {
    message[field] = value;
    message
}

/// Sends `message`, asserts that its task completes, and returns the response text.
pub async fn send_and_expect_answer(client: &Client, message: Value) -> String {
    let task = client.send(message).await;
    assert_eq!(get_state(&task), "COMPLETED", "{task}");
    get_answer(&task)
}

pub async fn run_action(host: &Host, action: Value) -> String {
    send_and_expect_answer(&host.client(), build_action_message(action)).await
}

/// Asserts that `action` fails with `code` and that the host still serves. Returns the status text.
pub async fn expect_action_failure(host: &Host, action: Value, code: &str) -> String {
    let text = get_failure_text(&host.client().send(build_action_message(action)).await, code);
    assert!(!run_action(host, json!("version")).await.is_empty());
    text
}

pub fn get_failure_text(task: &Value, code: &str) -> String {
    assert_eq!((get_state(task), &task["metadata"]["code"]), ("FAILED", &json!(code)), "{}", task["status"]);
    task["status"]["message"]["parts"][0]["text"].as_str().unwrap().into()
}

pub async fn wait_for_version(host: &Host, version: &str) {
    let is_serving = async || (run_action(host, json!("version")).await == version).then_some(());
    wait_until(&format!("version {version}"), is_serving).await;
}

/// The probe with a different name, version and skill.
pub fn build_probe_variant(name: &str, version: &str, skill: Option<&str>) -> Vec<u8> {
    let skills: Vec<_> = skill.iter().map(|id| json!({"id": id, "name": id})).collect();
    build_probe_with_manifest(json!({"name": name, "version": version, "skills": skills}))
}

/// Extracts the `plugin grant` command from the host's output.
pub fn extract_grant_command(text: &str) -> String {
    let command = &text[text.find("a2a-host plugin grant").unwrap()..];
    let (head, tail) = command.split_once(" --data-dir ").unwrap();
    format!("{head} --data-dir {}", tail.split_whitespace().next().unwrap())
}

/// Runs a command exactly as the host printed it.
pub fn run_printed_command(builder: &HostBuilder, command: &str) -> std::process::Output {
    builder.build_command().args(command.split(' ').skip(1)).output().unwrap()
}
