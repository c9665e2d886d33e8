//! A subscription to a task as a streamed response: server-sent events, or gRPC messages.

use std::time::Duration;

use a2a_host_config::Settings;
use a2a_host_engine::Subscription;
use a2a_host_protocol::{Body, ResponseFormat};
use http::Response;
use http_body::Frame;
use tokio::time::timeout;

pub fn get_heartbeat_interval(settings: &Settings) -> Duration {
    Duration::from_millis(settings.server.heartbeat_ms)
}

pub fn stream_events(
    format: &ResponseFormat,
    subscription: Subscription,
    heartbeat_interval: Duration,
) -> Response<Body> {
    let encoder = format.create_stream_encoder(subscription.header());
    let response = encoder.create_response();
    let frames =
        futures::stream::unfold(Some((subscription, encoder, Vec::new())), move |state| async move {
            let (mut subscription, mut encoder, mut batch) = state?;
            let next = if encoder.is_sse() {
                timeout(heartbeat_interval, subscription.next_batch(&mut batch)).await
            } else {
                Ok(subscription.next_batch(&mut batch).await)
            };
            let (frame, is_last) = match next {
                Ok(Ok(true)) => {
                    let bytes =
                        subscription.encode_batch(&batch, |batch| encoder.encode_updates(batch)).await;
                    (Frame::data(bytes), encoder.is_sse() && subscription.is_finished())
                }
                Ok(Ok(false)) => (encoder.encode_end()?, true),
                Ok(Err(error)) => (encoder.encode_error(&error.into()), true),
                Err(_elapsed) => (Frame::data(encoder.encode_heartbeat()), false),
            };
            batch.clear();
            Some((frame, (!is_last).then_some((subscription, encoder, batch))))
        });
    response.map(|_| Body::from_frames(frames))
}
