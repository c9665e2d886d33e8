//! Constructors for the generated `Usage` and `Candidate` records.

use crate::bindings::a2a_host::plugin::backends::{Candidate, Standing};
use crate::bindings::a2a_host::plugin::streaming::Usage;

impl Usage {
    /// Creates a record with zero tokens.
    pub fn of(model: impl Into<String>) -> Self {
        let model = model.into();
        Self { model, input: 0, output: 0, cache_read: 0, cache_write: 0, reasoning: 0, cost_usd: None }
    }

    /// Sets the input counts from a `total` that includes the cached tokens.
    pub fn set_input(&mut self, total: u64, cache_read: u64, cache_write: u64) {
        (self.cache_read, self.cache_write) = (cache_read, cache_write);
        self.input = total.saturating_sub(cache_read).saturating_sub(cache_write);
    }

    /// Sets the output counts from a `total` that includes the reasoning tokens.
    pub fn set_output(&mut self, total: u64, reasoning: u64) {
        self.reasoning = reasoning.min(total);
        self.output = total - self.reasoning;
    }
}

impl Candidate {
    /// Creates a ready candidate with no statistics, for tests.
    pub fn named(backend: impl Into<String>) -> Self {
        Self {
            backend: backend.into(),
            model: None,
            standing: Standing::Ready,
            retry_after_ms: 0,
            quota_left: None,
            estimate_usd: None,
            latency_ms: None,
            quality: 0.5,
            tier: 0.5,
            requests: 0,
            last_good: 0,
        }
    }
}
