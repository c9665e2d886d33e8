//! Implements the runtime's [`Interceptor`] for recording and for replay. Each submodule has both sides of one capability.

mod clock;
mod http;
mod process;
mod random;
mod turn;

use std::sync::Arc;
use std::time::Duration;

use ::http::Request;
use a2a_host_runtime::permission::Permission;
use a2a_host_runtime::{Interceptor, PluginLogger, ResponseFuture, SpawnCommand, SpawnFuture};
use wasmtime_wasi::WasiCtxBuilder;
use wasmtime_wasi::p2::DynFuture;
use wasmtime_wasi_http::WasiBody;

pub use self::turn::{InterceptedTurn, RecordedInstance};
use crate::recorder::Recorder;
use crate::replayer::Replayer;

impl Interceptor for Recorder {
    fn configure_wasi(self: Arc<Self>, builder: &mut WasiCtxBuilder) {
        random::seed_generators(builder, &self.header.seed);
    }

    fn create_timer(self: Arc<Self>, duration: Duration) -> Option<DynFuture<'static>> {
        clock::record_timer(self, duration)
    }

    fn send_request(
        self: Arc<Self>,
        request: Request<WasiBody>,
        _: bool,
        send: &dyn Fn(Request<WasiBody>) -> ResponseFuture,
    ) -> ResponseFuture {
        http::record_request(self, request, send)
    }

    fn spawn_process<'a>(
        self: Arc<Self>,
        command: &'a SpawnCommand,
        spawn: SpawnFuture<'a>,
    ) -> SpawnFuture<'a> {
        Box::pin(process::record_spawn(self, command, spawn))
    }
}

impl Interceptor for Replayer {
    fn configure_wasi(self: Arc<Self>, builder: &mut WasiCtxBuilder) {
        random::seed_generators(builder, &self.header.seed);
        let clock = clock::ReplayClock::new(self);
        builder.wall_clock(clock.clone()).monotonic_clock(clock);
    }

    fn create_timer(self: Arc<Self>, duration: Duration) -> Option<DynFuture<'static>> {
        clock::replay_timer(self, duration)
    }

    fn send_request(
        self: Arc<Self>,
        request: Request<WasiBody>,
        is_to_child: bool,
        _: &dyn Fn(Request<WasiBody>) -> ResponseFuture,
    ) -> ResponseFuture {
        http::replay_request(self, request, is_to_child)
    }

    fn spawn_process<'a>(self: Arc<Self>, command: &'a SpawnCommand, _: SpawnFuture<'a>) -> SpawnFuture<'a> {
        Box::pin(async move { process::replay_spawn(self, command) })
    }

    fn report_file_denial(&self, permission: Permission, _: &PluginLogger) {
        self.mark_used(permission);
    }
}
