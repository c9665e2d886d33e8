//! The body of a push notification.

use a2a_host_domain::{Event, Task, TaskHeader};
use bytes::Bytes;

use crate::json::{A2A_JSON, JSON, Writer};
use crate::names::Dialect;
use crate::version::Version;

/// Returns the content type and body in `version`, the A2A version that registered the webhook, or None if
/// that version posts nothing for `event`. `build_task` returns the task as of `event`.
pub fn encode_push_notification(
    version: &str,
    header: &TaskHeader,
    event: &Event,
    build_task: &dyn Fn() -> Task,
) -> Option<(&'static str, Bytes)> {
    if version == Version::Legacy.name() {
        // 0.3 posts the whole task. Posting it for every chunk would be quadratic in the output's length.
        event.as_status()?;
        let mut writer = Writer::new(Dialect::LegacyRpc, 1024);
        writer.write_task(&build_task());
        return Some((JSON, writer.into_bytes()));
    }
    let mut writer = Writer::new(Dialect::Current, 256 + event.size());
    writer.write_event(header, event, false);
    Some((A2A_JSON, writer.into_bytes()))
}
