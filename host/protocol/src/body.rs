use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures::stream::{BoxStream, Stream, StreamExt};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Response};
use http_body::{Frame, SizeHint};

/// h2 copies a frame of up to this size into its buffer, and writes a longer frame immediately. A short gRPC
/// response that is split into such frames shares one system call with its trailers.
const H2_MAX_COPIED_BYTES: usize = 255;
const MAX_SPLIT_BYTES: usize = 4 * H2_MAX_COPIED_BYTES;

/// A response body.
pub struct Body(Source);

enum Source {
    Buffered { data: Bytes, trailers: Option<Box<HeaderMap>> },
    Streamed(BoxStream<'static, Frame<Bytes>>),
}

impl Body {
    pub(crate) fn with_trailers(data: Bytes, trailers: HeaderMap) -> Self {
        Self(Source::Buffered { data, trailers: Some(Box::new(trailers)) })
    }

    pub fn from_frames(frames: impl Stream<Item = Frame<Bytes>> + Send + 'static) -> Self {
        Self(Source::Streamed(frames.boxed()))
    }

    pub(crate) fn into_response(self, content_type: HeaderValue) -> Response<Self> {
        let mut response = Response::new(self);
        response.headers_mut().insert(CONTENT_TYPE, content_type);
        response
    }
}

impl From<Bytes> for Body {
    fn from(data: Bytes) -> Self {
        Self(Source::Buffered { data, trailers: None })
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = !;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, !>>> {
        let frame = match &mut self.0 {
            Source::Buffered { data, trailers } if data.is_empty() => {
                Poll::Ready(trailers.take().map(|trailers| Frame::trailers(*trailers)))
            }
            Source::Buffered { data, trailers: Some(_) }
                if (H2_MAX_COPIED_BYTES + 1..=MAX_SPLIT_BYTES).contains(&data.len()) =>
            {
                Poll::Ready(Some(Frame::data(data.split_to(H2_MAX_COPIED_BYTES))))
            }
            Source::Buffered { data, .. } => Poll::Ready(Some(Frame::data(std::mem::take(data)))),
            Source::Streamed(frames) => frames.poll_next_unpin(context),
        };
        frame.map(|frame| frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        matches!(&self.0, Source::Buffered { data, trailers: None } if data.is_empty())
    }

    fn size_hint(&self) -> SizeHint {
        match &self.0 {
            Source::Buffered { data, trailers: None } => SizeHint::with_exact(data.len() as u64),
            _ => SizeHint::default(),
        }
    }
}
