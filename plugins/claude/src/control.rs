//! Control requests from the plugin to Claude Code.

use a2a_host_sdk::json::parse_foreign;
use a2a_host_sdk::process::Child;
use a2a_host_sdk::{Error, Result, Turn};
use serde_json::{Value, json};

use crate::settings::DISPLAY_NAME;

/// Sends `request` without waiting. Its subtype is also its id.
pub fn send_request(child: &mut Child, request: Value) -> Result<()> {
    child.write_json(
        &json!({ "type": "control_request", "request_id": request["subtype"], "request": request }),
    )
}

/// Sends `request` and waits for its response. None if the process has exited.
pub fn call(child: &mut Child, turn: &Turn, request: Value) -> Result<Option<Value>> {
    let id = request["subtype"].clone();
    send_request(child, request)?;
    while let Some(line) = child.read_line(turn)? {
        let mut line: Value = parse_foreign(line.as_bytes()).unwrap_or_default();
        check_response(&line)?;
        if line["response"]["request_id"] == id {
            return Ok(Some(line["response"]["response"].take()));
        }
    }
    Ok(None)
}

/// Fails if `line` is an error response to a control request.
pub fn check_response(line: &Value) -> Result<()> {
    let response = &line["response"];
    if line["type"] == "control_response" && response["subtype"] == "error" {
        let (id, error) = (&response["request_id"], &response["error"]);
        return Err(Error::internal(format!("{DISPLAY_NAME} rejected the control request {id}: {error}")));
    }
    Ok(())
}
