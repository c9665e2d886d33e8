//! Starts and calls the built binary, for end-to-end tests.
//!
//! ```text
//! let host = host!(json!({"backend": "scripted"})).plugin("scripted").start().await;
//! let task = host.client().send(build_script_message(json!([{"text": "hello"}]))).await;
//! assert_eq!((get_state(&task), get_answer(&task).as_str()), ("COMPLETED", "hello"));
//! ```

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "a panic is how a test fails")]

mod client;
mod events;
mod host;
mod messages;
mod mock_server;
mod plugins;

use std::time::Duration;

pub use client::{Client, HttpResponse};
pub use events::{Event, EventStream};
pub use host::{CommandOutput, Host, HostBuilder};
pub use messages::{
    build_action_message, build_endless_script, build_message, build_permission_step, build_reply,
    build_script_message, build_text_message, get_answer, get_state, get_status_text, with_context,
};
pub use mock_server::{MockResponse, MockServer, RecordedRequest, build_chat_delta};
pub use plugins::{
    build_probe_with_manifest, build_stamped_plugin, get_plugin_path, patch_bytes, read_plugin,
};
pub use rustix::process::Signal;
pub use serde_json::{Value, json};

/// The timeout of every wait. It is long because test machines are often overloaded.
pub const TEST_TIMEOUT: Duration = Duration::from_secs(120);

/// Creates a [`HostBuilder`] for the binary under test, optionally with one configuration file.
#[macro_export]
macro_rules! host {
    () => {
        $crate::HostBuilder::new(env!("CARGO_BIN_EXE_a2a-host"))
    };
    ($config:expr) => {
        $crate::host!().config($config)
    };
}

/// Polls `probe` until it returns `Some`, and panics after [`TEST_TIMEOUT`].
pub async fn wait_until<T>(description: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    with_timeout(description, async {
        loop {
            if let Some(value) = probe().await {
                return value;
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    })
    .await
}

/// Awaits `future`, and panics after [`TEST_TIMEOUT`].
pub async fn with_timeout<T>(description: &str, future: impl Future<Output = T>) -> T {
    tokio::time::timeout(TEST_TIMEOUT, future)
        .await
        .unwrap_or_else(|_| panic!("timed out waiting for {description}"))
}
