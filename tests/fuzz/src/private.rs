//! Parsers that their crates do not export, included with `#[path]`.
//! A module with `pub(super)` items is declared in the target that uses it.

#[path = "../../../host/protocol/src/card/canonical.rs"]
pub mod canonical;
#[path = "../../../host/protocol/src/client/sse.rs"]
pub mod client_sse;
#[path = "../../../host/egress/src/error.rs"]
pub mod egress_error;
#[path = "../../../host/egress/src/invalid_input.rs"]
pub mod invalid_input;
#[path = "../../../host/egress/src/keys.rs"]
pub mod keys;
#[path = "../../../sdk/src/lines.rs"]
pub mod lines;
#[path = "../../../host/workspace/src/patch.rs"]
pub mod patch;
#[path = "../../../host/engine/src/trace/redact.rs"]
pub mod redact;
