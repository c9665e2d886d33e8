//! The host's other interfaces, each compared with the same work done without the host.

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::bench::Bench;
use crate::client::{COMPLETED, Client, Stream, check_answer, check_contains, check_updates, get_answer};
use crate::client::{
    build_rpc_request, build_send_params, build_text_params, contains_text, measure_median_latency,
    split_events,
};
use crate::connection::Route;
use crate::dialect::{Dialect, Exchange, SHORT_BYTES, generate_text};
use crate::mock::{MockServer, TOKEN, build_completions_path};
use crate::report::{format_ms, print_table_header, row};
use crate::server::{KEY, PATH, Server, Store};
use crate::timing::measure_median;

const SAMPLE_COUNT: usize = 9;

pub async fn measure_tokens(bench: &Bench) -> Result<()> {
    let (host_directory, model) = (bench.create_directory()?, MockServer::start_model().await?);
    print_table_header(&["Store", "Tokens", "Through the `model` plugin", "Reading the model directly"]);
    for store in Store::BOTH {
        for count in [1, 1000, 100_000] {
            let (path, answer) = (format!("/tokens/{count}"), TOKEN.repeat(count));
            let server = host_directory
                .start_host(store.apply_to(json!({"backends": {"model": model.backend(&path)}})))?;
            let mut client = server.connect().await?;
            let relayed = measure_median(SAMPLE_COUNT, async || {
                client.stream(build_text_params("hello"), &answer).await
            })
            .await?;
            let mut reader =
                Client::open(model.address, &Route::post(&build_completions_path(&path))).await?;
            let read = async || {
                let (response, elapsed) = reader.exchange(b"{}").await?;
                ensure!(
                    split_events(response).filter(|event| contains_text(event, TOKEN)).count() == count,
                    "tokens were lost"
                );
                Ok(elapsed)
            };
            row![store, count, format_ms(relayed), format_ms(measure_median(SAMPLE_COUNT, read).await?)];
        }
    }
    Ok(())
}

/// Configures the probe as the backend, with permission to run `program`.
fn build_probe_config(program: &str) -> Value {
    let config = json!({"needs": {"programs": [{"name": program}]}});
    json!({"backends": {"probe": {"config": config, "grants": {"programs": [program]}}}})
}

fn build_action_params(action: Value) -> Value {
    build_send_params(json!({"data": {"action": action}}))
}

/// The probe starts `seq`, confined, and forwards each line as a chunk.
pub async fn measure_child_output(bench: &Bench) -> Result<()> {
    let outputs: [(&str, &[&str]); 5] = [
        ("1 line", &["1"]),
        ("1,000 lines", &["1000"]),
        ("100,000 lines", &["100000"]),
        ("1 line of 0.6 MB", &["-s,", "100000"]),
        ("1 line of 6.9 MB", &["-s,", "1000000"]),
    ];
    let host_directory = bench.create_directory_with("probe")?;
    print_table_header(&["Store", "Output", "Through a plugin", "Reading the pipe directly"]);
    for store in Store::BOTH {
        let server = host_directory.start_host(store.apply_to(build_probe_config("seq")))?;
        for (name, arguments) in outputs {
            let mut expected = String::new();
            let read = async || {
                let start_time = Instant::now();
                let output = Command::new("seq").args(arguments).env_clear().env("PATH", PATH).output()?;
                let elapsed = start_time.elapsed();
                ensure!(output.status.success(), "seq failed");
                expected = String::from_utf8(output.stdout)? + "exit 0";
                Ok(elapsed)
            };
            let direct = measure_median(SAMPLE_COUNT, read).await?;
            let (mut client, run) =
                (server.connect().await?, json!({"run": {"program": "seq", "args": arguments}}));
            let relayed = measure_median(SAMPLE_COUNT, async || {
                client.stream(build_action_params(run.clone()), &expected).await
            })
            .await?;
            row![store, name, format_ms(relayed), format_ms(direct)];
        }
    }
    Ok(())
}

