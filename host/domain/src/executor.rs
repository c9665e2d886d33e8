//! The interface between the engine and the plugin runtime. It mirrors `plugin.wit`, which documents each call.

pub use crate::backend::{Backend, BackendInfo, BackendSet};
pub use crate::instance::{Instance, InstanceOwner, READ_ONLY_CONTEXT_PREFIX, is_read_only};
pub use crate::turn::{HistoryScope, InputResponse, PendingInput, Turn, Usage};
pub use crate::turn_error::{TurnError, TurnErrorKind};
