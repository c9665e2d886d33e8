//! The routes that the console, a scraper and a new client read, among few tasks and among many.

use std::time::Duration;

use anyhow::{Context, Result};

use super::stored::{PopulatedHost, PopulatedHosts};
use crate::bench::Bench;
use crate::client::{COMPLETED, Client, check_contains};
use crate::connection::Route;
use crate::report::{format_ms, format_ratio, print_table_header, row};
use crate::server::{KEY, OPERATOR_KEY};
use crate::timing::measure_median;

const SAMPLE_COUNT: usize = 21;
const PAGE: &str = "/api/a2a/tasks/history?preview=true&limit=50";
const ALL: &str = r#""total":TOTAL,"#;
const NONE: &str = r#""total":0,"#;

/// Each path, the key to use and the expected substring. The words in capitals are placeholders.
const QUERIES: &[(&str, &str, &str)] = &[
    ("/.well-known/agent-card.json", KEY, r#""supportedInterfaces""#),
    ("/metrics", OPERATOR_KEY, r#"turn_duration_seconds_count{agent="agent",backend="echo"} TOTAL"#),
    ("/console", OPERATOR_KEY, "<title>a2a-host</title>"),
    ("/status", OPERATOR_KEY, r#""ready":true"#),
    ("/api/plugins", OPERATOR_KEY, r#""serves":["backends.echo"]"#),
    ("/api/backends", OPERATOR_KEY, r#""requests":TOTAL,"#),
    ("/api/a2a/status", OPERATOR_KEY, r#""completed":TOTAL,"#),
    ("/api/a2a/status", KEY, r#""completed":TOTAL,"#),
    ("PAGE", OPERATOR_KEY, ALL),
    ("PAGE", KEY, ALL),
    ("PAGE&state=completed", OPERATOR_KEY, ALL),
    ("PAGE&state=failed", OPERATOR_KEY, NONE),
    ("PAGE&skill=unused", OPERATOR_KEY, NONE),
    ("PAGE&from=2020-01-01T00:00:00Z", OPERATOR_KEY, ALL),
    ("PAGE&offset=LAST", OPERATOR_KEY, r#""preview":"fetch 0"#),
    ("/api/a2a/tasks/ID", OPERATOR_KEY, r#""id":"ID","state":"completed""#),
    ("/api/a2a/tasks/ID/events", OPERATOR_KEY, COMPLETED),
    ("/api/a2a/tasks/ID/usage", OPERATOR_KEY, r#"{"usage":null}"#),
];

pub async fn print(bench: &Bench, stores: &mut PopulatedHosts) -> Result<()> {
    let [few, many] = &*stores.get_or_populate(bench).await?;
    let [at_few, at_many] = [few, many].map(|populated| format!("At {} tasks", populated.tasks.len()));
    println!("\n`PAGE` is `{PAGE}`.");
    print_table_header(&["GET", "Asked by", &at_few, &at_many, "Ratio"]);
    for &(path, key, expected) in QUERIES {
        let measure = async |populated| measure_route(populated, path, key, expected).await.context(path);
        let (short, long) = (measure(few).await?, measure(many).await?);
        let role = if key == KEY { "a caller" } else { "an operator" };
        row![format!("`{path}`"), role, format_ms(short), format_ms(long), format_ratio(long, short)];
    }
    Ok(())
}

async fn measure_route(
    PopulatedHost { server, tasks }: &PopulatedHost,
    path: &str,
    key: &str,
    expected: &str,
) -> Result<Duration> {
    let [path, expected] = [path, expected].map(|text| {
        let (total, last) = (tasks.len().to_string(), (tasks.len() - 1).to_string());
        text.replace("PAGE", PAGE).replace("TOTAL", &total).replace("LAST", &last).replace("ID", &tasks[0])
    });
    let mut client = Client::open(server.address, &Route::get(&path).with_key(key)).await?;
    measure_median(SAMPLE_COUNT, async || {
        let (response, elapsed) = client.exchange(b"").await?;
        check_contains(response, &expected).map(|()| elapsed)
    })
    .await
}
