use a2a_host_domain::{Event, Task, TaskHeader};
use a2a_host_engine::{PushBody, PushEncoder};
use a2a_host_protocol::encode_push_notification;

/// Gives the engine the A2A encoding of webhook bodies.
pub struct A2aPushEncoder;

impl PushEncoder for A2aPushEncoder {
    fn encode(
        &self,
        format: &str,
        header: &TaskHeader,
        event: &Event,
        build_task: &dyn Fn() -> Task,
    ) -> Option<PushBody> {
        let (content_type, bytes) = encode_push_notification(format, header, event, build_task)?;
        Some(PushBody { content_type, bytes })
    }
}
