use std::num::NonZeroU32;
use std::path::Path;

use a2a_host_sdk::coding::{refuse_any, writable};
use a2a_host_sdk::{Access, Endpoint, Error, FolderNeed, Needs, ProgramNeed, Result, Secret, SecretNeed};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub const PROGRAM: &str = "python3";
pub const API_KEY_SETTING: &str = "apiKey";
const DEFAULT_BASE_URL: &str = "https://generativelanguage.googleapis.com";

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("examples" = [{"workingDirectory": "."}]))]
pub struct Settings {
    /// The working directory. Defaults to the first of workspaces, or to an empty directory for each
    /// conversation.
    working_directory: Option<String>,
    /// Absolute paths of the directories that the agent may read and write.
    workspaces: Vec<String>,
    pub model: Option<String>,
    /// Added to Antigravity's own system prompt.
    pub system_instructions: Option<String>,
    /// The absolute path of a directory for sessions, instead of each conversation's home.
    pub save_dir: Option<String>,
    /// The absolute path of a directory for Antigravity's notes and scratch files, instead of each
    /// conversation's home.
    pub app_data_dir: Option<String>,
    /// Adds a data part that matches this JSON Schema to the answer.
    response_schema: Option<Schema>,
    /// Skill directories: absolute, or relative to the workspace.
    pub skills_paths: Vec<String>,
    /// A Python interpreter that has the SDK. Defaults to the one from `a2a-host plugin setup antigravity`.
    python_path: Option<String>,
    /// The startup timeout, in milliseconds.
    pub bridge_startup: Option<u32>,
    /// The base URL of the Gemini API, without /v1beta.
    base_url: Option<String>,
    /// The API key. At Google's origin, defaults to GEMINI_API_KEY.
    api_key: Option<Secret>,
    /// Retries of a failed model call.
    pub max_retries: Option<u32>,
    provider: Provider,
    pub capabilities: Capabilities,
    /// By default every tool that is not read-only needs the caller's approval.
    pub policies: Policies,
    /// Not supported. Any value is an error.
    bridge_path: Option<String>,
    /// Not supported. Any value is an error.
    conversation_id: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
enum Schema {
    Object(Map<String, Value>),
    Json(String),
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
struct Provider {
    auth_mode: AuthMode,
    /// Not supported. Any value is an error.
    project: Option<String>,
    /// Not supported. Any value is an error.
    location: Option<String>,
}

#[derive(Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
enum AuthMode {
    #[default]
    SdkDefault,
    ApiKey,
    Adc,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Capabilities {
    enable_subagents: Option<bool>,
    enabled_tools: Option<Vec<Tool>>,
    disabled_tools: Vec<Tool>,
    /// The token count at which the history is summarized.
    compaction_threshold: Option<NonZeroU32>,
}

#[derive(PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Tool {
    AskQuestion,
    CreateFile,
    EditFile,
    FindFile,
    Finish,
    GenerateImage,
    InvokeSubagent,
    ListDirectory,
    ReadUrlContent,
    RunCommand,
    RunWorkflow,
    Schedule,
    SearchDirectory,
    SearchWeb,
    StartSubagent,
    ViewFile,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Policies {
    mode: Mode,
    rules: Vec<Rule>,
}

#[derive(Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
enum Mode {
    #[default]
    SdkDefault,
    AllowAll,
    DenyAll,
    Custom,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    decision: RuleDecision,
    /// A tool's name, SERVER/TOOL, SERVER/* or *.
    tool: String,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum RuleDecision {
    Allow,
    Deny,
}

impl Policies {
    pub fn get_rules(&self) -> Vec<Rule> {
        let match_all = |decision| vec![Rule { decision, tool: "*".into() }];
        match self.mode {
            Mode::AllowAll => match_all(RuleDecision::Allow),
            Mode::DenyAll => match_all(RuleDecision::Deny),
            Mode::SdkDefault | Mode::Custom => self.rules.clone(),
        }
    }
}

impl Settings {
    pub fn get_endpoint(&self) -> Result<Endpoint> {
        Endpoint::new(self.base_url.as_deref(), DEFAULT_BASE_URL)
    }

    fn get_workspace(&self) -> Option<&String> {
        self.working_directory.as_ref().or(self.workspaces.first())
    }

