//! Derives file-change and todo-list traces from the name and arguments of a tool call.

use serde_json::Value;

use crate::json::Lenient;
use crate::tool_call::list_file_changes;
use crate::{Todo, Trace};

/// Returns the trace to publish if the call succeeds. Changes by a shell command appear only in the patch.
pub(super) fn get_effect_trace(tool: &str, arguments: &Value) -> Option<Trace> {
    if tool.replace('_', "").eq_ignore_ascii_case("todowrite") {
        return Some(todo_list(&arguments["todos"]));
    }
    let changes = list_file_changes(tool, arguments);
    (!changes.is_empty()).then_some(Trace::FileChange { changes })
}

/// Converts a list whose items have a `status`, and their text in `content` or `step`.
pub fn todo_list(items: &Value) -> Trace {
    let todo = |item: &Value| Todo {
        text: item["content"].as_str().unwrap_or(item["step"].text()).into(),
        completed: item["status"] == "completed",
    };
    Trace::TodoList { items: items.items().iter().map(todo).collect() }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn vendor_tool_calls_map_to_common_traces() {
        let build_change =
            |kind| json!({ "kind": "file_change", "changes": [{ "path": "a", "kind": kind }] });
        let todos = json!({ "kind": "todo_list", "items": [{ "text": "Test", "completed": true }] });
        for (tool, arguments, expected) in [
            ("Edit", json!({ "file_path": "a" }), build_change("update")),
            ("write", json!({ "filePath": "a", "content": "text" }), build_change("update")),
            ("create", json!({ "path": "a" }), build_change("add")),
            (
                "apply_patch",
                json!({ "changes": [{ "path": "a", "kind": { "type": "delete" } }] }),
                build_change("delete"),
            ),
            ("edit", json!({ "content": [{ "type": "diff", "path": "a" }] }), build_change("update")),
            ("todowrite", json!({ "todos": [{ "content": "Test", "status": "completed" }] }), todos),
            ("Read", json!({ "file_path": "a" }), Value::Null),
        ] {
            assert_eq!(json!(get_effect_trace(tool, &arguments)), expected, "{tool}");
        }
    }
}
