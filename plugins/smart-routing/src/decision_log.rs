use a2a_host_sdk::{LogFilter, Part, Result, Turn};
use a2a_host_sdk_skill::words::{paragraphs, table, usd};
use serde_json::json;

pub fn report_decisions(turn: &Turn, filter: LogFilter) -> Result<()> {
    let decisions = turn.decisions(filter)?;
    let rows = decisions.iter().map(|entry| {
        let (record, get_text) =
            (&entry.record, |key| entry.record[key].as_str().unwrap_or("none").to_owned());
        let result = match (&record["dryRun"], &record["success"]) {
            (dry_run, _) if dry_run == true => "dry run",
            (_, success) if success == true => "answered",
            _ => "failed",
        };
        let (latency, cost) = (record["latencyMs"].to_string(), usd(record["cost"].as_f64()));
        [
            entry.time.clone(),
            entry.caller.clone(),
            get_text("comboId"),
            get_text("providerSelected"),
            result.into(),
            latency,
            cost,
        ]
    });
    turn.text(&paragraphs([
        &*format!("**Routing decisions: {}**, newest first.", decisions.len()),
        &table(["Time", "Caller", "Combo", "Provider", "Result", "ms", "Cost"], rows),
    ]))?;
    turn.artifact("report", &[Part::data(&json!({ "decisions": decisions }))?], true)
}
