use serde::{Deserialize, Serialize};

use crate::Provider;

/// The permissions that a plugin requests. The plugin receives their intersection with the operator's grants.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Needs {
    /// Origins such as `https://api.example.com`, for the plugin and its children. A path is ignored.
    pub http: Vec<String>,
    pub programs: Vec<ProgramNeed>,
    /// Directories for the plugin and its children, each visible at its own absolute path.
    pub folders: Vec<FolderNeed>,
    /// The working directory of child processes. The default is an empty directory for each conversation.
    pub workspace: Option<FolderNeed>,
    /// Workspace paths that configure a program, such as its permission settings. A child's change to one of
    /// them is never applied without the operator seeing it.
    pub guarded: Vec<String>,
    pub secrets: Vec<SecretNeed>,
    /// The backends that the plugin may inspect and delegate to. `*` matches any backend, but does not allow
    /// delegation to one that runs programs.
    pub backends: Vec<String>,
    /// The plugin controls an agent that the operator runs. A bundled plugin then receives the memory and the
    /// unmodified MCP server configuration, although it has no programs.
    pub outside_agent: bool,
    /// The service behind the backend. Without this field, a backend still counts as a provider if it is
    /// granted an origin, a secret or a program.
    pub provider: Option<Provider>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ProgramNeed {
    /// The name that `spawn` uses, and that is looked up on the host's `PATH`.
    pub name: String,
    /// The program's path, if the settings specify one.
    pub path: Option<String>,
    /// Instructions for the operator if the program is missing.
    pub hint: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct FolderNeed {
    /// Absolute, or relative to the configuration file.
    pub path: String,
    pub access: Access,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Access {
    #[default]
    Read,
    Write,
}

/// A key that the host adds to requests. The plugin holds only a placeholder, which the host
/// replaces in the headers of requests to `origin`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct SecretNeed {
    /// The name of the secret setting, which is also the key in `Environment.secrets`.
    pub name: String,
    pub origin: String,
    /// The host's environment variable to read when the setting is absent.
    pub variable: Option<String>,
    /// Whether the plugin can start without the secret.
    pub optional: bool,
    /// Instructions for the operator if the secret is missing.
    pub hint: Option<String>,
}
