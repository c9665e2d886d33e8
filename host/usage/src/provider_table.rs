//! The backends of one configuration, each with its provider settings, pricing and statistics.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use a2a_host_config::{ProviderSettings, Settings};
use a2a_host_domain::contract::{Provider, RateLimit};
use a2a_host_domain::executor::{Backend, Usage};
use a2a_host_domain::{Text, Timestamp};

use crate::BackendCounters;
use crate::pricing::Pricing;
use crate::writer::{SharedStats, UsageWriter};

pub struct ProviderTable {
    pub(crate) backends: BTreeMap<Text, Arc<ProviderEntry>>,
    /// Skill plugins are not routed to, but budgets apply to them as to backends.
    pub(crate) skills: Vec<Arc<ProviderEntry>>,
}

pub struct ProviderEntry {
    pub settings: ProviderSettings,
    /// The backend can call a service that may charge money, which `echo` cannot.
    pub is_provider: bool,
    pub runs_programs: bool,
    pub(crate) is_skill: bool,
    pub(crate) name: Text,
    pub(crate) backend: Arc<dyn Backend>,
    pub(crate) provider: Provider,
    pub(crate) model: Option<Text>,
    pub(crate) stats: SharedStats,
    /// The maximum number of output tokens by which a turn has exceeded its limit, because some providers do
    /// not apply the limit to reasoning. Later reservations include this amount.
    pub(crate) overrun_tokens: AtomicU64,
    pub(crate) pricing: Pricing,
}

pub struct BackendMetrics {
    pub backend: Arc<dyn Backend>,
    pub counters: BackendCounters,
    pub running: u64,
    /// Neither the circuit breaker nor a quota excludes the backend from routing.
    pub is_available: bool,
    pub quota_left: Option<f64>,
}

impl ProviderTable {
    pub fn get_backend(&self, name: &str) -> Option<&ProviderEntry> {
        self.backends.get(name).map(Arc::as_ref)
    }

    pub(crate) fn providers(&self) -> impl Iterator<Item = &ProviderEntry> {
        self.backends.values().map(Arc::as_ref).filter(|entry| entry.is_provider)
    }

    /// The maximum number of history turns that any backend with a cost bound sends to its model.
    pub fn max_history_turns(&self) -> usize {
        self.providers().map(ProviderEntry::history_turns).max().unwrap_or(0)
    }

    /// Keyed by backend name. A skill plugin has the name `skills.NAME`.
    pub fn collect_metrics(&self) -> BTreeMap<Text, BackendMetrics> {
        let now = Timestamp::now();
        let metrics = self.backends.values().chain(&self.skills).map(|entry| {
            let stats = entry.stats.lock();
            let metrics = BackendMetrics {
                backend: entry.backend.clone(),
                counters: stats.counters.clone(),
                running: stats.running,
                is_available: stats.get_availability(now).0.accepts_turns(),
                quota_left: stats.get_quota_left(now),
            };
            (entry.name.clone(), metrics)
        });
        metrics.collect()
    }
}

impl ProviderEntry {
    pub(crate) fn new(
        writer: &UsageWriter,
        settings: &Settings,
        backend: &Arc<dyn Backend>,
        is_skill: bool,
    ) -> Arc<Self> {
        let name = &backend.info().name;
        let entries = if is_skill { &settings.skills } else { &settings.backends };
        let configured = entries.get(&**name).and_then(|entry| entry.provider.clone());
        let name = if is_skill { format!("skills.{name}").into() } else { name.clone() };
        let is_provider = configured.is_some() || backend.provider().is_some();
        let stats = writer.get_or_create_stats(&name);
        stats.lock().allowance = configured.as_ref().and_then(|configured| configured.allowance);
        let (settings, provider) =
            (configured.unwrap_or_default(), backend.provider().cloned().unwrap_or_default());
        Arc::new(Self {
            pricing: Pricing::new(settings.prices, &provider),
            model: provider.model.as_deref().map(Text::from),
            runs_programs: backend.runs_programs(),
            backend: backend.clone(),
            overrun_tokens: AtomicU64::new(0),
            settings,
            is_provider,
            is_skill,
            name,
            provider,
            stats,
        })
    }

    /// Whether a turn makes one model call, so that its cost can be bounded in advance.
    pub fn has_cost_bound(&self) -> bool {
        self.provider.bound.is_some()
    }

    pub fn history_turns(&self) -> usize {
        self.provider.bound.as_ref().map_or(0, |bound| bound.history_turns as usize)
    }

    pub fn is_billable(&self) -> bool {
        self.is_provider && !self.pricing.is_free()
    }

    /// Returns the cost in US dollars, or `None` if the model has no known price.
    pub fn compute_cost(&self, usage: &Usage) -> Option<f64> {
        self.pricing.compute_cost(usage)
    }

    pub fn record_rate_limits(&self, limits: Vec<RateLimit>, turn_started_at: Timestamp) {
        self.stats.lock().record_rate_limits(limits, turn_started_at, Timestamp::now());
    }
}
