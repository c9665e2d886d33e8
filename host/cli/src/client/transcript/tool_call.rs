//! Formats tool calls for display: edits as diffs, and commands with the tail of their output.

use std::collections::HashMap;

use serde_json::Value;
use similar::TextDiff;

use crate::client::json::iter_array;

/// A tool's input or result may be a whole file.
const MAX_LINE_CHARACTERS: usize = 200;
const MAX_DIFF_LINES: usize = 40;
const MAX_COMMAND_LINES: usize = 10;
const OUTPUT_TAIL_LINES: usize = 10;

/// Each vendor's names for the same argument.
const PATH_KEYS: [&str; 6] = ["file_path", "filePath", "path", "notebook_path", "TargetFile", "AbsolutePath"];
const COMMAND_KEYS: [&str; 2] = ["command", "CommandLine"];
const OLD_TEXT_KEYS: [&str; 5] = ["old_string", "oldString", "old_str", "oldText", "TargetContent"];
const NEW_TEXT_KEYS: [&str; 9] = [
    "new_string",
    "newString",
    "new_str",
    "newText",
    "ReplacementContent",
    "new_source",
    "file_text",
    "CodeContent",
    "content",
];
const EDIT_LIST_KEYS: [&str; 4] = ["changes", "edits", "content", "ReplacementChunks"];
const OUTPUT_KEYS: [&str; 4] = ["output", "text", "content", "stdout"];

#[derive(Clone, Copy, PartialEq)]
enum CallKind {
    Command,
    Edit,
    Read,
}

#[derive(Default)]
pub struct ToolCallFormatter {
    /// By call ID.
    running_calls: HashMap<String, CallKind>,
    /// The directories that paths are shown relative to, each with a trailing slash.
    root_directories: Vec<String>,
    /// Whether the latest call that ended was shown as a diff.
    pub was_last_call_an_edit: bool,
}

impl ToolCallFormatter {
    /// Takes the data of a `trace.mcp.start` artifact.
    pub fn format_start(&mut self, trace: &Value) -> String {
        let (name, arguments) = (abbreviate_value(&trace["toolName"]), &trace["arguments"]);
        if let Some(workspace) = trace["workspace"].as_str() {
            self.add_root_directory(workspace);
        }
        // ACP has only a title for the command.
        let title = arguments["title"].as_str().filter(|_| name == "execute");
        let edits = self.format_edits(arguments);
        let (kind, detail) = if !edits.is_empty() {
            (CallKind::Edit, edits.join("\n"))
        } else if let Some(command) = find_string(arguments, &COMMAND_KEYS).or(title) {
            (CallKind::Command, format!("$ {}", take_first_lines(command, MAX_COMMAND_LINES)))
        } else if let Some(path) = find_string(arguments, &PATH_KEYS).filter(|_| is_read_tool(&name)) {
            (CallKind::Read, self.relativize_path(path))
        } else {
            return format!("[{name}] {}", abbreviate_value(&self.remove_roots(arguments)));
        };
        self.running_calls.insert(trace["toolCallId"].to_string(), kind);
        format!("[{name}] {detail}")
    }

    /// Takes the data of a `trace.mcp` artifact. The result is empty if there is nothing to add.
    pub fn format_end(&mut self, trace: &Value) -> String {
        let (name, result) = (abbreviate_value(&trace["toolName"]), &trace["result"]);
        let kind = self.running_calls.remove(&trace["toolCallId"].to_string());
        let is_error = trace["isError"] == true;
        let outcome = if is_error { "failed" } else { "done" };
        self.was_last_call_an_edit = kind == Some(CallKind::Edit);
        match kind {
            Some(CallKind::Command) => {
                let exit_code = result["exitCode"].as_i64().filter(|code| *code != 0);
                let exit_code = exit_code.map(|code| format!(" exit code {code}")).unwrap_or_default();
                format!("[{name} {outcome}]{exit_code}{}", format_tail(&extract_output(result)))
            }
            Some(CallKind::Edit | CallKind::Read) if !is_error => String::new(),
            _ => format!("[{name} {outcome}] {}", abbreviate_value(&self.remove_roots(result))),
        }
    }

