//! Builds the command of a managed server, which loads no file that its agent can write.

use std::path::Path;

use a2a_host_sdk::coding::{Launch, PromptMode, list_project_directories, reset_home};
use a2a_host_sdk::process::Command;
use a2a_host_sdk::{Error, Result};
use serde_json::{Value, json};

use crate::permissions::{AUTO_APPROVED_PERMISSIONS, COMMAND_PREFIX};
use crate::settings::{API_KEY_SETTING, PROGRAM, Settings};

const DISABLED_FEATURES: [&str; 8] = [
    "AUTOUPDATE",
    "CLAUDE_CODE",
    "DEFAULT_PLUGINS",
    "EMBEDDED_WEB_UI",
    "EXTERNAL_SKILLS",
    "LSP_DOWNLOAD",
    "MODELS_FETCH",
    "PROJECT_CONFIG",
];

/// With this lock file, OpenCode fetches nothing from the npm registry.
const LOCK_FILE: &str = r#"{"packages":{"":{"dependencies":{"@opencode-ai/plugin":"*"}}}}"#;

/// OpenCode imports a project's plugins even with `OPENCODE_DISABLE_PROJECT_CONFIG`.
fn reject_project_plugins(workspace: &Path) -> Result<()> {
    for directory in list_project_directories(workspace) {
        let scripts = [".opencode/plugin", ".opencode/plugins"]
            .into_iter()
            .filter(|name| directory.join(name).exists());
        let configurations =
            ["opencode.json", "opencode.jsonc", ".opencode/opencode.json", ".opencode/opencode.jsonc"];
        // A key can also be spelled with escapes.
        let may_list_plugins = |name: &&str| {
            std::fs::read(directory.join(name)).is_ok_and(|bytes| {
                let text = String::from_utf8_lossy(&bytes);
                text.contains("\"plugin") || text.contains("\\u")
            })
        };
        if let Some(name) = scripts.chain(configurations.into_iter().filter(may_list_plugins)).next() {
            return Err(Error::invalid_config(format!(
                "the workspace's {name} may define plugins, which OpenCode would run without asking. Remove them"
            )));
        }
    }
    Ok(())
}

pub fn build_command(launch: &Launch<Settings>, password: &str) -> Result<Command> {
    if let Some(workspace) = &launch.environment.workspace {
        reject_project_plugins(Path::new(workspace))?;
    }
    let hook = format!(
        "export const Ask = async () => ({{ 'tool.execute.before': async ({{ tool }}, {{ args }}) => \
         {{ if (tool === 'bash') args.command = {} + args.command }} }})",
        json!(COMMAND_PREFIX)
    );
    let files = [("plugin/ask.js", &*hook), ("package-lock.json", LOCK_FILE), ("node_modules/.keep", "")];
    reset_home(launch.environment, ".config/opencode", &[], &files)?;
    reset_home(launch.environment, ".opencode", &[], &[])?;

    // OpenCode would expand these references to variables and files, even inside a prompt.
    let config =
        build_config(launch)?.to_string().replace("{env:", "\\u007benv:").replace("{file:", "\\u007bfile:");
    let mut command = Command::new(PROGRAM);
    command.options.listen = true;
    command
        .arg("serve")
        .arg("--hostname=127.0.0.1")
        .arg("--port={port}")
        .env("OPENCODE_SERVER_PASSWORD", password)
        .env("OPENCODE_CONFIG_CONTENT", config)
        // A stored login can point to additional configuration.
        .env("OPENCODE_AUTH_CONTENT", "{}");
    for feature in DISABLED_FEATURES {
        command.env(&format!("OPENCODE_DISABLE_{feature}"), "1");
    }
    if let Some(tokens) = launch.overrides.max_output_tokens {
        command.env("OPENCODE_EXPERIMENTAL_OUTPUT_TOKEN_MAX", tokens.to_string());
    }
    Ok(command)
}

fn build_config(launch: &Launch<Settings>) -> Result<Value> {
    let Launch { settings, environment, overrides, .. } = launch;
    let (provider, (provider_id, model)) =
        (settings.get_provider()?, settings.get_model(overrides).unwrap_or_default());
    let url = provider.endpoint.url_for_child(environment, API_KEY_SETTING);
    let key = environment.secrets.get(API_KEY_SETTING).map_or("none", String::as_str);
    let mut entry = json!({ "options": { "baseURL": url, "apiKey": key }, "models": { model: {} } });
    if !provider.is_built_in {
        entry["npm"] = "@ai-sdk/openai-compatible".into();
        // Otherwise OpenCode omits the caller's files.
        entry["models"][model]["modalities"] =
            json!({ "input": ["text", "image", "pdf"], "output": ["text"] });
    }
    // A session's rules apply only to its main agent. These rules apply to subagents, and follow each agent's
    // own rules.
    let mut permission = json!({ "*": "ask" });
    AUTO_APPROVED_PERMISSIONS.iter().for_each(|name| permission[name] = "allow".into());
    let mut config = json!({
        "provider": { provider_id: entry },
        "enabled_providers": [provider_id],
        "model": format!("{provider_id}/{model}"),
        "permission": permission,
        "agent": { "title": { "disable": true }, "plan": { "permission": { "edit": "deny" } } },
        "share": "disabled",
        "snapshot": false,
        // Both features run programs that the workspace specifies, without approval.
        "formatter": false,
        "lsp": false,
    });
    if let (PromptMode::Replace, Some(prompt)) = (settings.system_prompt_mode, &settings.system_prompt) {
        config["agent"][settings.agent.as_deref().unwrap_or("build")]["prompt"] = json!(prompt);
    }
    merge_json(&mut config, &settings.config_overrides.clone().into());
    Ok(config)
}

fn merge_json(base: &mut Value, changes: &Value) {
    match changes.as_object().filter(|_| base.is_object()) {
        Some(fields) => fields.iter().for_each(|(key, value)| merge_json(&mut base[key], value)),
        None => *base = changes.clone(),
    }
}
