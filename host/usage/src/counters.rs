//! Per-backend metrics since the process started. They are updated under the statistics lock, which a turn
//! takes anyway, and are never persisted.

use std::collections::BTreeMap;

use a2a_host_domain::executor::Usage;

use crate::pricing::count_tokens;

/// A histogram of durations, with bounds that range from an echo to a coding task.
#[derive(Clone, Copy, Default)]
pub struct Histogram {
    /// Non-cumulative counts: one for each bound, and one for overflow.
    pub counts: [u64; Histogram::BUCKET_COUNT],
    pub sum_micros: u64,
}

impl Histogram {
    pub const BOUNDS_MS: [u64; 14] =
        [1, 5, 25, 100, 250, 1000, 2500, 5000, 10_000, 30_000, 60_000, 300_000, 900_000, 3_600_000];
    pub const BUCKET_COUNT: usize = Self::BOUNDS_MS.len() + 1;

    pub fn find_bucket(micros: u64) -> usize {
        Self::BOUNDS_MS.iter().take_while(|bound| micros > *bound * 1000).count()
    }
}

#[derive(Clone, Default)]
pub struct BackendCounters {
    /// The durations of all finished turns, whatever their result.
    pub turns: Histogram,
    /// Keyed by error code.
    pub failures: BTreeMap<String, u64>,
    pub model_calls: u64,
    pub unpriced_calls: u64,
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cost_usd: f64,
}

impl BackendCounters {
    pub(crate) fn add_turn(&mut self, micros: u64, calls: &[Usage]) {
        self.turns.counts[Histogram::find_bucket(micros)] += 1;
        self.turns.sum_micros = self.turns.sum_micros.saturating_add(micros);
        for call in calls {
            let (input, output) = count_tokens(call);
            self.model_calls += 1;
            self.unpriced_calls += u64::from(call.cost_usd.is_none());
            self.input_tokens = self.input_tokens.saturating_add(input);
            self.output_tokens = self.output_tokens.saturating_add(output);
            self.cost_usd += call.cost_usd.filter(|usd| usd.is_finite() && *usd > 0.0).unwrap_or(0.0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bucket_upper_bound_is_inclusive() {
        let buckets = [0, 1000, 1001, 3_600_000_000, u64::MAX].map(Histogram::find_bucket);
        assert_eq!(buckets, [0, 0, 1, Histogram::BUCKET_COUNT - 2, Histogram::BUCKET_COUNT - 1]);
    }
}
