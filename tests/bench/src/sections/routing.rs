//! What routing adds to a call, and how long the reporting skills take over a million model calls.

use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::bench::Bench;
use crate::client::{Client, build_text_params, get_answer};
use crate::mock::{MockServer, TOKEN};
use crate::report::{format_ms, print_table_header, row};
use crate::server::Store;
use crate::timing::{measure_median, median};

const WARM_UP: usize = 150;
const SAMPLE_COUNT: usize = 500;
const REPORT_SAMPLES: usize = 21;
const BACKEND_COUNT: usize = 100;
const RECORD_COUNT: usize = 1_000_000;

/// Every backend is the `model` plugin, on a provider that answers at once.
fn build_config(model: &MockServer, count: usize) -> Value {
    let names: Vec<_> = (0..count).map(|index| format!("provider-{index}")).collect();
    let backend = model.backend("/tokens/1");
    let combos = json!({"listed": {"backends": names}, "each": {"strategy": "round-robin"}});
    json!({
        "backend": names[0],
        "backends": names.iter().map(|name| (name.as_str(), backend.clone())).collect::<Value>(),
        "skills": {
            "smart-routing": {"config": {"combos": combos}},
            "health-report": {}, "quota-management": {}, "provider-discovery": {}, "cost-analysis": {},
        },
    })
}

fn build_hello_params(metadata: &Value) -> Value {
    let mut params = build_text_params("hello");
    params["metadata"] = metadata.clone();
    params
}

async fn call_each_backend(client: &mut Client) -> Result<()> {
    for _ in 0..BACKEND_COUNT {
        client.send(build_hello_params(&json!({"skill": "smart-routing", "combo": "each"}))).await?;
    }
    Ok(())
}

/// The three kinds of request are interleaved on one connection, so that noise affects them equally.
pub async fn measure_overhead(bench: &Bench) -> Result<()> {
    let kinds =
        [json!({}), json!({"skill": "smart-routing", "combo": "listed"}), json!({"skill": "smart-routing"})];
    let model = MockServer::start_model().await?;
    print_table_header(&["Store", "Backends", "Direct call", "`priority` adds", "`auto` adds"]);
    for (store, count) in Store::BOTH.into_iter().flat_map(|store| [(store, 3), (store, BACKEND_COUNT)]) {
        let server = bench.create_directory()?.start_host(store.apply_to(build_config(&model, count)))?;
        let (mut client, mut times) = (server.connect().await?, [const { Vec::new() }; 3]);
        for round in 0..WARM_UP + SAMPLE_COUNT {
            for (kind, times) in kinds.iter().zip(&mut times) {
                let (task, elapsed) = client.send(build_hello_params(kind)).await?;
                let was_routed = task["artifacts"][1]["parts"][0]["data"]["considered"] == count;
                ensure!(get_answer(&task) == TOKEN && was_routed == kind.get("skill").is_some(), "{task}");
                times.extend((round >= WARM_UP).then_some(elapsed));
            }
        }
        let [direct, priority, auto] = times.map(|times| median(&times));
        row![
            store,
            count,
            format_ms(direct),
            format_ms(priority.saturating_sub(direct)),
            format_ms(auto.saturating_sub(direct))
        ];
    }
    Ok(())
}

/// A host cannot be made to have run for 83 days, so the records of a few real calls are multiplied.
pub async fn measure_reports(bench: &Bench) -> Result<()> {
    let (host_directory, model) = (bench.create_directory()?, MockServer::start_model().await?);
    let start = || host_directory.start_host(build_config(&model, BACKEND_COUNT));
    let first = start()?;
    call_each_backend(&mut first.connect().await?).await?;
    first.stop()?;
    let mut python = Command::new("python3");
    python.args(["-c", "import sqlite3, sys; sqlite3.connect(sys.argv[1]).executescript(sys.argv[2])"]);
    python.arg(host_directory.path("data/tasks.db")).arg(include_str!("multiply_usage.sql"));
    ensure!(python.status()?.success(), "the records were not multiplied");

    let server = start()?;
    let mut client = server.connect().await?;
    call_each_backend(&mut client).await?;
    print_table_header(&[
        &format!("Report, over {RECORD_COUNT} calls to {BACKEND_COUNT} backends"),
        "Median",
    ]);
    for (input, pointer, expected) in [
        (
            json!({"skill": "cost-analysis", "range": "90d"}),
            "/totalRequests",
            json!(RECORD_COUNT + BACKEND_COUNT),
        ),
        (
            json!({"skill": "cost-analysis", "range": "1d", "calls": {"limit": 200}}),
            "/calls/199/caller",
            json!("bench"),
        ),
        (json!({"skill": "smart-routing", "decisions": {}}), "/decisions/19/caller", json!("bench")),
        (json!({"skill": "health-report"}), "/providerSummary/healthy", json!(BACKEND_COUNT)),
        (json!({"skill": "quota-management"}), "/providerCount", json!(BACKEND_COUNT)),
        (json!({"skill": "provider-discovery"}), "/totalCandidates", json!(BACKEND_COUNT)),
        (json!({"skill": "list-capabilities"}), "/totalSkills", json!(6)),
    ] {
        let report = async || {
            let (task, elapsed) = client.send(build_hello_params(&input)).await?;
            let found = task["artifacts"][1]["parts"][0]["data"].pointer(pointer);
            ensure!(found == Some(&expected), "{input} gave {found:?} for {pointer}");
            Ok(elapsed)
        };
        row![format!("`{input}`"), format_ms(measure_median(REPORT_SAMPLES, report).await?)];
    }
    Ok(())
}
