use serde::{Deserialize, Serialize};
use serde_json::Value;

/// An intermediate step of an agent, in the same format for every backend.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum Trace {
    Thinking { content: String },
    ToolStart { tool_call_id: String, tool_name: String, arguments: Value },
    ToolEnd { tool_call_id: String, tool_name: String, result: Value, is_error: bool },
    PermissionDenied { tool: String, message: String },
    FileChange { changes: Vec<FileChange> },
    TodoList { items: Vec<Todo> },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileChange {
    pub path: String,
    pub kind: ChangeKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ChangeKind {
    Add,
    /// Also used when a tool does not report whether the file is new.
    Update,
    Delete,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Todo {
    pub text: String,
    pub completed: bool,
}
