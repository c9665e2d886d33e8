//! Metrics of the whole process.

use std::fs;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{SystemTime, UNIX_EPOCH};

use http::StatusCode;

use super::collector::MetricsCollector;
use crate::state::ServerState;

/// The unit of the times in `/proc`.
const TICKS_PER_SECOND: f64 = 100.0;

/// Indexed by HTTP status code.
static RESPONSE_COUNTS: [AtomicU64; 600] = [const { AtomicU64::new(0) }; 600];

pub fn count_response(status: StatusCode) {
    if let Some(count) = RESPONSE_COUNTS.get(usize::from(status.as_u16())) {
        count.fetch_add(1, Relaxed);
    }
}

#[rustfmt::skip]
pub(super) fn collect_process_metrics(collector: &mut MetricsCollector, state: &ServerState) {
    collector.add_gauge("a2a_host_build_info", "The host's version.", &[("version", env!("CARGO_PKG_VERSION"))], 1.0);
    collector.add_gauge("a2a_host_connections", "Open connections from clients.", &[], state.connections.len() as f64);
    for (code, count) in RESPONSE_COUNTS.iter().map(|count| count.load(Relaxed)).enumerate().filter(|(_, count)| *count > 0) {
        collector.add_counter("a2a_host_http_responses", "Responses by HTTP status.", &[("code", &code.to_string())], count as f64);
    }
    collector.add_gauge("process_start_time_seconds", "When the host began to listen, in Unix time.", &[], get_start_time(state));
    if let Some(seconds) = read_cpu_seconds() {
        collector.add_counter("process_cpu_seconds", "The host's user and system time, without its children's.", &[], seconds);
    }
    if let Some(bytes) = read_resident_bytes() {
        collector.add_gauge("process_resident_memory_bytes", "The host's memory, without its children's.", &[], bytes);
    }
    if let Ok(descriptors) = fs::read_dir("/proc/self/fd") {
        collector.add_gauge("process_open_fds", "Open file descriptors.", &[], descriptors.count() as f64);
    }
}

/// Computed once, because alerts treat any change as a restart.
fn get_start_time(state: &ServerState) -> f64 {
    static START: OnceLock<f64> = OnceLock::new();
    let since_epoch = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    *START.get_or_init(|| since_epoch().saturating_sub(state.started_at.elapsed()).as_secs_f64())
}

fn read_cpu_seconds() -> Option<f64> {
    let stat = fs::read_to_string("/proc/self/stat").ok()?;
    // Fields 14 and 15. Field 2, the program name, may contain spaces.
    let times = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
    times.map(|ticks| Some(ticks.parse::<f64>().ok()? / TICKS_PER_SECOND)).sum()
}

fn read_resident_bytes() -> Option<f64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let kilobytes = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?.split_whitespace().next()?;
    Some(kilobytes.parse::<f64>().ok()? * 1024.0)
}
