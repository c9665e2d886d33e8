//! The host's state for one instance: its capabilities, open resources and memory use.

use std::sync::Arc;

use a2a_host_config::PluginLimits;
use a2a_host_domain::executor::Turn;
use async_trait::async_trait;
use wasmtime::ResourceLimiter;
use wasmtime::component::{Resource, ResourceTable};
use wasmtime_wasi::p2::{DynFuture, DynPollable, Pollable, subscribe};
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};

use super::filesystem::{FilesystemState, Preopen};
use super::http::{HttpState, OutboundHttp};
use super::process::{ChildTable, ProcessLauncher};
use crate::bindings::types;
use crate::interceptor::{Interceptor, PassThrough};
use crate::limits::{LimitError, MB};
use crate::logger::{LogStream, PluginLogger};

/// A call for random bytes cannot be preempted, so its size is limited.
const MAX_RANDOM_BYTES: u64 = 1 << 20;

/// What an instance may do. The instances of one backend share it, unless they are recorded.
#[derive(Clone)]
pub struct InstanceCapabilities {
    pub limits: PluginLimits,
    pub logger: Arc<PluginLogger>,
    pub outbound: Option<OutboundHttp>,
    pub preopens: Vec<Preopen>,
    pub backends: Vec<String>,
    /// The `backends` that the plugin requests by name and the operator has granted only as `*`.
    pub wildcard_backends: Vec<String>,
    pub interceptor: Arc<dyn Interceptor>,
}

impl InstanceCapabilities {
    pub fn deny_all(plugin_name: &str) -> Self {
        const HINT: &str = "A plugin has no capability in `describe` and `needs`.";
        Self {
            limits: PluginLimits::default(),
            logger: PluginLogger::new(plugin_name, |_| HINT.into()),
            outbound: None,
            preopens: Vec::new(),
            backends: Vec::new(),
            wildcard_backends: Vec::new(),
            interceptor: Arc::new(PassThrough),
        }
    }
}

pub struct HostState {
    pub(crate) capabilities: Arc<InstanceCapabilities>,
    pub(crate) table: ResourceTable,
    /// Set while `execute` runs.
    pub(crate) turn: Option<Arc<dyn Turn>>,
    pub(super) http: HttpState,
    pub(super) filesystem: FilesystemState,
    pub(crate) children: Option<Box<ChildTable>>,
    /// A limit that was returned to the guest as a `denied` error. If the guest then fails, this is the cause.
    pub(crate) reported_limit: Option<LimitError>,
    /// Built lazily, because most short tasks make no WASI call.
    wasi: Option<Box<WasiCtx>>,
    memory_bytes: usize,
}

impl HostState {
    pub fn new(capabilities: Arc<InstanceCapabilities>) -> Self {
        let mut table = ResourceTable::new();
        table.set_max_capacity(capabilities.limits.handles);
        Self {
            table,
            turn: None,
            http: HttpState::new(capabilities.clone()),
            filesystem: FilesystemState::default(),
            children: None,
            reported_limit: None,
            wasi: None,
            memory_bytes: 0,
            capabilities,
        }
    }

    /// Lets the instance spawn processes, and access `private_preopens` in addition to the backend's preopens.
    pub fn enable_processes(&mut self, launcher: ProcessLauncher, private_preopens: Vec<Preopen>) {
        self.children = Some(Box::new(ChildTable::new(launcher)));
        self.filesystem.private_preopens = private_preopens;
    }

    pub(super) fn get_turn(&self) -> wasmtime::Result<&Arc<dyn Turn>> {
        self.turn.as_ref().ok_or_else(|| wasmtime::format_err!("no turn is running"))
    }

    pub(super) fn get_interceptor(&self) -> Arc<dyn Interceptor> {
        self.capabilities.interceptor.clone()
    }

    pub(crate) fn max_memory_bytes(&self) -> usize {
        self.capabilities.limits.memory_mb.saturating_mul(MB)
    }

    /// Creates a pollable that stays ready once `event` has completed.
    pub(super) fn create_pollable(
        &mut self,
        event: DynFuture<'static>,
    ) -> wasmtime::Result<Resource<DynPollable>> {
        let event = self.table.push(FuturePollable(Some(event)))?;
        subscribe(&mut self.table, event)
    }

    /// Traps above the limit. If growth were only refused, the guest's failure would look like a crash.
    fn track_growth(&mut self, bytes: usize) -> wasmtime::Result<bool> {
        self.memory_bytes = self.memory_bytes.saturating_add(bytes);
        if self.memory_bytes > self.max_memory_bytes() {
            return Err(LimitError::Memory(self.capabilities.limits.memory_mb).into());
        }
        Ok(true)
    }
}

impl types::Host for HostState {}

impl WasiView for HostState {
    /// The guest has no environment variables, arguments, stdin or sockets. Its output goes to the log.
    fn ctx(&mut self) -> WasiCtxView<'_> {
        let ctx = self.wasi.get_or_insert_with(|| {
            let output = LogStream::new(self.capabilities.logger.clone());
            let mut builder = WasiCtx::builder();
            builder.allow_tcp(false).allow_udp(false).allow_ip_name_lookup(false);
            self.capabilities.interceptor.clone().configure_wasi(&mut builder);
            Box::new(builder.max_random_size(MAX_RANDOM_BYTES).stdout(output.clone()).stderr(output).build())
        });
        WasiCtxView { ctx, table: &mut self.table }
    }
}

impl ResourceLimiter for HostState {
    fn memory_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        self.track_growth(desired.saturating_sub(current))
    }

    fn table_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        self.track_growth(desired.saturating_sub(current).saturating_mul(size_of::<usize>()))
    }
}

struct FuturePollable(Option<DynFuture<'static>>);

#[async_trait]
impl Pollable for FuturePollable {
    async fn ready(&mut self) {
        if let Some(event) = &mut self.0 {
            event.await;
            self.0 = None;
        }
    }
}
