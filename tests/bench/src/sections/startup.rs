//! Startup time, idle memory, and the time to load a newly copied plugin.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::bench::Bench;
use crate::client::{build_text_params, check_answer, get_answer};
use crate::load::measure_short_send_rate;
use crate::report::{format_ms, format_verdict, print_table_header, row};
use crate::server::{HostDirectory, Memory, Store};
use crate::timing::measure_median;

const START_COUNT: usize = 9;
const IDLE_DELAY: Duration = Duration::from_secs(1);
const READY_TARGET: Duration = Duration::from_millis(50);
const IDLE_TARGET_MB: f64 = 30.0;
const LOAD_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Startup {
    cold: Duration,
    warm: Duration,
    idle: Memory,
}

pub fn print_header() {
    print_table_header(&[
        "Plugins",
        "First start",
        "With compiled code cached",
        "Idle",
        "Anonymous",
        "File-backed",
    ]);
}

impl Startup {
    /// No host may have run in `host_directory`, and the default backend must echo.
    pub async fn measure(host_directory: &HostDirectory, config: Value, plugins: usize) -> Result<Self> {
        let time_start = async || {
            let server = host_directory.start_host(config.clone())?;
            let compiled = fs::read_dir(host_directory.path("data/cache"))?.count();
            ensure!(compiled >= plugins, "it was ready before it had compiled");
            check_answer(
                &get_answer(&server.connect().await?.send(build_text_params("hello")).await?.0),
                "hello",
            )?;
            let startup_time = server.startup_time;
            server.stop()?;
            Ok(startup_time)
        };
        let (cold, warm) = (time_start().await?, measure_median(START_COUNT, &time_start).await?);
        let server = host_directory.start_host(config)?;
        tokio::time::sleep(IDLE_DELAY).await;
        let idle = server.read_memory()?;
        server.stop()?;
        Ok(Self { cold, warm, idle })
    }

    pub fn print(&self, name: &str) {
        let (Memory { resident_mb, anonymous_mb }, mb) = (self.idle, |mb| format!("{mb:.1} MB"));
        row![
            name,
            format_ms(self.cold),
            format_ms(self.warm),
            mb(resident_mb),
            mb(anonymous_mb),
            mb(resident_mb - anonymous_mb)
        ];
    }
}

pub async fn measure_bundled(bench: &Bench) -> Result<()> {
    let host_directory = bench.create_directory()?;
    let start = Startup::measure(&host_directory, json!({}), 1).await?;
    print_header();
    start.print("`echo`");
    println!(
        "\n{}. {}.",
        format_verdict(&format!("Ready in under {READY_TARGET:?}"), start.warm < READY_TARGET),
        format_verdict(&format!("Idle under {IDLE_TARGET_MB} MB"), start.idle.resident_mb < IDLE_TARGET_MB)
    );

    let (server, plugin) = (host_directory.start_host(json!({}))?, bench.read_test_plugin("scripted")?);
    let (mut client, start_time) = (server.connect().await?, Instant::now());
    host_directory.copy_plugin("scripted", &plugin)?;
    host_directory.configure(json!({"backends": {"scripted": {"config": {"prefix": "dropped in: "}}}}))?;
    while get_answer(&client.send(build_text_params("hello")).await?.0) != "dropped in: hello" {
        ensure!(start_time.elapsed() < LOAD_TIMEOUT, "the plugin never answered");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    println!(
        "A Rust plugin of {} KB answered {} after it was copied in.",
        plugin.len() >> 10,
        format_ms(start_time.elapsed())
    );
    Ok(())
}

/// Each plugin is a separate file and backend. `echo` serves the requests.
pub async fn measure_many_plugins(bench: &Bench) -> Result<()> {
    let mut rates = Vec::new();
    print_header();
    for count in [1, 100] {
        let (host_directory, mut config) =
            (bench.create_directory()?, Store::Memory.apply_to(json!({"backend": "echo"})));
        for name in (0..count).map(|index| format!("probe-{index}")) {
            host_directory.copy_plugin(&name, &bench.build_probe_variant(&name, "1")?)?;
            config["backends"][&name] = json!({});
        }
        Startup::measure(&host_directory, config.clone(), count).await?.print(&count.to_string());
        rates.push((
            count,
            measure_short_send_rate(bench, || host_directory.start_host(config.clone())).await?,
        ));
    }
    print_table_header(&["Plugins", "Tasks a second"]);
    rates.into_iter().for_each(|(count, rate)| row![count, rate]);
    Ok(())
}
