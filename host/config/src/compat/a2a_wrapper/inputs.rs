//! a2a-wrapper's flags and environment variables. The plugins themselves read the variables that hold API keys.

use serde_json::Value;

use self::ValueKind::{Directory, Number, Switch, Text};
use super::rewriter::ConfigRewriter;
use crate::error::{CheckResult, KeyError};

const ANY_PLUGIN: &str = "";

/// One setting, with its flag and its variables.
pub struct WrapperInput {
    /// Without dashes, the usual one first. A single letter is the short form.
    pub flags: &'static [&'static str],
    pub help: &'static str,
    kind: ValueKind,
    /// For each plugin: the key, and the variables that set it, of which the last wins.
    targets: &'static [(&'static str, &'static str, &'static [&'static str])],
}

#[derive(Clone, Copy)]
enum ValueKind {
    Text,
    Number,
    /// Relative to the working directory.
    Directory,
    /// A boolean flag, with the name of its negation.
    Switch(&'static str),
}

const fn define_input(
    flags: &'static [&'static str],
    kind: ValueKind,
    help: &'static str,
    targets: &'static [(&'static str, &'static str, &'static [&'static str])],
) -> WrapperInput {
    WrapperInput { flags, help, kind, targets }
}

#[rustfmt::skip]
pub static WRAPPER_INPUTS: [WrapperInput; 29] = [
    define_input(&["workspace", "w", "working-dir"], Directory, "Where the coding agent works", &[
        ("copilot", "*.workspaceDirectory", &["WORKSPACE_DIR"]),
        ("claude", "*.workingDirectory", &["WORKSPACE_DIR"]),
        ("codex", "*.workingDirectory", &["WORKSPACE_DIR"]),
        ("antigravity", "*.workingDirectory", &["WORKSPACE_DIR"]),
        ("opencode", "*.projectDirectory", &[]),
    ]),
    define_input(&["model", "m"], Text, "The backend's model", &[
        ("copilot", "*.model", &["COPILOT_MODEL"]),
        ("opencode", "*.model", &["MODEL"]),
        ("claude", "*.model", &["CLAUDE_MODEL"]),
        ("codex", "*.model", &["CODEX_MODEL"]),
        ("antigravity", "*.model", &["GEMINI_MODEL", "ANTIGRAVITY_MODEL"]),
        (ANY_PLUGIN, "*.model", &[]),
    ]),
    define_input(&["agent-name"], Text, "The name on the card", &[(ANY_PLUGIN, "agentCard.name", &["AGENT_NAME"])]),
    define_input(&["agent-description"], Text, "The description on the card", &[(ANY_PLUGIN, "agentCard.description", &["AGENT_DESCRIPTION"])]),
    define_input(&["advertise-host"], Text, "The host name that clients use", &[(ANY_PLUGIN, "server.advertiseHost", &["ADVERTISE_HOST"])]),
    define_input(&["stream-artifacts"], Switch("no-stream-artifacts"), "Stream the answer in chunks", &[(ANY_PLUGIN, "features.streamArtifactChunks", &["STREAM_ARTIFACTS"])]),
    define_input(&["interactions"], Text, "ask, or auto to decline what no rule answers", &[(ANY_PLUGIN, "interactions.mode", &["INTERACTIONS_MODE"])]),
    define_input(&["auto-approve"], Switch("no-auto-approve"), "Approve every tool call without asking", &[
        ("opencode", "features.autoApprovePermissions", &["AUTO_APPROVE"]),
        (ANY_PLUGIN, "features.autoApprovePermissions", &[]),
    ]),
    define_input(&["auto-answer"], Switch("no-auto-answer"), "Answer each question with its first option", &[
        ("opencode", "features.autoAnswerQuestions", &["AUTO_ANSWER"]),
        (ANY_PLUGIN, "features.autoAnswerQuestions", &[]),
    ]),
    define_input(&["permission-mode"], Text, "claude: permissionMode", &[("claude", "*.permissionMode", &[])]),
    define_input(&["sandbox"], Text, "codex: sandboxMode", &[("codex", "*.sandboxMode", &[])]),
    define_input(&["cli-url"], Text, "copilot: refused", &[("copilot", "*.cliUrl", &["COPILOT_CLI_URL"])]),
    define_input(&["opencode-url"], Text, "opencode: baseUrl", &[("opencode", "*.baseUrl", &["OPENCODE_URL"])]),
    define_input(&["directory", "d"], Directory, "opencode: projectDirectory", &[("opencode", "*.projectDirectory", &["DIRECTORY"])]),
    define_input(&["agent"], Text, "opencode: agent", &[("opencode", "*.agent", &["OPENCODE_AGENT"])]),
    define_input(&["api-version"], Text, "opencode: apiVersion", &[("opencode", "*.apiVersion", &["OPENCODE_API_VERSION"])]),
    define_input(&["auth-mode"], Text, "antigravity: provider.authMode", &[("antigravity", "*.provider.authMode", &["ANTIGRAVITY_AUTH_MODE"])]),
    define_input(&["api-key"], Text, "antigravity: the key, which other users can see here", &[("antigravity", "*.apiKey", &[])]),
    define_input(&["project"], Text, "antigravity: refused", &[("antigravity", "*.provider.project", &[])]),
    define_input(&["location"], Text, "antigravity: refused", &[("antigravity", "*.provider.location", &[])]),
    define_input(&["python"], Text, "antigravity: pythonPath", &[("antigravity", "*.pythonPath", &["ANTIGRAVITY_PYTHON"])]),
    define_input(&[], Number, "", &[(ANY_PLUGIN, "server.port", &["PORT"])]),
    define_input(&[], Text, "", &[(ANY_PLUGIN, "logging.level", &["LOG_LEVEL"])]),
    define_input(&[], Text, "", &[(ANY_PLUGIN, "events.transport", &["A2A_EVENTS_TRANSPORT"])]),
    define_input(&[], Text, "", &[(ANY_PLUGIN, "events.httpUrl", &["A2A_EVENTS_HTTP_URL"])]),
    define_input(&[], Text, "", &[("claude", "*.effort", &["CLAUDE_EFFORT"])]),
    define_input(&[], Text, "", &[("copilot", "*.provider.baseUrl", &["COPILOT_PROVIDER_BASE_URL"])]),
    define_input(&[], Text, "", &[("copilot", "*.provider.type", &["COPILOT_PROVIDER_TYPE"])]),
    define_input(&[], Text, "", &[("copilot", "*.provider.wireApi", &["COPILOT_PROVIDER_WIRE_API"])]),
];

impl WrapperInput {
    /// For a flag that takes no value, the one that means the opposite.
    pub fn get_negation_flag(&self) -> Option<&'static str> {
        if let Switch(negation) = self.kind { Some(negation) } else { None }
    }

