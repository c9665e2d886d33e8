//! Metrics, which are always collected, and OpenTelemetry spans, if they are enabled.
//!
//! A task that is not traced costs one check of a flag or of its header.

mod metrics;

use std::sync::Arc;

use a2a_host_config::{OtelSettings, Settings};
use a2a_host_domain::secrets::SecretMasker;
use a2a_host_domain::{Message, TaskHeader, TraceContext};
use a2a_host_telemetry::{RedactFn, TaskSpans, TraceExporter};
use arc_swap::ArcSwapOption;

use self::metrics::Counters;
pub use self::metrics::MetricsSnapshot;
use crate::error::StartError;
use crate::task::{LiveTask, TaskData};

#[derive(Default)]
pub(crate) struct Observer {
    counters: Counters,
    exporter: ArcSwapOption<TraceExporter>,
}

impl Observer {
    pub fn counters(&self) -> &Counters {
        &self.counters
    }

    /// None if tracing is disabled.
    pub fn get_exporter(&self) -> Option<Arc<TraceExporter>> {
        self.exporter.load_full()
    }

    pub fn configure_exporter(
        &self,
        settings: &OtelSettings,
        secrets: &SecretMasker,
        redact: RedactFn,
    ) -> Result<(), StartError> {
        if !settings.is_enabled() {
            self.exporter.store(None);
        } else if self.exporter.load().as_ref().is_none_or(|exporter| exporter.settings != *settings) {
            let exporter = TraceExporter::start(settings, secrets, redact);
            self.exporter.store(Some(exporter.map_err(|error| StartError::Otel(error.to_string()))?));
        }
        Ok(())
    }

    pub async fn flush_spans(&self) {
        if let Some(exporter) = self.get_exporter() {
            exporter.flush().await;
        }
    }

    /// Writes the new task's trace context into `header`, which is stored, so that any host can continue the trace.
    pub fn start_spans(
        &self,
        settings: &Settings,
        header: &mut TaskHeader,
        parent: Option<&TraceContext>,
        message: &Message,
    ) -> Option<Box<TaskSpans>> {
        if !settings.otel.is_enabled() {
            return None;
        }
        let spans = self.get_exporter()?.start_task_spans(&settings.agent_card.name, header, parent, message);
        header.trace = Some(Box::new(spans.context()));
        Some(Box::new(spans))
    }

    pub fn resume_spans(&self, settings: &Settings, task: &LiveTask) {
        if let Some(exporter) = self.get_exporter().filter(|_| task.header.trace.is_some()) {
            task.lock().spans =
                Some(Box::new(exporter.resume_task_spans(&settings.agent_card.name, &task.header)));
        }
    }

    /// For a task that has ended, or that this host has abandoned.
    pub fn record_task_end(&self, header: &Arc<TaskHeader>, data: &mut TaskData) {
        // This copy's end will never be stored. The lease's next holder records the end that is stored.
        if data.is_lease_lost() {
            data.spans = None;
            return;
        }
        self.counters.record_task(&data.log);
        if let Some(spans) = data.spans.take() {
            spans.end(header, data.log.events());
        }
    }
}
