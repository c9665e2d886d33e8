//! A strategy orders the available backends. The first is tried, and the rest are fallbacks.

use a2a_host_sdk::routing::{Candidate, Standing};

use crate::score::Scorer;
use crate::settings::Strategy;

/// 2^64 divided by the golden ratio. Its multiples form a low-discrepancy sequence, which distributes
/// requests evenly without a random source.
const GOLDEN_RATIO_STEP: u64 = 0x9e37_79b9_7f4a_7c15;

#[derive(Clone, Copy, Debug)]
pub struct Choice<'a> {
    pub candidate: &'a Candidate,
    /// The combo's override of the backend's model.
    pub model: Option<&'a str>,
    pub weight: f64,
    pub score: Option<f64>,
}

impl Strategy {
    /// The sort is stable, so ties keep the combo's order. `ticket` is the combo's request counter.
    pub fn sort_choices(self, choices: &mut [Choice<'_>], ticket: u64, scorer: &Scorer) {
        match self {
            _ if choices.is_empty() => {}
            Self::Priority => {}
            Self::RoundRobin => choices.rotate_left((ticket % choices.len() as u64) as usize),
            Self::Weighted => {
                let total: f64 = choices.iter().map(|choice| choice.weight).sum();
                let mut remaining_weight =
                    total * (ticket.wrapping_mul(GOLDEN_RATIO_STEP) >> 11) as f64 / (1_u64 << 53) as f64;
                let selected_index = choices.iter().position(|choice| {
                    remaining_weight -= choice.weight;
                    remaining_weight < 0.0
                });
                choices[..=selected_index.unwrap_or(0)].rotate_right(1);
                sort_ascending(&mut choices[1..], |choice| -choice.weight);
            }
            Self::LeastUsed => sort_ascending(choices, |choice| choice.candidate.requests as f64),
            Self::Cheapest => {
                sort_ascending(choices, |choice| choice.candidate.estimate_usd.unwrap_or(f64::MAX))
            }
            Self::LastGood => sort_ascending(choices, |choice| -(choice.candidate.last_good as f64)),
            Self::Auto => {
                choices
                    .iter_mut()
                    .for_each(|choice| choice.score = Some(scorer.compute_score(choice.candidate)));
                // A half-open backend scores low, so it goes first. Otherwise its circuit breaker would never
                // close.
                sort_ascending(choices, |choice| {
                    -choice.score.unwrap_or(0.0) - f64::from(choice.candidate.standing == Standing::Probe)
                });
            }
        }
    }
}

fn sort_ascending(choices: &mut [Choice<'_>], key: fn(&Choice<'_>) -> f64) {
    choices.sort_by(|a, b| key(a).total_cmp(&key(b)));
}

#[cfg(test)]
mod tests {
    use proptest::prelude::{Strategy as _, *};
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::settings::{Pack, Strategy};
    use Strategy::*;

    const PACKS: [Pack; 5] =
        [Pack::Balanced, Pack::ShipFast, Pack::CostSaver, Pack::QualityFirst, Pack::OfflineFriendly];

    type Pool = Vec<(Candidate, f64)>;

    fn generate_pool() -> impl proptest::strategy::Strategy<Value = Pool> {
        let generate_fraction = || prop::option::of(0.0..=1.0);
        let entry = (
            generate_fraction(),
            generate_fraction(),
            prop::option::of((0.0..900.0, 0.0..90.0)),
            0.0..=1.0,
            0..9_u64,
            0..9_u64,
            0..5_u8,
        );
        prop::collection::vec(entry, 1..8).prop_map(|pool| {
            let numbered = pool.into_iter().enumerate();
            numbered
                .map(
                    |(
                        index,
                        (quota_left, estimate_usd, latency_ms, quality, requests, last_good, weight),
                    )| {
                        let named = Candidate::named(index.to_string());
                        (
                            Candidate {
                                quota_left,
                                estimate_usd,
                                latency_ms,
                                quality,
                                requests,
                                last_good,
                                ..named
                            },
                            weight.into(),
                        )
                    },
                )
                .collect()
        })
    }

