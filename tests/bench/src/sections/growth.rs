//! The same work at several sizes. The cost of a unit should not rise with the size.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use serde_json::{Value, json};

use crate::bench::Bench;
use crate::client::{Client, Stream, check_answer, check_contains, check_updates, get_answer};
use crate::client::{
    build_send_params, build_text_params, get_task_id, measure_median_latency, next_serial, split_events,
};
use crate::dialect::{CHUNK_BYTES, Dialect, Exchange, SHORT_BYTES, generate_text};
use crate::mock::MockServer;
use crate::report::{format_ms, format_ratio, print_table_header, row};
use crate::server::{HostDirectory, Server, Store};
use crate::timing::{measure_median, median};

const SAMPLE_COUNT: usize = 7;
/// A turn's time is the median of the turns within this distance.
const NEARBY_TURNS: usize = 5;
const TURNS: [usize; 3] = [10, 100, 1000];
const CHUNKS_TO_SUBSCRIBERS: usize = 100;
const WATCHED_TASKS: usize = 100;
const IDLE_SUBSCRIBERS: usize = 10_000;

async fn print_growth(
    host_directory: &HostDirectory,
    config: Value,
    units: &str,
    sizes: &[usize],
    time: impl AsyncFn(&Server, usize) -> Result<Duration>,
) -> Result<()> {
    print_table_header(&["Store", units, "Time", "For each", "To the row above"]);
    for store in Store::BOTH {
        let (server, mut previous) = (host_directory.start_host(store.apply_to(config.clone()))?, None);
        for &size in sizes {
            let elapsed = time(&server, size).await?;
            let unit_time = elapsed / size as u32;
            let change = previous.replace(unit_time).map(|previous| format_ratio(unit_time, previous));
            row![
                store,
                size,
                format_ms(elapsed),
                format!("{:.2} µs", unit_time.as_secs_f64() * 1e6),
                change.unwrap_or_default()
            ];
        }
    }
    Ok(())
}

pub async fn measure_streams(bench: &Bench) -> Result<()> {
    let config = json!({"backends": {"echo": {"config": {"chunkBytes": CHUNK_BYTES}}}});
    print_growth(
        &bench.create_directory()?,
        config,
        "Chunks",
        &[1000, 10_000, 100_000],
        async |server, chunks| {
            measure_median_latency(server.address, &Exchange::stream(Dialect::JsonRpc, chunks)?, SAMPLE_COUNT)
                .await
        },
    )
    .await
}

pub async fn measure_messages(bench: &Bench) -> Result<()> {
    print_growth(&bench.create_directory()?, json!({}), "KB", &[100, 1000, 10_000], async |server, kb| {
        measure_median_latency(server.address, &Exchange::send(Dialect::JsonRpc, kb * 1000)?, SAMPLE_COUNT)
            .await
    })
    .await
}

/// Subscribes to a paused task, and measures from the reply until every subscriber has received the last
/// event.
pub async fn measure_subscribers(bench: &Bench) -> Result<()> {
    let chunks: Vec<_> = (0..CHUNKS_TO_SUBSCRIBERS).map(|index| format!("{index:CHUNK_BYTES$}")).collect();
    let pause = json!({"ask": {"kind": "permission", "tool": "go-on", "input": {}}});
    let steps: Value = [pause].into_iter().chain(chunks.iter().map(|chunk| json!({"text": chunk}))).collect();
    let expected = format!("accepted:yes{}", chunks.concat());
    let measure_fan_out = async |server: &Server, count| {
        let mut client = server.connect().await?;
        let (paused, _) =
            client.call("SendMessage", build_send_params(json!({"data": {"steps": steps}}))).await?;
        let task = get_task_id(&paused["task"])?;
        let mut streams = subscribe(server, std::iter::repeat_n(&task, count)).await?;
        let (mut approval, start_time) = (build_text_params("yes"), Instant::now());
        approval["message"]["taskId"] = task.into();
        client.submit(approval).await?;
        try_join_all(streams.iter_mut().map(Stream::read_remaining)).await?;
        let elapsed = start_time.elapsed();
        streams.iter().try_for_each(|stream| check_updates(split_events(&stream.received), &expected))?;
        Ok(elapsed)
    };
    let (host_directory, config) = (bench.create_directory_with("scripted")?, json!({"backend": "scripted"}));
    let units = format!("Subscribers to {CHUNKS_TO_SUBSCRIBERS} chunks");
    print_growth(&host_directory, config, &units, &[1, 100, 1000], async |server, count| {
        measure_median(SAMPLE_COUNT, async || measure_fan_out(server, count).await).await
    })
    .await
}

