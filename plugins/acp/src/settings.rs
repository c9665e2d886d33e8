use std::collections::BTreeMap;

use a2a_host_sdk::coding::{refuse_any, writable};
use a2a_host_sdk::{Endpoint, Needs, ProgramNeed, Result, Secret, SecretNeed};
use schemars::JsonSchema;
use serde::Deserialize;

pub const PROGRAM: &str = "agent";
pub const API_KEY_SETTING: &str = "apiKey";

const GEMINI_COMMAND: &str = "gemini";
const GEMINI_API_URL: &str = "https://generativelanguage.googleapis.com";
pub const GEMINI_TRUST_VARIABLE: &str = "GEMINI_CLI_TRUST_WORKSPACE";
const GEMINI_VARIABLES: [(&str, &str); 4] = [
    ("GEMINI_API_KEY", "{apiKey}"),
    ("GOOGLE_GEMINI_BASE_URL", "{baseUrl}"),
    // Gemini CLI starts no MCP server in an untrusted workspace.
    (GEMINI_TRUST_VARIABLE, "true"),
    ("GEMINI_CLI_NO_RELAUNCH", "true"),
];

/// The workspace paths from which well-known agents load settings.
const GUARDED_PATHS: [&str; 8] =
    [".claude", ".codex", ".gemini", ".goose", ".opencode", ".qwen", "opencode.json", "opencode.jsonc"];

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("examples" = [{"preset": "gemini", "workingDirectory": "."}]))]
pub struct Settings {
    /// An agent with built-in arguments, key and safe settings. Implied by a command with the preset's name.
    preset: Option<Preset>,
    /// The agent's program.
    command: Option<String>,
    /// The agent's arguments. In args and env, {baseUrl} is replaced by the relay's URL and {apiKey} by the
    /// key's placeholder.
    pub args: Vec<String>,
    env: BTreeMap<String, String>,
    /// The agent's working directory. By default each conversation gets an empty directory.
    working_directory: Option<String>,
    /// The base URL of the model's API.
    base_url: Option<String>,
    api_key: Option<Secret>,
    pub model: Option<String>,
    /// One of the agent's session modes.
    pub mode: Option<String>,
    pub system_prompt: Option<String>,
    /// Additional workspace paths from which the agent loads settings, and which it therefore must not
    /// change.
    guarded: Vec<String>,
    /// Paths in the agent's home from which it loads settings. They are emptied before each start.
    pub reset: Vec<String>,
    /// Lets the agent load the workspace's settings, whose hooks and MCP servers run without approval.
    pub trust_workspace: bool,
    /// Has no effect: every agent may open pseudo-terminals.
    pub terminal: bool,
    /// Whether the token counts in the agent's results cover one turn or the lifetime of the process.
    pub usage: UsageScope,
    /// Retries of a failed model call, with the preset gemini.
    pub max_retries: Option<u8>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Preset {
    Gemini,
}

#[derive(Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum UsageScope {
    #[default]
    Turn,
    Process,
}

impl Settings {
    pub fn is_gemini(&self) -> bool {
        let program = self.command.as_deref().and_then(|command| command.rsplit('/').next());
        self.preset.is_some() || program == Some(GEMINI_COMMAND)
    }

    /// Whether the command line names the well-known agent `name`.
    pub fn is_agent_named(&self, name: &str) -> bool {
        if self.is_gemini() {
            return name == GEMINI_COMMAND;
        }
        let mut arguments =
            self.command.iter().chain(&self.args).filter(|argument| !argument.starts_with('-'));
        arguments.any(|argument| argument.rsplit('/').next().is_some_and(|program| program.starts_with(name)))
    }

    pub fn get_endpoint(&self) -> Result<Option<Endpoint>> {
        let has_endpoint = self.is_gemini() || self.base_url.is_some();
        has_endpoint.then(|| Endpoint::new(self.base_url.as_deref(), GEMINI_API_URL)).transpose()
    }

    /// Returns the preset's environment variables, overridden by `env`.
    pub fn get_variables(&self) -> BTreeMap<String, String> {
        let preset = GEMINI_VARIABLES.iter().filter(|_| self.is_gemini());
        preset.map(|(name, value)| (name.to_string(), value.to_string())).chain(self.env.clone()).collect()
    }

    pub fn needs(&self) -> Result<Needs> {
        let is_generic = !self.is_gemini();
        let passes_key = self.args.iter().chain(self.env.values()).any(|text| text.contains("{apiKey}"));
        let is_outside = |path: &String| path.split('/').any(|part| matches!(part, "" | "." | ".."));
        refuse_any([
            (is_generic && self.command.is_none(), "set command to the agent's program, or preset to gemini"),
            (is_generic && self.api_key.is_some() && self.base_url.is_none(), "apiKey needs baseUrl"),
            (
                is_generic && self.api_key.is_some() != passes_key,
                "apiKey must be set if and only if env or args contains {apiKey}",
            ),
            (is_generic && self.max_retries.is_some(), "maxRetries needs the preset gemini"),
            (self.max_retries.is_some_and(|retries| retries > 9), "maxRetries is at most 9"),
            (
                !is_generic && !self.reset.is_empty(),
                "reset cannot be combined with a preset, which resets its own paths",
            ),
            (
                self.reset.iter().any(is_outside),
                "reset must list paths relative to the home directory, such as .config/agent",
            ),
        ])?;
        let secret = self.get_endpoint()?.map(|endpoint| {
            let key = endpoint.key_need(API_KEY_SETTING, "GEMINI_API_KEY");
            if is_generic {
                SecretNeed { variable: None, optional: true, hint: None, ..key }
            } else {
                SecretNeed { optional: false, ..key }
            }
        });
        let hint = "install it with `npm install -g @google/gemini-cli`, or set command";
        Ok(Needs {
            programs: vec![ProgramNeed {
                name: PROGRAM.into(),
                path: self.command.clone().or(Some(GEMINI_COMMAND.into())),
                hint: (!is_generic).then(|| hint.into()),
            }],
            workspace: self.working_directory.as_ref().map(writable),
            guarded: GUARDED_PATHS.map(String::from).into_iter().chain(self.guarded.clone()).collect(),
            secrets: secret.into_iter().collect(),
            ..Needs::default()
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn get_needs(settings: Value) -> Result<Needs> {
        serde_json::from_value::<Settings>(settings).unwrap().needs()
    }

    #[test]
    fn only_gemini_reads_gemini_api_key() {
        let variable = |command| {
            get_needs(json!({ "command": command, "baseUrl": GEMINI_API_URL }))
                .unwrap()
                .secrets
                .remove(0)
                .variable
        };
        assert_eq!(variable("/opt/bin/gemini").as_deref(), Some("GEMINI_API_KEY"));
        assert_eq!(variable("other"), None);
    }

    #[test]
    fn ineffective_settings_are_rejected() {
        for (settings, expected_text) in [
            (json!({}), "command"),
            (json!({ "command": "a", "apiKey": "k", "baseUrl": "http://a.test" }), "{apiKey}"),
            (json!({ "command": "a", "maxRetries": 1 }), "maxRetries"),
            (json!({ "command": "a", "reset": ["../a"] }), "reset"),
        ] {
            assert!(get_needs(settings).unwrap_err().message.contains(expected_text), "{expected_text}");
        }
    }
}
