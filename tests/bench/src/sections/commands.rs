//! Each command that needs no compiler and no network, on one core, beside a running host.

use std::fs::{self, File};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::stored::PopulatedHosts;
use crate::bench::Bench;
use crate::client::{build_send_params, check_contains};
use crate::dialect::generate_text;
use crate::report::{format_ms, print_table_header, row};
use crate::server::HostDirectory;
use crate::timing::median;

const RUN_COUNT: usize = 6;

/// Commands in order, each with its expected output. `$N` is the run index.
type Script = [(&'static str, &'static str)];

const GENERAL_SCRIPT: &Script = &[
    ("completions bash", "_a2a__host()"),
    ("init $N.toml --backend echo", "Wrote $N.toml"),
    ("schema", r#""plugin.scripted""#),
    ("check", "answers with scripted"),
    ("console", "/console#ticket="),
    ("send hello", "hello"),
    ("send < 1MB.txt", "$TEXT"),
    ("task cancel $TASK", "$TASK"),
    ("key new key$N", "a2a_"),
    ("key list", "key$N"),
    ("key revoke key$N", "Revoked the key of key$N"),
    ("key signing $N.jwk", "Made the key"),
    ("plugin list", "scripted"),
    ("plugin inspect echo", "chunkBytes"),
    ("plugin install first.wasm --yes", "Installed copy 1"),
    ("plugin install second.wasm --yes", "Installed copy 2"),
    ("plugin rollback copy", "copy 1"),
    ("plugin grant copy", "Approved copy"),
    ("plugin test copy", "ok      a canceled turn ends"),
    ("plugin remove copy", "Removed"),
    ("plugin new project$N --lang rust", "Made the backend project$N"),
];

const STORE_SCRIPT: &Script = &[
    ("task list", "completed"),
    ("task show $TASK", "fetch 0"),
    ("backup $N.db", "Backed up the store"),
    ("check", "ok      store"),
];

pub async fn measure_general(bench: &Bench) -> Result<()> {
    let (host_directory, text) = (bench.create_directory_with("scripted")?, generate_text(1_000_000));
    fs::write(host_directory.path("first.wasm"), bench.build_probe_variant("copy", "1")?)?;
    fs::write(host_directory.path("second.wasm"), bench.build_probe_variant("copy", "2")?)?;
    fs::write(host_directory.path("1MB.txt"), &text)?;
    let server = host_directory.start_host(json!({"backend": "scripted"}))?;
    let (mut client, mut waiting) = (server.connect().await?, Vec::new());
    for _ in 0..RUN_COUNT {
        waiting.push(
            client.submit(build_send_params(json!({"data": {"steps": [{"sleepMs": 500_000}]}}))).await?,
        );
    }
    print_script("Command", &host_directory, GENERAL_SCRIPT, &waiting, text.trim_end())
}

pub async fn measure_on_stores(bench: &Bench, stores: &mut PopulatedHosts) -> Result<()> {
    stores.get_or_populate(bench).await?.iter().try_for_each(|populated| {
        let title = format!("Command, at {} tasks", populated.tasks.len());
        print_script(&title, &populated.server.host_directory, STORE_SCRIPT, &populated.tasks, "")
    })
}

/// Each run uses one of `tasks`. The first run may have to compile plugins.
fn print_script(
    title: &str,
    host_directory: &HostDirectory,
    script: &Script,
    tasks: &[String],
    text: &str,
) -> Result<()> {
    let mut times = vec![Vec::new(); script.len()];
    for (run, task) in tasks.iter().take(RUN_COUNT).enumerate() {
        let substitute =
            |line: &str| line.replace("$N", &run.to_string()).replace("$TASK", task).replace("$TEXT", text);
        for ((line, expected), times) in script.iter().zip(&mut times) {
            let (arguments, input) = line.split_once(" < ").unzip();
            let mut command = host_directory.build_command(substitute(arguments.unwrap_or(line)).split(' '));
            if let Some(file) = input {
                command.stdin(File::open(host_directory.path(file))?);
            }
            let start_time = Instant::now();
            let output = command.output()?;
            times.push(start_time.elapsed());
            ensure!(output.status.success(), "{line} failed: {}", String::from_utf8_lossy(&output.stderr));
            check_contains(&output.stdout, &substitute(expected)).context(*line)?;
        }
    }
    print_table_header(&[title, "First run", "Median of the others"]);
    for ((line, _), times) in script.iter().zip(times) {
        row![format!("`{line}`"), format_ms(times[0]), format_ms(median(&times[1..]))];
    }
    Ok(())
}
