//! The timers of `wasi:clocks`, routed through the interceptor.

use std::time::Duration;

use wasmtime::component::{Linker, Resource};
use wasmtime::{Result, StoreContextMut};
use wasmtime_wasi::clocks::WasiClocksView;
use wasmtime_wasi::p2::DynPollable;
use wasmtime_wasi::p2::bindings::clocks::monotonic_clock::Host;

use super::HostState;
use crate::bindings::WASI_VERSION;

type Store<'a> = StoreContextMut<'a, HostState>;

pub fn override_timers(linker: &mut Linker<HostState>) -> Result<()> {
    let mut clock = linker.instance(&format!("wasi:clocks/monotonic-clock@{WASI_VERSION}"))?;
    clock.func_wrap("subscribe-duration", |mut store: Store<'_>, (nanoseconds,): (u64,)| {
        Ok((create_timer(store.data_mut(), nanoseconds)?,))
    })?;
    clock.func_wrap("subscribe-instant", |mut store: Store<'_>, (instant,): (u64,)| {
        let now = store.data_mut().clocks().now()?;
        Ok((create_timer(store.data_mut(), instant.saturating_sub(now))?,))
    })
}

fn create_timer(state: &mut HostState, nanoseconds: u64) -> Result<Resource<DynPollable>> {
    match state.get_interceptor().create_timer(Duration::from_nanos(nanoseconds)) {
        Some(timer) => state.create_pollable(timer),
        None => state.clocks().subscribe_duration(nanoseconds),
    }
}
