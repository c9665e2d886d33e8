//! The Wasmtime engine, configured for many short calls into untrusted plugins.

use std::path::PathBuf;
use std::sync::Arc;

use wasmtime::component::{Component, Linker};
use wasmtime::{Config, Enabled, Engine, PoolingAllocationConfig};

use crate::capabilities::{HostState, build_linker};
use crate::component_cache::ComponentCache;
use crate::epoch::EpochTicker;
use crate::limits::{MB, POOL_SLOTS};

/// A component has one table for its code and a few for the shims of its imports.
const TABLES_PER_SLOT: u32 = 4;
const MAX_SLOTS_PER_INSTANCE: u32 = 4;
/// Python's components link every native library into one table.
const MAX_TABLE_ELEMENTS: usize = 200_000;

pub struct Runtime {
    pub(crate) engine: Engine,
    pub(crate) linker: Linker<HostState>,
    pub(crate) ticker: Arc<EpochTicker>,
    pub(crate) cache: ComponentCache,
}

impl Runtime {
    pub fn new(cache_directory: PathBuf) -> wasmtime::Result<Self> {
        let engine =
            Engine::new(Config::new().epoch_interruption(true).allocation_strategy(configure_pool()))?;
        let linker = build_linker(&engine)?;
        let ticker = Arc::new(EpochTicker::start(engine.clone())?);
        let cache = ComponentCache::new(cache_directory, &engine);
        Ok(Self { engine, linker, ticker, cache })
    }

    /// Evicts the oldest compiled components from the disk cache. `is_in_use` receives a digest.
    pub fn trim_cache(&self, is_in_use: impl Fn(&str) -> bool) {
        self.cache.trim(is_in_use);
    }
}

fn configure_pool() -> PoolingAllocationConfig {
    let mut pool = PoolingAllocationConfig::new();
    pool.total_component_instances(POOL_SLOTS)
        .total_memories(POOL_SLOTS)
        .total_stacks(POOL_SLOTS)
        .total_tables(POOL_SLOTS * TABLES_PER_SLOT)
        .total_core_instances(u32::MAX)
        .max_memories_per_component(MAX_SLOTS_PER_INSTANCE)
        .max_tables_per_component(MAX_SLOTS_PER_INSTANCE * TABLES_PER_SLOT)
        .max_tables_per_module(TABLES_PER_SLOT)
        .max_core_instances_per_component(512)
        .max_core_instance_size(8 * MB)
        .max_component_instance_size(16 * MB)
        .table_elements(MAX_TABLE_ELEMENTS)
        // Resetting the few pages that a short task wrote is much cheaper than faulting them in again.
        .pagemap_scan(Enabled::Auto)
        .linear_memory_keep_resident(2 * MB)
        .table_keep_resident(MB / 16);
    pool
}

/// The pool slots that one instance needs for its memories or for its tables, whichever is more.
pub fn count_slots_per_instance(component: &Component) -> u32 {
    component.resources_required().map_or(MAX_SLOTS_PER_INSTANCE, |required| {
        required.num_memories.max(required.num_tables.div_ceil(TABLES_PER_SLOT)).max(1)
    })
}
