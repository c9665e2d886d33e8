//! HTTP services that the host provides to children.

use std::pin::Pin;
use std::sync::Arc;

use a2a_host_egress::Body;
use http::{Request, Response};

pub type ResponseFuture = Pin<Box<dyn Future<Output = Response<Body>> + Send>>;

/// An HTTP handler that the host serves to one instance's children.
#[derive(Clone)]
pub struct Service {
    /// The `Authorization` header that every request must have. Without a network namespace, the endpoint
    /// listens on a loopback interface that the machine's other users share.
    pub authorization: String,
    pub handler: Arc<dyn Fn(Request<Body>) -> ResponseFuture + Send + Sync>,
}

impl Service {
    pub fn new<F>(handler: impl Fn(Request<Body>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Response<Body>> + Send + 'static,
    {
        Self {
            authorization: format!("Bearer {}", a2a_host_egress::generate_placeholder()),
            handler: Arc::new(move |request| Box::pin(handler(request))),
        }
    }
}