pub async fn measure_idle_subscribers(bench: &Bench) -> Result<()> {
    let server = bench
        .create_directory()?
        .start_host(json!({"backends": {"echo": {"config": {"delayMs": 500_000}}}}))?;
    let (mut client, mut tasks) = (server.connect().await?, Vec::new());
    for _ in 0..WATCHED_TASKS {
        tasks.push(client.submit(build_text_params("wait")).await?);
    }
    let before = server.read_memory()?.resident_mb;
    let mut streams = subscribe(&server, tasks.iter().cycle().take(IDLE_SUBSCRIBERS)).await?;
    let each_kb = (server.read_memory()?.resident_mb - before) * 1024.0 / IDLE_SUBSCRIBERS as f64;

    let (mut client, start_time) = (server.connect().await?, Instant::now());
    for task in &tasks {
        client.call("CancelTask", json!({"id": task})).await?;
    }
    try_join_all(streams.iter_mut().map(Stream::read_remaining)).await?;
    let cancel_time = format_ms(start_time.elapsed());
    streams.iter().try_for_each(|stream| check_contains(&stream.received, "TASK_STATE_CANCELED"))?;
    print_table_header(&[
        "Subscribers",
        "Tasks",
        "Memory for each",
        "Canceling the tasks and telling them all",
    ]);
    row![IDLE_SUBSCRIBERS, WATCHED_TASKS, format!("{each_kb:.1} KB"), cancel_time];
    Ok(())
}

async fn subscribe(server: &Server, tasks: impl Iterator<Item = &String>) -> Result<Vec<Stream>> {
    let mut streams = Vec::new();
    for task in tasks {
        streams.push(Stream::subscribe(server.address, task).await?);
    }
    Ok(streams)
}

/// `echo` reads no history. The model's answer is the number of messages that it was sent.
pub async fn measure_conversations(bench: &Bench) -> Result<()> {
    let (host_directory, model, text) =
        (bench.create_directory()?, MockServer::start_model().await?, generate_text(SHORT_BYTES));
    print_table_header(&["Backend", "Store", "Turn 10", "Turn 100", "Turn 1,000", "Last to first"]);
    for history in [None, Some(100), Some(1000)] {
        let (mut name, mut config) = ("`echo`".to_owned(), json!({}));
        if let Some(turns) = history {
            name = format!("`model`, sending {turns} turns");
            config["backends"]["model"] = model.backend("/counting");
            config["backends"]["model"]["config"]["historyTurns"] = turns.into();
        }
        let answer = |earlier: usize| {
            history.map_or(text.clone(), |max_turns| (2 * earlier.min(max_turns) + 1).to_string())
        };
        for store in Store::BOTH {
            let server = host_directory.start_host(store.apply_to(config.clone()))?;
            let mut client = server.connect().await?;
            // The first conversation warms the host up.
            measure_turns(&mut client, TURNS[1], &text, answer).await?;
            let times = measure_turns(&mut client, TURNS[2] + NEARBY_TURNS, &text, answer).await?;
            let [first, middle, last] =
                TURNS.map(|turn| median(&times[turn - 1 - NEARBY_TURNS..turn + NEARBY_TURNS]));
            row![
                name,
                store,
                format_ms(first),
                format_ms(middle),
                format_ms(last),
                format_ratio(last, first)
            ];
        }
    }
    Ok(())
}

/// Times each turn. `answer` maps the number of earlier turns to the expected answer.
async fn measure_turns(
    client: &mut Client,
    turns: usize,
    text: &str,
    answer: impl Fn(usize) -> String,
) -> Result<Vec<Duration>> {
    let (context, mut times) = (format!("c{}", next_serial()), Vec::new());
    for earlier in 0..turns {
        let mut params = build_text_params(text);
        params["message"]["contextId"] = context.as_str().into();
        let (task, elapsed) = client.send(params).await?;
        ensure!(task["contextId"] == context, "the task is in another conversation");
        check_answer(&get_answer(&task), &answer(earlier))?;
        times.push(elapsed);
    }
    Ok(times)
}