    fn sort_pool(pool: &Pool, strategy: Strategy, pack: Pack, ticket: u64) -> Vec<Choice<'_>> {
        let choices = pool.iter().map(|(candidate, weight)| Choice {
            candidate,
            model: None,
            weight: *weight,
            score: None,
        });
        let mut choices: Vec<_> = choices.collect();
        strategy.sort_choices(
            &mut choices,
            ticket,
            &Scorer::new(pack, pool.iter().map(|(candidate, _)| candidate)),
        );
        choices
    }

    fn count_first_choices(pool: &Pool, strategy: Strategy, tickets: std::ops::Range<u64>) -> Vec<f64> {
        let mut counts = vec![0.0; pool.len()];
        for ticket in tickets {
            counts[sort_pool(pool, strategy, Pack::Balanced, ticket)[0]
                .candidate
                .backend
                .parse::<usize>()
                .unwrap()] += 1.0;
        }
        counts
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn every_strategy_returns_a_sorted_permutation(pool in generate_pool(), ticket: u64) {
            for strategy in [Priority, Weighted, RoundRobin, LeastUsed, Cheapest, LastGood, Auto] {
                let order = sort_pool(&pool, strategy, Pack::Balanced, ticket);
                let mut names: Vec<_> = order.iter().map(|choice| &choice.candidate.backend).collect();
                names.sort();
                prop_assert!(names.into_iter().eq(pool.iter().map(|(candidate, _)| &candidate.backend)));
                let is_ranked_before = |Choice { candidate: a, score, .. }: &Choice, Choice { candidate: b, score: other, .. }: &Choice| match strategy {
                    Priority => a.backend <= b.backend,
                    LeastUsed => a.requests <= b.requests,
                    Cheapest => b.estimate_usd.is_none() || a.estimate_usd.is_some() && a.estimate_usd <= b.estimate_usd,
                    LastGood => a.last_good >= b.last_good,
                    Auto => score >= other,
                    Weighted | RoundRobin => score.is_none(),
                };
                prop_assert!(order.is_sorted_by(is_ranked_before), "{strategy:?}");
            }
        }

        #[test]
        fn round_robin_and_weighted_distribute_requests_proportionally(pool in generate_pool(), first_ticket in 0..1_000_000_u64) {
            let rounds = first_ticket..first_ticket + 3 * pool.len() as u64;
            prop_assert_eq!(count_first_choices(&pool, RoundRobin, rounds), vec![3.0; pool.len()]);
            let total: f64 = pool.iter().map(|(_, weight)| weight).sum();
            prop_assume!(total > 0.0);
            for (count, (_, weight)) in count_first_choices(&pool, Weighted, first_ticket..first_ticket + 300).into_iter().zip(&pool) {
                let tolerance = if *weight > 0.0 { 4.0 } else { 0.0 };
                prop_assert!((count - 300.0 * weight / total).abs() <= tolerance);
            }
        }

        #[test]
        fn score_is_normalized_and_monotonic(mut pool in generate_pool(), pack in prop::sample::select(&PACKS[..])) {
            prop_assert!((pack.get_weights().iter().sum::<f64>() - 1.0).abs() < 1e-9);
            let get_first_score = |pool: &Pool| sort_pool(pool, Auto, pack, 0).iter().find(|choice| choice.candidate.backend == "0").unwrap().score.unwrap();
            let before = get_first_score(&pool);
            prop_assert!((0.0..=1.0 + 1e-9).contains(&before));
            let improved = &mut pool[0].0;
            improved.estimate_usd = improved.estimate_usd.map(|cost| cost / 2.0);
            improved.latency_ms = improved.latency_ms.map(|(p95, deviation)| (p95 / 2.0, deviation / 2.0));
            prop_assert!(get_first_score(&pool) >= before);
        }
    }
}