    /// Returns `path` relative to the workspace, or unchanged if it is outside.
    pub fn relativize_path(&mut self, path: &str) -> String {
        // The host's layout for a clone that is not mounted at the original's path, and for a private workspace.
        let components: Vec<_> = path.split('/').collect();
        let is_root = |window: &[&str]| matches!(window, ["clones", _, "tree"] | ["homes", _, "work"]);
        if let Some(index) = components.windows(3).position(is_root) {
            self.add_root_directory(&components[..index + 3].join("/"));
        }
        let relative_paths = self.root_directories.iter().filter_map(|root| path.strip_prefix(root));
        abbreviate_line(relative_paths.min_by_key(|relative| relative.len()).unwrap_or(path))
    }

    fn add_root_directory(&mut self, directory: &str) {
        let directory = format!("{}/", directory.trim_end_matches('/'));
        if directory != "/" && !self.root_directories.contains(&directory) {
            self.root_directories.push(directory);
        }
    }

    fn remove_roots(&self, value: &Value) -> Value {
        let text = value.as_str().map_or_else(|| value.to_string(), String::from);
        self.root_directories.iter().fold(text, |text, root| text.replace(root, "")).into()
    }

    /// Returns the path and diff of each edit that `arguments` describes.
    fn format_edits(&mut self, arguments: &Value) -> Vec<String> {
        let listed_edits = EDIT_LIST_KEYS.iter().flat_map(|key| iter_array(&arguments[key]));
        let format_edit = |edit: &Value| {
            let path = find_string(edit, &PATH_KEYS).or_else(|| find_string(arguments, &PATH_KEYS))?;
            // Codex's `diff` is a file's whole content unless the file is updated.
            let diff = match (edit["diff"].as_str(), edit["kind"]["type"].as_str()) {
                (Some(content), Some("add")) => format_diff("", content),
                (Some(content), Some("delete")) => format_diff(content, ""),
                (Some(diff), _) => diff.into(),
                (None, _) => {
                    let old_text = find_string(edit, &OLD_TEXT_KEYS).unwrap_or_default();
                    format_diff(old_text, find_string(edit, &NEW_TEXT_KEYS)?)
                }
            };
            Some(format!("{}\n{}", self.relativize_path(path), take_first_lines(&diff, MAX_DIFF_LINES)))
        };
        listed_edits.chain([arguments]).filter_map(format_edit).collect()
    }
}

fn is_read_tool(name: &str) -> bool {
    ["read", "read_file", "view", "view_file"].contains(&name.to_lowercase().as_str())
}

fn find_string<'a>(object: &'a Value, keys: &[&str]) -> Option<&'a str> {
    keys.iter().find_map(|key| object[key].as_str())
}

/// Hunks have no line numbers, because a tool's arguments usually hold only a fragment of the file.
fn format_diff(old_text: &str, new_text: &str) -> String {
    let [old_lines, new_lines] = [old_text, new_text].map(|text| text.lines().collect::<Vec<_>>());
    let diff = TextDiff::from_slices(&old_lines, &new_lines);
    let format_hunk = |operations: &Vec<_>| {
        let changes = operations.iter().flat_map(|operation| diff.iter_changes(operation));
        changes.map(|change| format!("{}{}\n", change.tag(), change.value())).collect::<String>()
    };
    diff.grouped_ops(3).iter().map(format_hunk).collect::<Vec<_>>().join("@@\n")
}

/// Collects the text of a command's result, which is a string, an object or a list of content blocks.
fn extract_output(result: &Value) -> String {
    match result {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(blocks) => blocks.iter().map(extract_output).collect::<Vec<_>>().join("\n"),
        _ => OUTPUT_KEYS
            .iter()
            .find_map(|key| result.get(key))
            .map_or_else(|| result.to_string(), extract_output),
    }
}

/// Each line of the result starts with a line break.
fn format_tail(output: &str) -> String {
    let lines: Vec<_> = output.trim_end().lines().collect();
    let (earlier_lines, tail) = lines.split_at(lines.len().saturating_sub(OUTPUT_TAIL_LINES));
    let ellipsis = (!earlier_lines.is_empty()).then(|| "…".into());
    let tail = tail.iter().map(|line| abbreviate_line(&strip_terminal_codes(line)));
    ellipsis.into_iter().chain(tail).map(|line| format!("\n  {line}")).collect()
}

