//! An instantiated component, and the calls into its exports.

use std::sync::Arc;
use std::time::Duration;

use a2a_host_domain::executor::{Turn, TurnError, TurnErrorKind};
use wasmtime::component::{Resource, ResourceTableError};
use wasmtime::{PoolConcurrencyLimitError, Store, UpdateDeadline};

use crate::bindings::{PluginExports, types};
use crate::capabilities::{HostState, InstanceCapabilities};
use crate::component::LinkedComponent;
use crate::epoch::EpochTicker;
use crate::limits::{LimitError, PoolPermit};

/// The first tick may come immediately, so a call gets two ticks before it must yield.
const FIRST_SLICE_TICKS: u64 = 2;
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(2);

pub struct PluginInstance {
    store: Store<HostState>,
    exports: PluginExports,
    monitor: CallMonitor,
    /// Set if over half of the allowed handles stayed open after a turn. The JavaScript engine's `fetch` leaks them.
    exceeds_handle_threshold: bool,
    /// Declared after `store`, so that the slots are released only after the store has freed them.
    _permit: PoolPermit,
}

/// Enforces the CPU limit on each call, and converts traps to errors.
struct CallMonitor {
    ticker: Arc<EpochTicker>,
    capabilities: Arc<InstanceCapabilities>,
    /// Set while a call runs, and after a call has trapped or been dropped.
    is_poisoned: bool,
}

impl PluginInstance {
    pub async fn new(
        component: &LinkedComponent,
        permit: PoolPermit,
        state: HostState,
    ) -> Result<Self, TurnError> {
        let (ticker, capabilities) = (component.ticker.clone(), state.capabilities.clone());
        let mut monitor = CallMonitor { ticker, capabilities, is_poisoned: false };
        let mut store = Store::new(component.instance_pre.engine(), state);
        store.limiter(|state| state);
        // Many list entries can point at one string, and the host copies the string for each entry.
        store.set_hostcall_fuel(store.data().max_memory_bytes());
        let quota = permit.quota.clone();
        store.epoch_deadline_callback(move |_| {
            Ok(UpdateDeadline::YieldCustom(1, Box::pin(quota.clone().yield_to_scheduler())))
        });
        let exports =
            monitor.run_call(component.instance_pre.instantiate_async(reset_deadline(&mut store))).await?;
        Ok(Self { store, exports, monitor, exceeds_handle_threshold: false, _permit: permit })
    }

    pub(crate) async fn call_describe(&mut self) -> Result<String, TurnError> {
        let executor = self.exports.a2a_host_plugin_executor();
        self.monitor.run_call(executor.call_describe(reset_deadline(&mut self.store))).await
    }

    pub(crate) async fn call_needs(&mut self, settings: &String) -> Result<String, TurnError> {
        let executor = self.exports.a2a_host_plugin_executor();
        Ok(self.monitor.run_call(executor.call_needs(reset_deadline(&mut self.store), settings)).await??)
    }

    pub async fn initialize(&mut self, settings: &String, environment: &String) -> Result<(), TurnError> {
        let executor = self.exports.a2a_host_plugin_executor();
        let call = executor.call_initialize(reset_deadline(&mut self.store), settings, environment);
        let result = self.monitor.run_call(call).await;
        self.convert_result(result)
    }

    /// If the future is dropped, the instance can only be stopped.
    pub async fn execute(&mut self, turn: Arc<dyn Turn>) -> Result<(), TurnError> {
        let children = self.store.data().children.as_ref();
        let _subscription = children.and_then(|children| children.report_violations_to(&turn));
        // One turn runs at a time, so its handle needs no entry in the resource table.
        self.store.data_mut().turn = Some(turn);
        let executor = self.exports.a2a_host_plugin_executor();
        let call = executor.call_execute(reset_deadline(&mut self.store), Resource::new_borrow(0));
        let result = self.monitor.run_call(call).await;
        let state = self.store.data_mut();
        state.turn = None;
        self.exceeds_handle_threshold = state.table.iter_mut().count() > state.table.max_capacity() / 2;
        self.convert_result(result)
    }

    pub fn is_reusable(&self) -> bool {
        !self.monitor.is_poisoned && !self.exceeds_handle_threshold
    }

    /// Calls the plugin's `shutdown` if a child is still running, and then stops all children.
    pub async fn stop(&mut self) {
        let Some(children) = &self.store.data().children else { return };
        if !self.monitor.is_poisoned && children.count_running() > 0 {
            let call = self.exports.a2a_host_plugin_executor().call_shutdown(reset_deadline(&mut self.store));
            // The children are stopped whatever the result.
            tokio::time::timeout(SHUTDOWN_TIMEOUT, self.monitor.run_call(call)).await.ok();
        }
        if let Some(children) = self.store.data_mut().children.take() {
            children.stop_all().await;
        }
    }

    fn convert_result(
        &mut self,
        result: Result<Result<(), types::Error>, TurnError>,
    ) -> Result<(), TurnError> {
        let reported_limit = self.store.data_mut().reported_limit.take();
        result?.map_err(|error| match reported_limit {
            Some(limit) if error.kind == types::ErrorKind::Denied => limit.into(),
            _ => error.into(),
        })
    }
}

fn reset_deadline(store: &mut Store<HostState>) -> &mut Store<HostState> {
    store.set_epoch_deadline(FIRST_SLICE_TICKS);
    store
}

impl CallMonitor {
    async fn run_call<T>(&mut self, call: impl Future<Output = wasmtime::Result<T>>) -> Result<T, TurnError> {
        self.is_poisoned = true;
        let cpu_limit = Duration::from_millis(self.capabilities.limits.cpu_ms);
        let result = self.ticker.run_with_cpu_limit(cpu_limit, call).await;
        self.is_poisoned = result.is_err();
        result.map_err(|trap| self.convert_trap(&trap))
    }

    fn convert_trap(&self, trap: &wasmtime::Error) -> TurnError {
        if let Some(&limit) = trap.downcast_ref::<LimitError>() {
            limit.into()
        } else if let Some(ResourceTableError::Full) = trap.downcast_ref() {
            LimitError::Handles(self.capabilities.limits.handles).into()
        } else if trap.is::<PoolConcurrencyLimitError>() {
            LimitError::Pool.into()
        } else {
            self.capabilities.logger.log_crash(trap);
            TurnError::new(TurnErrorKind::Crashed, "The plugin crashed. The host's log has the details.")
        }
    }
}
