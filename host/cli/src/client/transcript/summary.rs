//! The lines that end a task's transcript: files changed, time and cost.

use std::collections::BTreeMap;

use a2a_host_domain::Timestamp;
use serde_json::Value;

const MAX_LISTED_FILES: usize = 20;

#[derive(Default)]
pub struct Summary {
    /// A task with no tool call, patch or model call gets no summary.
    pub has_tool_calls: bool,
    patch: Vec<u8>,
    usage: Value,
    /// The timestamps of the first and the latest status.
    time_range: Option<(Timestamp, Timestamp)>,
}

#[derive(Default)]
struct FileChanges {
    added_lines: usize,
    removed_lines: usize,
    is_binary: bool,
}

impl Summary {
    pub fn add_patch(&mut self, bytes: &[u8]) {
        self.patch.extend(bytes);
    }

    pub fn add_status(&mut self, task_or_update: &Value) {
        if let Some(usage) = task_or_update["metadata"].get("x-usage") {
            self.usage = usage.clone();
        }
        if let Some(time) = task_or_update["status"]["timestamp"].as_str().and_then(|text| text.parse().ok())
        {
            self.time_range = Some((self.time_range.map_or(time, |(start, _)| start), time));
        }
    }

    pub fn format_lines(&self) -> Vec<String> {
        if !self.has_tool_calls && self.patch.is_empty() && self.usage.is_null() {
            return Vec::new();
        }
        let mut lines = format_file_changes(&String::from_utf8_lossy(&self.patch));
        let duration_ms =
            self.usage["durationMs"].as_i64().or(self.time_range.map(|(start, end)| end.0 - start.0));
        let mut fields = vec![format!("Took {}", format_duration(duration_ms.unwrap_or(0)))];
        if !self.usage.is_null() {
            let get_count = |key| self.usage[key].as_u64().unwrap_or(0);
            let input_keys = ["inputTokens", "cacheReadTokens", "cacheWriteTokens"];
            let input_count = input_keys.map(get_count).into_iter().fold(0, u64::saturating_add);
            fields.push(format!("{input_count} tokens in, {} out", get_count("outputTokens")));
            fields.push(match self.usage["cost"].as_f64() {
                Some(cost) if cost >= 1.0 => format!("cost ${cost:.2}"),
                Some(cost) => format!("cost ${cost:.4}"),
                None => "cost unknown".into(),
            });
        }
        lines.push(format!("{}.", fields.join("; ")));
        lines
    }
}

fn format_file_changes(patch: &str) -> Vec<String> {
    let mut files: BTreeMap<&str, FileChanges> = BTreeMap::new();
    let (mut path, mut is_in_hunk) = ("", false);
    for line in patch.lines() {
        if let Some(paths) = line.strip_prefix("diff --git ") {
            // A patch has no renames, so the header is the same path twice, with different prefixes.
            let new_path = paths.get(paths.len() / 2 + 1..).unwrap_or(paths).trim_matches('"');
            (path, is_in_hunk) = (new_path.strip_prefix("b/").unwrap_or(new_path), false);
        }
        let changes = files.entry(path).or_default();
        changes.added_lines += usize::from(is_in_hunk && line.starts_with('+'));
        changes.removed_lines += usize::from(is_in_hunk && line.starts_with('-'));
        changes.is_binary |= line == "GIT binary patch";
        is_in_hunk |= line.starts_with("@@ ");
    }
    let mut lines = match files.len() {
        0 => return Vec::new(),
        1 => vec!["Changed 1 file:".into()],
        file_count => vec![format!("Changed {file_count} files:")],
    };
    lines.extend(files.iter().take(MAX_LISTED_FILES).map(|(path, changes)| match changes.is_binary {
        true => format!("  {path} (binary)"),
        false => format!("  {path} (+{} -{})", changes.added_lines, changes.removed_lines),
    }));
    lines.extend(
        (files.len() > MAX_LISTED_FILES).then(|| format!("  … {} more", files.len() - MAX_LISTED_FILES)),
    );
    lines
}

fn format_duration(duration_ms: i64) -> String {
    match duration_ms / 1000 {
        ..60 => format!("{:.1} s", duration_ms as f64 / 1000.0),
        seconds => format!("{} min {} s", seconds / 60, seconds % 60),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn summary_lists_files_time_and_cost() {
        let mut summary = Summary::default();
        summary.add_status(&json!({ "status": { "timestamp": "2027-01-01T00:00:00.000Z" } }));
        summary.add_status(&json!({ "status": { "timestamp": "2027-01-01T00:01:05.000Z" } }));
        assert_eq!(summary.format_lines(), [""; 0]);

        summary.add_patch(
            b"diff --git a/x b/y b/x b/y\n--- a/x b/y\n+++ b/x b/y\n@@ -1 +1,2 @@\n--- old\n+++ new\n+two\n",
        );
        summary.add_patch(b"diff --git \"a/\\t.png\" \"b/\\t.png\"\nGIT binary patch\nliteral 1\n");
        let expected = ["Changed 2 files:", "  \\t.png (binary)", "  x b/y (+2 -1)", "Took 1 min 5 s."];
        assert_eq!(summary.format_lines(), expected);

        for (cost, expected) in [(json!(0.01234), "cost $0.0123."), (json!(null), "cost unknown.")] {
            let usage = json!({ "inputTokens": 7, "cacheReadTokens": 3, "outputTokens": 2, "durationMs": 1500, "cost": cost });
            summary.add_status(&json!({ "metadata": { "x-usage": usage } }));
            assert_eq!(summary.format_lines()[3], format!("Took 1.5 s; 10 tokens in, 2 out; {expected}"));
        }
    }
}
