use serde::{Deserialize, Serialize};

/// The instructions and skills that an agent receives before its first message. The host writes none of them
/// to the workspace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Memory {
    /// The operator's instruction file.
    pub instructions: Option<String>,
    /// The content of the workspace's `CLAUDE.md` and `AGENTS.md` files, by path, from the workspace root
    /// down to the working directory.
    pub repository: std::collections::BTreeMap<String, String>,
    pub skills: Vec<MemorySkill>,
    /// A description of the sandbox's restrictions, for the model. Set when the plugin has programs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sandbox: Option<String>,
}

/// A directory with a `SKILL.md`, readable by child processes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct MemorySkill {
    pub name: String,
    pub description: String,
    pub path: String,
}
