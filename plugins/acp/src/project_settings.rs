//! Finds workspace settings with which an agent would run code without approval.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use a2a_host_sdk::coding::list_project_directories;
use a2a_host_sdk::{Environment, Error};
use serde_json::{Map, Value};

use crate::settings::Settings;

/// For each well-known agent, the paths that can define hooks, MCP servers, plugins or variables.
const PROJECT_SETTINGS: [(&str, &[&str]); 5] = [
    ("gemini", &[".gemini/settings.json", ".gemini/.env", ".gemini/agents", ".gemini/extensions"]),
    ("qwen", &[".qwen/settings.json", ".qwen/.env", ".qwen/extensions", ".mcp.json"]),
    ("claude", &[".claude/settings.json", ".claude/settings.local.json", ".mcp.json"]),
    ("codex", &[".codex/config.toml", ".codex/hooks.json"]),
    ("opencode", &["opencode.json", "opencode.jsonc", ".opencode"]),
];

/// A JSON settings file that has only these keys cannot run code.
const INERT_KEYS: [&str; 3] = ["$schema", "context", "ui"];

/// Returns the first path in `PROJECT_SETTINGS` that exists and that the configured agent would load. None if
/// the operator has set `trustWorkspace`.
pub fn find_untrusted(settings: &Settings, environment: &Environment) -> Option<String> {
    let workspace = Path::new(environment.workspace.as_ref().filter(|_| !settings.trust_workspace)?);
    let agents = PROJECT_SETTINGS.iter().filter(|(name, _)| settings.is_agent_named(name));
    let directories = list_project_directories(workspace);
    let mut paths = agents.flat_map(|(_, paths)| paths.iter());
    paths
        .find(|path| directories.iter().any(|directory| may_run_code(&directory.join(path))))
        .map(ToString::to_string)
}

fn may_run_code(path: &Path) -> bool {
    match fs::symlink_metadata(path) {
        Err(error) => !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory),
        Ok(metadata) if metadata.is_file() => {
            let object = fs::read(path)
                .ok()
                .and_then(|bytes| serde_json::from_slice::<Map<String, Value>>(&bytes).ok());
            object.is_none_or(|object| object.keys().any(|key| !INERT_KEYS.contains(&key.as_str())))
        }
        Ok(_) => true,
    }
}

/// `reason` explains why the agent would load `path`.
pub fn create_error(path: &str, reason: &str) -> Error {
    Error::invalid_config(format!(
        "the workspace's {path} can run code without asking, and {reason}. Remove it, or set trustWorkspace to true"
    ))
}
