//! Domain types and traits shared by every layer of a2a-host. This crate does no I/O, and is independent of
//! the A2A version and of the plugin runtime.
//!
//! The stores persist the serde forms of these types, so changing one requires a store migration. The borsh
//! forms never leave the process.

pub mod approvals;
mod backend;
pub mod credentials;
mod error;
mod event;
pub mod executor;
mod instance;
mod json;
mod json_scan;
mod message;
mod request;
pub mod routing;
pub mod secrets;
mod task;
mod task_state;
mod text;
mod timestamp;
mod trace;
mod turn;
mod turn_error;
pub mod workspace;

pub use a2a_host_contract as contract;
pub use error::Error;
pub use event::{Artifact, ArtifactChunk, Event, RESPONSE_ARTIFACT, Status, StatusChange, TextChunk};
pub use json::{Json, JsonError, MAX_JSON_DEPTH, measure_json_depth};
pub use json_scan::{JsonTokens, decode_json_string};
pub use message::{Content, Message, Part, Role};
pub use request::{
    Caller, ListRequest, PushAuth, PushConfig, SendRequest, SendResult, StreamUpdate, TaskPage,
};
pub use task::{Task, TaskHeader, TaskId, TaskProjection};
pub use task_state::TaskState;
pub use text::{Text, new_id};
pub use timestamp::Timestamp;
pub use trace::{TRACE_EXTENSION, TraceContext};