/// Measures from the send until the webhook has received the task's last event.
pub async fn measure_push(bench: &Bench) -> Result<()> {
    let (host_directory, (webhook, mut posts)) =
        (bench.create_directory()?, MockServer::start_webhook().await?);
    let url = format!("http://{}", webhook.address);
    print_table_header(&["Store", "Bytes", "Until the webhook has it all", "A send that waits"]);
    for store in Store::BOTH {
        let server = host_directory.start_host(store.apply_to(json!({"push": {"allow": [url]}})))?;
        for bytes in [SHORT_BYTES, 1_000_000, 10_000_000] {
            let (mut client, text) = (server.connect().await?, generate_text(bytes));
            let deliver = async || {
                let mut params = build_text_params(&text);
                params["configuration"] =
                    json!({"returnImmediately": true, "taskPushNotificationConfig": {"url": url}});
                let request = build_rpc_request("SendMessage", params).to_string();
                let (mut received, start_time) = (Vec::<bytes::Bytes>::new(), Instant::now());
                check_contains(client.exchange(request.as_bytes()).await?.0, r#""result""#)?;
                while !received.last().is_some_and(|post| contains_text(post, COMPLETED)) {
                    received.push(posts.recv().await.context("the webhook has stopped")?);
                }
                let elapsed = start_time.elapsed();
                check_updates(received.iter().map(AsRef::as_ref), &text)?;
                Ok(elapsed)
            };
            row![
                store,
                bytes,
                format_ms(measure_median(SAMPLE_COUNT, deliver).await?),
                format_ms(measure_plain_send(&server, bytes).await?)
            ];
        }
    }
    Ok(())
}

async fn measure_plain_send(server: &Server, bytes: usize) -> Result<Duration> {
    measure_median_latency(server.address, &Exchange::send(Dialect::JsonRpc, bytes)?, SAMPLE_COUNT).await
}

/// The benchmark acts as a backend's program, and calls a second host as a sub-agent. Both hosts share a
/// core. The MCP endpoint is on the benchmark's loopback interface only without confinement.
pub async fn measure_tools(bench: &Bench) -> Result<()> {
    const TOOL: &str = "helper__message";
    let helper = bench.create_directory()?.start_host(Store::Memory.apply_to(json!({})))?;
    let (url, auth) = (format!("http://{}", helper.address), json!({"mode": "bearer", "token": KEY}));
    let mut config = build_probe_config("sh");
    config["children"] = json!({"confinement": "none"});
    config["subAgents"] = json!({"agents": [{"name": "helper", "agentCardUrl": url, "auth": auth}]});
    config["backends"]["probe"]["lifetime"] = "session".into();
    config["backends"]["probe"]["grants"]["mcp"] = json!(["a2a-subagents"]);
    let server = bench.create_directory_with("probe")?.start_host(config)?;
    let (mut program, turn) = begin_turn(&server).await?;

    print_table_header(&["Call", "Through MCP", "Calling the sub-agent directly"]);
    let list = async || {
        let (listed, elapsed) = program.call("tools/list", json!({})).await?;
        check_contains(listed["tools"].to_string().as_bytes(), TOOL).map(|()| elapsed)
    };
    row!["`tools/list`", format_ms(measure_median(SAMPLE_COUNT, list).await?), ""];
    for bytes in [SHORT_BYTES, 1_000_000] {
        let text = generate_text(bytes);
        let call = async || {
            let (result, elapsed) =
                program.call("tools/call", json!({"name": TOOL, "arguments": {"message": text}})).await?;
            check_answer(result["content"][0]["text"].as_str().unwrap_or_default(), &text).map(|()| elapsed)
        };
        let name = format!("`tools/call`, {bytes} bytes");
        row![
            name,
            format_ms(measure_median(SAMPLE_COUNT, call).await?),
            format_ms(measure_plain_send(&helper, bytes).await?)
        ];
    }
    server.connect().await?.call("CancelTask", json!({"id": turn})).await.map(drop)
}

/// The tools work only during a turn. Returns an MCP client and the id of the task to cancel afterwards.
async fn begin_turn(server: &Server) -> Result<(Client, String)> {
    let mut client = server.connect().await?;
    let (task, _) = client.send(build_action_params(json!("know"))).await?;
    let probe_state: Value = serde_json::from_str(&get_answer(&task))?;
    let transport = &probe_state["own"]["environment"]["mcpServers"]["a2a-subagents"]["transport"];
    let url: http::Uri = transport["url"].as_str().context("the probe was given no tools")?.parse()?;
    let route = Route::post(url.path())
        .with_header(
            "authorization",
            transport["headers"]["Authorization"].as_str().context("the tools have no key")?,
        )
        .with_header("accept", "application/json, text/event-stream");

    let mut wait = build_action_params(
        json!({"run": {"program": "sh", "args": ["-c", "echo $((6 * 7)) begun; exec sleep 600"]}}),
    );
    wait["message"]["contextId"] = task["contextId"].clone();
    let turn = client.submit(wait).await?;
    Stream::subscribe(server.address, &turn).await?.read_until("42 begun").await?;
    let address = url.authority().context("the tools have no address")?.as_str().parse()?;
    Ok((Client::open(address, &route).await?, turn))
}
