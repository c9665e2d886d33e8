//! Hot reload of plugins and configuration.

mod files;
mod load;
mod tasks;

use a2a_host_test_support::{
    Client, HostBuilder, Value, build_stamped_plugin, build_text_message, get_answer, host, json, wait_until,
};

const PLUGIN_PATH: &str = "data/plugins/stamped.wasm";

fn build_tagged_config(tag: &str) -> Value {
    json!({
        "backend": "stamped",
        "backends": {"stamped": {"config": {"tag": tag}}},
        "store": {"url": "memory", "memoryMb": 1},
    })
}

fn build_stamped_host(tag: &str) -> HostBuilder {
    host!(build_tagged_config(tag)).plugin("stamped")
}

fn build_expected_answer(version: usize, tag: &str) -> String {
    format!("stamp-{version:03}/{tag};").repeat(2)
}

async fn fetch_answer(client: &Client) -> String {
    get_answer(&client.send(build_text_message("hi")).await)
}

async fn wait_for_answer(client: &Client, expected: &str) {
    wait_until(expected, async || (fetch_answer(client).await == expected).then_some(())).await;
}
