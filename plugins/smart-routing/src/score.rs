//! The `auto` strategy's score: seven factors from 0 to 1, weighted by a pack.

use a2a_host_sdk::routing::{Candidate, Standing};

use crate::settings::Pack;

pub const FACTORS: [&str; 7] =
    ["quota", "health", "costInv", "latencyInv", "taskFit", "stability", "tierPriority"];

pub type Factors = [f64; FACTORS.len()];

impl Pack {
    pub fn get_weights(self) -> Factors {
        match self {
            Self::Balanced => [0.20, 0.25, 0.20, 0.15, 0.10, 0.05, 0.05],
            Self::ShipFast => [0.15, 0.30, 0.05, 0.35, 0.10, 0.00, 0.05],
            Self::CostSaver => [0.15, 0.20, 0.40, 0.05, 0.10, 0.05, 0.05],
            Self::QualityFirst => [0.10, 0.20, 0.05, 0.05, 0.40, 0.15, 0.05],
            Self::OfflineFriendly => [0.40, 0.30, 0.10, 0.05, 0.00, 0.10, 0.05],
        }
    }
}

/// Cost, latency and latency deviation are normalized by their maximums among the candidates.
pub struct Scorer {
    pub weights: Factors,
    max_cost: f64,
    max_latency: f64,
    max_deviation: f64,
}

impl Scorer {
    pub fn new<'a>(pack: Pack, pool: impl Iterator<Item = &'a Candidate>) -> Self {
        let mut scorer =
            Self { weights: pack.get_weights(), max_cost: 0.0, max_latency: 0.0, max_deviation: 0.0 };
        for candidate in pool {
            let (latency, deviation) = candidate.latency_ms.unwrap_or_default();
            scorer.max_cost = scorer.max_cost.max(candidate.estimate_usd.unwrap_or(0.0));
            scorer.max_latency = scorer.max_latency.max(latency);
            scorer.max_deviation = scorer.max_deviation.max(deviation);
        }
        scorer
    }

    /// An unknown price scores as the most expensive. An unknown latency scores as the fastest, so that the
    /// backend receives requests and gets measured.
    pub fn compute_factors(&self, candidate: &Candidate) -> Factors {
        let normalize = |value: f64, max: f64| if max > 0.0 { 1.0 - value / max } else { 1.0 };
        let (latency, deviation) = candidate.latency_ms.unwrap_or_default();
        [
            candidate.quota_left.unwrap_or(1.0),
            if candidate.standing == Standing::Probe { 0.5 } else { 1.0 },
            candidate.estimate_usd.map_or(0.0, |cost| normalize(cost, self.max_cost)),
            normalize(latency, self.max_latency),
            candidate.quality,
            normalize(deviation, self.max_deviation),
            candidate.tier,
        ]
    }

    pub fn compute_score(&self, candidate: &Candidate) -> f64 {
        self.compute_factors(candidate).iter().zip(self.weights).map(|(factor, weight)| factor * weight).sum()
    }
}
