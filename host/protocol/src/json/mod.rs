//! JSON decoding and encoding for both JSON bindings.

mod decode;
mod format;
mod lenient;
mod size;
mod write_error;
mod write_result;
mod write_task;
mod writer;

pub use decode::{check_syntax, decode_params, decode_with_field_path, get_body_text};
pub use format::{Envelope, JsonFormat};
pub use lenient::{Base64, List, MAX_LIST_LENGTH, Object, Scalar};
pub use size::estimate_update_size;
pub use writer::Writer;

pub const JSON: &str = "application/json";
pub const A2A_JSON: &str = "application/a2a+json";
