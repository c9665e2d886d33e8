//! One plugin of each language: the start with and without compiled code, and tasks a second.

use std::fs;

use anyhow::Result;
use serde_json::json;

use super::startup::{self, Startup};
use crate::bench::Bench;
use crate::load::measure_short_send_rate;
use crate::report::{print_table_header, row};
use crate::server::Store;

const PLUGINS: [(&str, &str); 3] =
    [("Rust", "echo-rust"), ("Python", "echo-python"), ("JavaScript", "echo-js")];

pub async fn print(bench: &Bench) -> Result<()> {
    let Some(built) = &bench.options.languages else {
        println!("\nThe plugins of each language need --languages.");
        return Ok(());
    };
    let file = |plugin: &str| built.join(plugin).with_extension("wasm");
    let host_directory = bench.create_directory()?;
    for (_, plugin) in PLUGINS {
        host_directory.copy_plugin(plugin, &fs::read(file(plugin))?)?;
    }
    let config = |backend: &str, lifetime: &str| {
        let mut config = json!({"backend": backend});
        for (_, plugin) in PLUGINS {
            config["backends"][plugin] = json!({"lifetime": lifetime, "config": {"prefix": ""}});
        }
        Store::Memory.apply_to(config)
    };
    startup::print_header();
    Startup::measure(&host_directory, config(PLUGINS[0].1, "task"), PLUGINS.len())
        .await?
        .print("One of each language");

    print_table_header(&[
        "Language",
        "Component",
        "Tasks a second, instances reused",
        "With a fresh instance each",
    ]);
    for (language, plugin) in PLUGINS {
        let rate = async |lifetime| {
            measure_short_send_rate(bench, || host_directory.start_host(config(plugin, lifetime))).await
        };
        let size = format!("{:.1} MB", fs::metadata(file(plugin))?.len() as f64 / 1e6);
        row![language, size, rate("caller").await?, rate("task").await?];
    }
    Ok(())
}
