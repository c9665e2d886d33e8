//! The hook through which an instance's I/O is recorded or replayed.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use a2a_host_domain::executor::TurnError;
use http::{Request, Response};
use wasmtime_wasi::WasiCtxBuilder;
use wasmtime_wasi::p2::DynFuture;
use wasmtime_wasi_http::{Error, WasiBody};

use crate::bindings::process::Command;
use crate::child_process::ChildProcess;
use crate::logger::PluginLogger;
use crate::permission::Permission;

pub type ResponseFuture = Box<dyn Future<Output = Result<Response<WasiBody>, Error>> + Send>;
pub type SpawnFuture<'a> =
    Pin<Box<dyn Future<Output = Result<Box<dyn ChildProcess>, TurnError>> + Send + 'a>>;

/// Sits between an instance and each source of nondeterminism. Each default performs the real operation.
pub trait Interceptor: Send + Sync {
    /// May replace the instance's clocks and random number generators.
    fn configure_wasi(self: Arc<Self>, _builder: &mut WasiCtxBuilder) {}

    /// Returns a future that completes when the timer expires, or None to use the monotonic clock's timer.
    fn create_timer(self: Arc<Self>, _duration: Duration) -> Option<DynFuture<'static>> {
        None
    }

    /// `send` performs the request. A request to the instance's own child needs no permission.
    fn send_request(
        self: Arc<Self>,
        request: Request<WasiBody>,
        _is_to_child: bool,
        send: &dyn Fn(Request<WasiBody>) -> ResponseFuture,
    ) -> ResponseFuture {
        send(request)
    }

    /// The process starts only if `spawn` is polled.
    fn spawn_process<'a>(self: Arc<Self>, _command: &'a Command, spawn: SpawnFuture<'a>) -> SpawnFuture<'a> {
        spawn
    }

    /// Reports a file access that failed for lack of `permission`.
    fn report_file_denial(&self, permission: Permission, logger: &PluginLogger) {
        logger.log_denial(&permission);
    }
}

/// The interceptor of an instance that is neither recorded nor replayed.
pub struct PassThrough;

impl Interceptor for PassThrough {}
