//! The scope of one stored approval.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The serialized form is stored with a paused task, and is the key of a conversation's approval.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "camelCase")]
pub enum Scope {
    CommandPrefix { words: Vec<String> },
    ReadOnlyCommands,
    Edits { directory: String },
    Origin { backend: String, origin: String },
}

/// The approvals that let one command or edit run without a permission request.
#[derive(Clone, Debug, PartialEq)]
pub struct Requirement {
    /// An approval of any of these scopes is sufficient.
    pub covering: Vec<Scope>,
    /// The scope that `always` approves. None if `always` is not offered.
    pub proposed: Option<Scope>,
}

impl From<Scope> for Requirement {
    fn from(scope: Scope) -> Self {
        Self { covering: vec![scope.clone()], proposed: Some(scope) }
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::CommandPrefix { words } => {
                let quoted: Vec<_> = words.iter().map(|word| quote_word(word)).collect();
                write!(formatter, "commands that start with `{}`", quoted.join(" "))
            }
            Self::ReadOnlyCommands => {
                formatter.write_str("read-only commands (such as cat, ls, grep and git diff)")
            }
            Self::Edits { directory } => write!(formatter, "all edits in {directory}"),
            Self::Origin { origin, .. } => write!(formatter, "connections to {origin}"),
        }
    }
}

/// Shows word boundaries, and escapes characters that could disguise the label.
fn quote_word(word: &str) -> String {
    let is_bare = word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./:=@+,%".contains(&byte));
    if is_bare && !word.is_empty() { word.into() } else { format!("{word:?}") }
}
