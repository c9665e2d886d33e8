//! Derives the effect of a tool call from the tool's name and input.
//!
//! The host offers `always` for the calls that are recognized here, whichever plugin makes them. Names are
//! compared without case and underscores.

use serde_json::Value;

use crate::{ChangeKind, FileChange};

/// The `tool` of the permission request that the host creates for a blocked origin.
pub const NETWORK_TOOL: &str = "a2a-host:network";

const SHELL_TOOLS: [&str; 6] = ["bash", "shell", "execute", "execcommand", "runcommand", "runshellcommand"];
const COMMAND_KEYS: [&str; 3] = ["command", "fullCommandText", "CommandLine"];
const PATH_KEYS: [&str; 6] = ["file_path", "filePath", "path", "notebook_path", "TargetFile", "fileName"];

fn normalize_name(tool: &str) -> String {
    tool.to_lowercase().replace('_', "")
}

/// Also true for a sub-agent's request, whose tool is `AGENT/TOOL`.
pub fn is_network_tool(tool: &str) -> bool {
    tool.rsplit('/').next() == Some(NETWORK_TOOL)
}

pub fn is_shell_tool(tool: &str) -> bool {
    SHELL_TOOLS.contains(&normalize_name(tool).as_str())
}

/// An ACP call without a name has its arguments under `input`, beside its `title`.
fn get_arguments(input: &Value) -> &Value {
    input.get("input").filter(|inner| inner.is_object() && input.get("title").is_some()).unwrap_or(input)
}

/// Returns the script that a shell tool call runs. None if `input` has no script or several.
pub fn get_shell_script<'a>(tool: &str, input: &'a Value) -> Option<&'a str> {
    if !is_shell_tool(tool) {
        return None;
    }
    let arguments = get_arguments(input);
    let mut scripts = COMMAND_KEYS.iter().filter_map(|key| arguments.get(key));
    match (scripts.next(), scripts.next()) {
        (Some(script), None) => script.as_str(),
        // An ACP agent that sends no arguments, such as Gemini CLI, has the script as the title.
        (None, _) if tool == "execute" => arguments["title"].as_str(),
        _ => None,
    }
}

/// Returns every file that an editing tool call writes. Empty for any other tool.
pub fn list_file_changes(tool: &str, input: &Value) -> Vec<FileChange> {
    let default_kind = match normalize_name(tool).as_str() {
        "create" | "createfile" => ChangeKind::Add,
        "edit" | "editfile" | "replace" | "replacefilecontent" | "multiedit" | "notebookedit" | "write"
        | "applypatch" => ChangeKind::Update,
        _ => return Vec::new(),
    };
    let arguments = get_arguments(input);
    let entries = ["changes", "content"].into_iter().filter_map(|key| arguments[key].as_array()).flatten();
    let mut changes = Vec::new();
    for entry in entries.chain([arguments]) {
        let kind = serde_json::from_value(entry["kind"]["type"].clone()).unwrap_or(default_kind);
        let paths = PATH_KEYS.iter().map(|key| (&entry[key], kind));
        for (path, kind) in paths.chain([(&entry["kind"]["move_path"], ChangeKind::Add)]) {
            changes.extend(path.as_str().map(|path| FileChange { path: path.into(), kind }));
        }
    }
    changes
}
