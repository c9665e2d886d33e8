//! The sections in order. A failed section does not stop the others.

mod chunk_latency;
mod commands;
mod console;
mod growth;
mod interfaces;
mod languages;
mod routing;
mod startup;
mod stored;
mod throughput;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::bench::Bench;

/// Turns a missing response into a failure of its section.
const SECTION_TIMEOUT: Duration = Duration::from_secs(30 * 60);

pub async fn print(bench: &Bench) -> Result<()> {
    let mut runner = SectionRunner { bench, names: Vec::new(), run_count: 0, failed: Vec::new() };
    runner.run_section_if(throughput::is_selected(bench), throughput::NAME, throughput::print(bench)).await;
    runner.run_section("Growth of streams", growth::measure_streams(bench)).await;
    runner.run_section("Growth of messages", growth::measure_messages(bench)).await;
    runner.run_section("Growth of conversations", growth::measure_conversations(bench)).await;
    runner.run_section("Growth of subscribers", growth::measure_subscribers(bench)).await;
    runner.run_section("Idle subscribers", growth::measure_idle_subscribers(bench)).await;
    runner.run_section("A chunk's wait", chunk_latency::print(bench)).await;
    runner.run_section("Interface: a model's tokens", interfaces::measure_tokens(bench)).await;
    runner.run_section("Interface: a child's output", interfaces::measure_child_output(bench)).await;
    runner.run_section("Interface: push", interfaces::measure_push(bench)).await;
    runner.run_section("Interface: MCP tools", interfaces::measure_tools(bench)).await;
    runner.run_section("Routing", routing::measure_overhead(bench)).await;
    runner.run_section("Reports over a million calls", routing::measure_reports(bench)).await;
    runner.run_section("Languages", languages::print(bench)).await;
    runner.run_section("Start and drop-in", startup::measure_bundled(bench)).await;
    runner.run_section("Growth of plugins", startup::measure_many_plugins(bench)).await;
    runner.run_section("Commands", commands::measure_general(bench)).await;

    let mut stores = stored::PopulatedHosts::default();
    runner.run_section("Get and list", stored::compare_with_peer(bench, &mut stores)).await;
    runner.run_section("Console, metrics and card", console::print(bench, &mut stores)).await;
    runner.run_section("Commands on a full store", commands::measure_on_stores(bench, &mut stores)).await;
    runner.run_section("A million tasks", stored::measure_million_tasks(bench, stores)).await;

    ensure!(
        runner.run_count > 0,
        "--only matches no row, and none of these sections:\n{}",
        runner.names.join("\n")
    );
    ensure!(runner.failed.is_empty(), "these sections failed: {}", runner.failed.join("; "));
    Ok(())
}

struct SectionRunner<'a> {
    bench: &'a Bench,
    names: Vec<&'static str>,
    run_count: usize,
    failed: Vec<&'static str>,
}

impl SectionRunner<'_> {
    async fn run_section(&mut self, name: &'static str, work: impl Future<Output = Result<()>>) {
        self.run_section_if(self.bench.is_selected(name), name, work).await;
    }

    async fn run_section_if(
        &mut self,
        is_selected: bool,
        name: &'static str,
        work: impl Future<Output = Result<()>>,
    ) {
        self.names.push(name);
        if !is_selected {
            return;
        }
        self.run_count += 1;
        println!("\n## {name}");
        let start_time = Instant::now();
        if let Err(error) =
            tokio::time::timeout(SECTION_TIMEOUT, work).await.context("the section timed out").flatten()
        {
            println!("\n**Failed:** {error:#}");
            self.failed.push(name);
        }
        eprintln!("({:.0?})", start_time.elapsed());
    }
}
