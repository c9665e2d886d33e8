//! Routing, budgets and the reporting skills, against mock providers that count their requests and tokens.

mod budgets;
mod failover;
mod provider;
mod reports;
mod responses;
mod strategies;

use a2a_host_test_support::{Client, Host, Value, build_message, get_state, host, json};

const SKILLS: [&str; 6] = [
    "smart-routing",
    "quota-management",
    "provider-discovery",
    "cost-analysis",
    "health-report",
    "list-capabilities",
];

/// Enables every skill. The default backend is the first in alphabetical order.
fn build_config(backends: Value, combos: Value) -> Value {
    let mut skills: Value = SKILLS.into_iter().map(|skill| (skill, json!({}))).collect();
    skills["smart-routing"] = json!({"config": {"combos": combos}});
    let first = backends.as_object().unwrap().keys().min();
    json!({"backend": first, "backends": backends, "skills": skills})
}

async fn start_host(backends: Value, combos: Value) -> Host {
    host!(build_config(backends, combos)).plugin("scripted").start().await
}

fn build_skill_message(skill: &str, text: &str, mut input: Value) -> Value {
    input["skill"] = skill.into();
    build_message(json!({"parts": [{"text": text}], "metadata": input}))
}

async fn send_routed(client: &Client, input: Value) -> Value {
    client.send(build_skill_message("smart-routing", "hello", input)).await
}

#[track_caller]
fn get_artifact_data<'a>(task: &'a Value, name: &str) -> &'a Value {
    let found = task["artifacts"].as_array().into_iter().flatten().find(|artifact| artifact["name"] == name);
    &found.unwrap_or_else(|| panic!("no {name} in {task}"))["parts"][0]["data"]
}

#[track_caller]
fn get_decision(task: &Value) -> &Value {
    get_artifact_data(task, "decision")
}

async fn get_report(client: &Client, skill: &str, input: Value) -> Value {
    get_artifact_data(&client.send(build_skill_message(skill, "report", input)).await, "report").clone()
}

/// The entry of `list` whose `key` equals `name`.
#[track_caller]
fn find_row(list: &Value, key: &str, name: &str) -> Value {
    let found = list.as_array().unwrap().iter().find(|entry| entry[key] == name);
    found.unwrap_or_else(|| panic!("no {name} in {list}")).clone()
}

async fn get_health(client: &Client, name: &str) -> Value {
    find_row(&get_report(client, "health-report", json!({})).await["providers"], "provider", name)
}

#[track_caller]
fn assert_status(task: &Value, expected_state: &str, expected_text: &str) {
    assert!(
        get_state(task) == expected_state && task["status"].to_string().contains(expected_text),
        "{task}"
    );
}
