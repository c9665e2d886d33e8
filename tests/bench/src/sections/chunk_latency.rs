//! The latency of a token from a paced model, through the `model` plugin, to the client, including any
//! batching delay.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;

use crate::bench::Bench;
use crate::client::{COMPLETED, JSON_RPC, Stream, build_rpc_request, build_text_params, check_contains};
use crate::connection::Route;
use crate::load::keep_core_busy;
use crate::mock::{MockServer, PACED_TOKENS, TIMESTAMP_MARKER, build_completions_path, read_clock};
use crate::report::{format_ms, format_verdict, print_table_header, row};
use crate::server::Store;
use crate::timing::{median, percentile};

const STREAM_COUNT: usize = 20;
const TARGET: Duration = Duration::from_millis(1);

pub async fn print(bench: &Bench) -> Result<()> {
    let (host_directory, model) = (bench.create_directory()?, MockServer::start_model().await?);
    print_table_header(&["Tokens", "A stream's first", "Median", "p99", "Longest", "Over 1 ms", "Target"]);
    print_row("Directly", model.address, &build_completions_path("/paced"), "[DONE]").await?;
    for store in Store::BOTH {
        let server = host_directory
            .start_host(store.apply_to(json!({"backends": {"model": model.backend("/paced")}})))?;
        print_row(&format!("Through the host, {store}"), server.address, JSON_RPC, COMPLETED).await?;
    }
    Ok(())
}

async fn print_row(name: &str, address: SocketAddr, path: &str, end: &str) -> Result<()> {
    let (_busy_loop, mut streams) = (keep_core_busy(), Vec::new());
    for _ in 0..=STREAM_COUNT {
        streams.push(measure_latencies(address, path, end).await?);
    }
    // The first stream is a warm-up.
    let streams = &streams[1..];
    let (firsts, all): (Vec<_>, _) =
        (streams.iter().map(|latencies| latencies[0]).collect(), streams.concat());
    let late = all.iter().filter(|latency| **latency > TARGET).count();
    let [p50, p99, longest] = [50, 99, 100].map(|percent| format_ms(percentile(&all, percent)));
    let count = format!("{late} of {}", all.len());
    row![name, format_ms(median(&firsts)), p50, p99, longest, count, format_verdict("none over", late == 0)];
    Ok(())
}

async fn measure_latencies(address: SocketAddr, path: &str, end: &str) -> Result<Vec<Duration>> {
    let request = build_rpc_request("SendStreamingMessage", build_text_params("hello")).to_string();
    let mut stream = Stream::open(address, &Route::post(path), request.as_bytes()).await?;
    let (mut timestamps, mut latencies, mut offset) = (Vec::new(), Vec::new(), 0);
    while stream.read_chunk().await? {
        let (now, chunk) = (read_clock(), str::from_utf8(&stream.received[offset..])?);
        for token in chunk.split(TIMESTAMP_MARKER).skip(1) {
            let timestamp = Duration::from_micros(token.split(' ').next().unwrap_or_default().parse()?);
            timestamps.push(timestamp);
            latencies.push(now - timestamp);
        }
        offset = stream.received.len();
    }
    check_contains(&stream.received, end)?;
    ensure!(
        timestamps.len() == PACED_TOKENS && timestamps.is_sorted_by(|a, b| a < b),
        "tokens were lost or out of order"
    );
    Ok(latencies)
}