/// Removes color codes, and the text that a progress bar overwrites with a carriage return.
fn strip_terminal_codes(line: &str) -> String {
    let mut pieces = line.trim_end_matches('\r').rsplit('\r').next().unwrap_or_default().split("\x1b[");
    let first_piece = pieces.next().unwrap_or_default();
    let remainders = pieces
        .map(|piece| piece.split_once(|c: char| c.is_ascii_alphabetic()).map_or(piece, |(_, rest)| rest));
    [first_piece].into_iter().chain(remainders).collect()
}

fn take_first_lines(text: &str, max_line_count: usize) -> String {
    let mut lines: Vec<_> = text.lines().take(max_line_count).map(abbreviate_line).collect();
    if let omitted_count @ 1.. = text.lines().count() - lines.len() {
        lines.push(format!("… {omitted_count} more lines"));
    }
    lines.join("\n")
}

fn abbreviate_line(line: &str) -> String {
    let mut line = line.replace(['\r', '\n'], " ");
    if let Some((offset, _)) = line.char_indices().nth(MAX_LINE_CHARACTERS) {
        line.replace_range(offset.., "…");
    }
    line
}

/// Returns one line of bounded length.
pub fn abbreviate_value(value: &Value) -> String {
    value.as_str().map_or_else(|| abbreviate_line(&value.to_string()), abbreviate_line)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn format_call(name: &str, arguments: Value, result: Value) -> String {
        let mut formatter = ToolCallFormatter::default();
        let trace = json!({
            "toolCallId": "1", "toolName": name, "arguments": arguments, "result": result, "workspace": "/repo",
        });
        [formatter.format_start(&trace), formatter.format_end(&trace)].join("\n")
    }

    #[test]
    fn each_vendors_edit_becomes_a_diff_with_a_relative_path() {
        let (old, new) = ("keep\nold\n", "keep\nnew\n");
        let clone_path = "/data/clones/k3/tree/src/a";
        for arguments in [
            json!({ "file_path": "/repo/src/a", "old_string": old, "new_string": new }),
            json!({ "file_path": clone_path, "edits": [{ "old_string": old, "new_string": new }] }),
            json!({ "filePath": "/repo/src/a", "oldString": old, "newString": new }),
            json!({ "path": "src/a", "old_str": old, "new_str": new }),
            json!({ "TargetFile": clone_path, "TargetContent": old, "ReplacementContent": new }),
            json!({ "content": [{ "type": "diff", "path": clone_path, "oldText": old, "newText": new }] }),
            json!({ "changes": [{ "path": clone_path, "kind": { "type": "update" }, "diff": " keep\n-old\n+new\n" }] }),
        ] {
            assert_eq!(format_call("edit", arguments, json!("ok")), "[edit] src/a\n keep\n-old\n+new\n");
        }
    }

    #[test]
    fn new_file_is_abbreviated_and_outside_path_stays_absolute() {
        let arguments = json!({ "file_path": "/repository/a", "content": "x\n".repeat(45) });
        let expected = format!("[Write] /repository/a\n{}… 5 more lines\n", "+x\n".repeat(40));
        assert_eq!(format_call("Write", arguments, json!("ok")), expected);
    }

    #[test]
    fn command_shows_the_tail_of_its_output() {
        let output = (1..=12).map(|index| format!("1%\r\x1b[1;31m{index}\x1b[0m\r\n")).collect::<String>();
        let tail: String = (3..=12).map(|index| format!("\n  {index}")).collect();
        for (result, exit_code) in [
            (json!(output), ""),
            (json!({ "output": output, "exitCode": 2 }), " exit code 2"),
            (json!([{ "type": "content", "content": { "type": "text", "text": output } }]), ""),
        ] {
            let expected = format!("[sh] $ make\n[sh done]{exit_code}\n  …{tail}");
            assert_eq!(format_call("sh", json!({ "command": "make" }), result), expected);
        }
    }
}