    fn find_target(&self, rewriter: &ConfigRewriter<'_>) -> Option<(&'static str, &'static [&'static str])> {
        let is_applicable = |plugin, key: &str| match plugin {
            ANY_PLUGIN => rewriter.backend.is_some() || !key.starts_with('*'),
            plugin => rewriter.uses_plugin(plugin),
        };
        let target = self.targets.iter().find(|(plugin, key, _)| is_applicable(plugin, key));
        target.map(|(_, key, variables)| (*key, *variables))
    }
}

fn set_value(
    rewriter: &mut ConfigRewriter<'_>,
    key: &str,
    kind: ValueKind,
    source_name: &str,
    text: &str,
) -> CheckResult {
    // Escaped, because the tree is expanded later.
    let literal = |text: &str| Value::from(text.replace("${", "$${"));
    let value = match kind {
        Text => literal(text),
        Number => text.parse::<u64>().map_or_else(|_| literal(text), Value::from),
        Switch(_) => (text == "true").into(),
        Directory => {
            let path =
                std::path::absolute(text).map_err(|error| KeyError::new(source_name, error.to_string()))?;
            literal(&path.to_string_lossy())
        }
    };
    if key == "features.streamArtifactChunks" {
        rewriter.take("tasks.streamAnswer");
    }
    rewriter.set(key, value);
    rewriter.record_source(key, source_name);
    Ok(())
}

fn set_from_variable(
    rewriter: &mut ConfigRewriter<'_>,
    key: &str,
    kind: ValueKind,
    name: &str,
) -> CheckResult {
    let text = rewriter.variables.get(name).map_err(|reason| KeyError::new(name, reason))?;
    text.filter(|text| !text.is_empty()).map_or(Ok(()), |text| set_value(rewriter, key, kind, name, text))
}

pub(super) fn read_variables(rewriter: &mut ConfigRewriter<'_>) -> CheckResult {
    for input in &WRAPPER_INPUTS {
        let Some((key, names)) = input.find_target(rewriter) else { continue };
        names.iter().try_for_each(|name| set_from_variable(rewriter, key, input.kind, name))?;
    }
    if rewriter.uses_plugin("copilot") || rewriter.uses_plugin("opencode") {
        let servers = rewriter.tree["mcp"].as_object().into_iter().flatten();
        for name in servers.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            set_from_variable(
                rewriter,
                &format!("mcp.{name}.url"),
                Text,
                &format!("MCP_{}_URL", name.to_uppercase()),
            )?;
        }
    }
    Ok(())
}

pub(super) fn read_flags(
    rewriter: &mut ConfigRewriter<'_>,
    flags: &[(&WrapperInput, String)],
) -> CheckResult {
    for (input, text) in flags {
        let flag = format!("--{}", input.flags.first().unwrap_or(&""));
        let Some((key, _)) = input.find_target(rewriter) else {
            let plugins: Vec<_> =
                input.targets.iter().map(|target| target.0).filter(|plugin| *plugin != ANY_PLUGIN).collect();
            return Err(KeyError::new(&flag, format!("needs one of these backends: {}", plugins.join(", "))));
        };
        set_value(rewriter, key, input.kind, &flag, text)?;
    }
    Ok(())
}
