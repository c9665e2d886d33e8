//! Records all I/O between a plugin instance and the host, and replays it with no network, program or grant.
//!
//! The `recorder` splits byte streams into `frame`s, passes each event through the `sanitizer`, and writes a
//! file in `format`. The `runner` starts the plugin, while the `replayer` supplies the recorded inputs in causal
//! order and checks the outputs. `intercept` connects both to the runtime.

mod diff;
mod format;
mod frame;
mod intercept;
mod recorder;
mod replayer;
mod runner;
mod sanitizer;

pub use format::Case;
pub use intercept::RecordedInstance;
pub use recorder::{Recorder, RecordingSpec};
pub use runner::PluginUnderTest;
