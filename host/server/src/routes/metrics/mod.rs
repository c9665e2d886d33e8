//! `/metrics`, for Prometheus. No label's value comes from a caller, a plugin or a model.

mod collector;
mod process;

use std::time::Duration;

use a2a_host_domain::{Error, TaskState};
use a2a_host_engine::{BackendMetrics, MetricsSnapshot};
use axum::Extension;
use axum::response::{IntoResponse, Response};
use futures::future::join_all;
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::request::Parts;
use serde_json::json;
use tokio::time::timeout;

use self::collector::MetricsCollector;
pub use self::process::count_response;
use super::admin::list_operated_agents;
use crate::http::responses::encode_error;
use crate::request_context::{AuthorizedCall, RequestContext};

const EXPOSITION_CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";
/// Well within Prometheus's default scrape timeout of ten seconds.
const READINESS_TIMEOUT: Duration = Duration::from_secs(3);

/// Reports on the agents of which the caller is an operator.
pub async fn get_metrics(Extension(context): Extension<RequestContext>, head: Parts) -> Response {
    let agents = match list_operated_agents(&context, &head).await {
        Ok(agents) => agents,
        Err(error) => return encode_error(&head, error),
    };
    let mut collections = Vec::new();
    for AuthorizedCall { agent, .. } in &agents {
        collections.push(async move {
            tokio::join!(agent.engine.collect_metrics(), timeout(READINESS_TIMEOUT, agent.is_ready()))
        });
    }
    let mut collector = MetricsCollector::default();
    for (AuthorizedCall { agent, .. }, (metrics, is_ready)) in agents.iter().zip(join_all(collections).await)
    {
        collect_agent_metrics(&mut collector, &agent.name, &metrics, is_ready == Ok(true));
    }
    process::collect_process_metrics(&mut collector, context.state());
    match collector.into_text() {
        Ok(text) => {
            ([(CONTENT_TYPE, EXPOSITION_CONTENT_TYPE), (CACHE_CONTROL, "no-store")], text).into_response()
        }
        Err(error) => encode_error(&head, Error::Internal(error.to_string())),
    }
}

#[rustfmt::skip]
fn collect_agent_metrics(collector: &mut MetricsCollector, name: &str, metrics: &MetricsSnapshot, is_ready: bool) {
    let agent = ("agent", name);
    collector.add_gauge("a2a_host_ready", "1 if a task sent now could be run and stored.", &[agent], is_ready.into());
    for (index, state) in TaskState::ALL.into_iter().enumerate() {
        let state_name = json!(state);
        let labels = &[agent, ("state", state_name.as_str().unwrap_or_default())];
        if state.is_terminal() {
            collector.add_counter("a2a_host_tasks_ended", "Tasks that have ended on this host.", labels, metrics.ended_task_counts[index] as f64);
        } else {
            collector.add_gauge("a2a_host_tasks_live", "This host's tasks that have not ended.", labels, metrics.live_task_counts[index] as f64);
        }
        if let Some(stored) = metrics.stored_task_counts {
            collector.add_gauge("a2a_host_tasks_stored", "Tasks in the store, which replicas share.", labels, stored[index] as f64);
        }
    }
    collector.add_histogram("a2a_host_task_duration_seconds", "From a task's message to its end, with queueing and pauses.", &[agent], &metrics.task_durations);
    collector.add_gauge("a2a_host_streams", "Open streams of events.", &[agent], metrics.open_stream_count as f64);
    collector.add_gauge("a2a_host_warm_instances", "Idle instances that are cached for their conversations.", &[agent], metrics.cached_instance_count as f64);
    collector.add_gauge("a2a_host_program_instances", "Instances that count against session.maxProcesses.", &[agent], metrics.process_count as f64);
    for (outcome, count) in [("taken", metrics.webhook_success_count), ("missed", metrics.webhook_failure_count)] {
        collector.add_counter("a2a_host_webhook_posts", "Posts to webhooks; each attempt counts.", &[agent, ("outcome", outcome)], count as f64);
    }
    for (backend, (metrics, queued)) in &metrics.backends {
        collect_backend_metrics(collector, [agent, ("backend", backend)], metrics, *queued);
    }
}

#[rustfmt::skip]
fn collect_backend_metrics(collector: &mut MetricsCollector, labels: [(&'static str, &str); 2], metrics: &BackendMetrics, queued: usize) {
    let ([agent, backend], labels, counters) = (labels, &labels, &metrics.counters);
    collector.add_histogram("a2a_host_backend_turn_duration_seconds", "Turns on a backend, however they ended.", labels, &counters.turns);
    for (code, count) in &counters.failures {
        collector.add_counter("a2a_host_backend_failures", "Turns that failed.", &[agent, backend, ("code", code)], *count as f64);
    }
    collector.add_gauge("a2a_host_backend_running", "Turns in progress.", labels, metrics.running as f64);
    collector.add_gauge("a2a_host_backend_queued", "Turns that wait for a permit under limits.concurrentTasks.", labels, queued as f64);
    collector.add_gauge("a2a_host_backend_available", "0 while a breaker or a quota excludes the backend from routing.", labels, metrics.is_available.into());
    if let Some(ratio) = metrics.quota_left {
        collector.add_gauge("a2a_host_backend_quota_left_ratio", "What is left of the tightest quota.", labels, ratio);
    }
    collector.add_counter("a2a_host_model_calls", "Model calls that plugins reported.", labels, counters.model_calls as f64);
    collector.add_counter("a2a_host_model_unpriced_calls", "Model calls whose cost is not known.", labels, counters.unpriced_calls as f64);
    collector.add_counter("a2a_host_model_cost_usd", "The known cost of model calls, in US dollars.", labels, counters.cost_usd);
    for (kind, count) in [("input", counters.input_tokens), ("output", counters.output_tokens)] {
        collector.add_counter("a2a_host_model_tokens", "Tokens; input includes cached ones, and output reasoning.", &[agent, backend, ("type", kind)], count as f64);
    }
}