    /// Excludes the main workspace, because the host may replace it with a clone for each conversation.
    pub fn list_additional_workspaces(&self) -> impl Iterator<Item = &String> {
        let is_in_workspace = |path: &String| {
            self.get_workspace().is_some_and(|workspace| Path::new(path).starts_with(workspace))
        };
        self.workspaces.iter().filter(move |path| !is_in_workspace(path))
    }

    pub fn parse_response_schema(&self) -> Result<Option<Map<String, Value>>> {
        let parse = |schema: &Schema| match schema {
            Schema::Object(object) => Ok(object.clone()),
            Schema::Json(text) => serde_json::from_str(text).map_err(|error| {
                Error::invalid_config(format!("responseSchema is not a JSON object: {error}"))
            }),
        };
        self.response_schema.as_ref().map(parse).transpose()
    }

    pub fn needs(&self) -> Result<Needs> {
        self.validate()?;
        self.parse_response_schema()?;
        let skills = self.skills_paths.iter().filter(|path| path.starts_with('/'));
        let skills = skills.map(|path| FolderNeed { path: path.clone(), access: Access::Read });
        Ok(Needs {
            programs: vec![ProgramNeed {
                name: PROGRAM.into(),
                path: self.python_path.clone().filter(|path| path != PROGRAM),
                hint: Some("run `a2a-host plugin setup antigravity`, or set pythonPath".into()),
            }],
            workspace: self.get_workspace().map(writable),
            folders: self.list_external_directories().map(writable).chain(skills).collect(),
            guarded: [".agent", ".agents", ".gemini"].map(String::from).into(),
            secrets: vec![SecretNeed {
                optional: false,
                ..self.get_endpoint()?.key_need(API_KEY_SETTING, "GEMINI_API_KEY")
            }],
            ..Needs::default()
        })
    }

    fn list_external_directories(&self) -> impl Iterator<Item = &String> {
        self.list_additional_workspaces().chain(&self.save_dir).chain(&self.app_data_dir)
    }

    fn validate(&self) -> Result<()> {
        let Self { provider, capabilities, policies, .. } = self;
        let enabled = capabilities.enabled_tools.as_ref();
        refuse_any([
            (self.bridge_path.is_some(), "bridgePath cannot be used: the plugin includes its own bridge"),
            (
                self.conversation_id.is_some(),
                "conversationId cannot be used: all callers would share its history. Each A2A context \
                 resumes its own",
            ),
            (
                provider.auth_mode == AuthMode::Adc
                    || provider.project.is_some()
                    || provider.location.is_some(),
                "provider.authMode adc, provider.project and provider.location cannot be used: a Google \
                 login would be readable by the agent. Use an API key",
            ),
            (
                enabled.is_some() && !capabilities.disabled_tools.is_empty(),
                "capabilities accepts enabledTools or disabledTools, not both",
            ),
            (
                enabled.is_some_and(|tools| tools.contains(&Tool::Schedule)),
                "capabilities.enabledTools cannot have schedule: it starts turns that belong to no task",
            ),
            (
                (policies.mode == Mode::Custom) == policies.rules.is_empty(),
                "policies.rules must be set if and only if policies.mode is custom",
            ),
            (
                self.list_external_directories().any(|path| !path.starts_with('/')),
                "workspaces, saveDir and appDataDir must be absolute paths",
            ),
        ])
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn get_needs(settings: Value) -> Result<Needs> {
        serde_json::from_value::<Settings>(settings).unwrap().needs()
    }

    #[test]
    fn workspace_is_not_requested_twice() {
        let needs = get_needs(json!({ "workspaces": ["/repo/", "/repo/docs", "/repository"] })).unwrap();
        assert_eq!(
            (needs.workspace, needs.folders),
            (Some(writable("/repo/")), vec![writable("/repository")])
        );
    }

    #[test]
    fn unsupported_settings_are_rejected_by_name() {
        for (settings, expected_text) in [
            (json!({ "bridgePath": "b.py" }), "bridgePath"),
            (json!({ "conversationId": "c" }), "conversationId"),
            (json!({ "provider": { "authMode": "adc" } }), "authMode adc"),
            (json!({ "policies": { "mode": "custom" } }), "policies.rules"),
            (json!({ "responseSchema": "{" }), "responseSchema"),
        ] {
            assert!(get_needs(settings).unwrap_err().message.contains(expected_text), "{expected_text}");
        }
    }
}
