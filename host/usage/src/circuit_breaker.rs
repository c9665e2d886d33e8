//! A circuit breaker. It opens after consecutive failures, or immediately if a provider sends a rate limit or
//! `Retry-After`. After the delay it admits one probe, whose outcome closes or reopens the breaker.

use a2a_host_config::BreakerSettings;
use a2a_host_domain::Timestamp;
use a2a_host_domain::routing::Availability;
use a2a_host_store::usage_store::DAY_MS;
use serde::{Deserialize, Serialize};

/// The delay after a rate limit without `Retry-After`.
const COOLDOWN_MS: u64 = 3000;
/// The exponential backoff doubles the delay after each failed probe, at most this many times.
const MAX_BACKOFF_EXPONENT: u32 = 4;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct CircuitBreaker {
    pub failures: u32,
    pub times_opened: u64,
    open: Option<OpenState>,
    #[serde(skip)]
    is_probe_in_flight: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct OpenState {
    until: Timestamp,
    #[serde(rename = "cooling")]
    is_cooldown: bool,
    #[serde(rename = "doublings")]
    backoff_exponent: u32,
}

/// The breaker's state at the start of a turn.
#[derive(Clone, Copy, Debug)]
pub(crate) struct BreakerPermit {
    times_opened: u64,
    is_probe: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum CallOutcome {
    Success,
    Failure {
        is_rate_limit: bool,
        retry_after_ms: Option<u64>,
    },
    /// The outcome gives no information about the provider's health, as when the caller cancels.
    Inconclusive,
}

impl CircuitBreaker {
    /// Also returns the milliseconds until the next probe.
    pub fn get_availability(&self, now: Timestamp) -> (Availability, u64) {
        let Some(open) = self.open else { return (Availability::Ready, 0) };
        match u64::try_from(open.until.0 - now.0).unwrap_or(0) {
            0 if !self.is_probe_in_flight => (Availability::Probe, 0),
            remaining_ms if remaining_ms > 0 && open.is_cooldown => (Availability::Cooling, remaining_ms),
            remaining_ms => (Availability::Open, remaining_ms),
        }
    }

    pub fn acquire_permit(&mut self, now: Timestamp) -> BreakerPermit {
        let is_probe = self.get_availability(now).0 == Availability::Probe;
        self.is_probe_in_flight |= is_probe;
        BreakerPermit { times_opened: self.times_opened, is_probe }
    }

    pub fn record_outcome(
        &mut self,
        permit: BreakerPermit,
        outcome: CallOutcome,
        now: Timestamp,
        settings: BreakerSettings,
    ) {
        self.is_probe_in_flight &= !permit.is_probe;
        // The outcome of a turn that started before the breaker opened is stale.
        let is_current = permit.is_probe || (self.open.is_none() && permit.times_opened == self.times_opened);
        let to_deadline = |delay_ms: u64| Timestamp(now.0 + delay_ms.min(DAY_MS as u64) as i64);
        match outcome {
            CallOutcome::Success if is_current => {
                self.failures = 0;
                self.open.take_if(|open| open.until <= now);
            }
            CallOutcome::Failure { is_rate_limit, retry_after_ms } if is_current => {
                self.failures = self.failures.saturating_add(1);
                let is_cooldown = is_rate_limit || retry_after_ms.is_some();
                if is_cooldown || permit.is_probe || self.failures >= settings.failures {
                    let backoff_exponent =
                        self.open.map_or(0, |open| MAX_BACKOFF_EXPONENT.min(open.backoff_exponent + 1));
                    let base_delay_ms =
                        if is_cooldown { settings.reset_ms.min(COOLDOWN_MS) } else { settings.reset_ms };
                    let until = to_deadline(retry_after_ms.unwrap_or(base_delay_ms << backoff_exponent));
                    let until = self.open.map_or(until, |open| open.until.max(until));
                    self.open = Some(OpenState { until, is_cooldown, backoff_exponent });
                    self.times_opened += 1;
                }
            }
            CallOutcome::Failure { retry_after_ms: Some(delay_ms), .. } => {
                self.times_opened += u64::from(self.open.is_none());
                let open =
                    self.open.get_or_insert(OpenState { until: now, is_cooldown: true, backoff_exponent: 0 });
                (open.until, open.is_cooldown) = (open.until.max(to_deadline(delay_ms)), true);
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const SETTINGS: BreakerSettings = BreakerSettings { failures: 3, reset_ms: 100 };
    const FAILED: CallOutcome = CallOutcome::Failure { is_rate_limit: false, retry_after_ms: None };

    fn run_turn(breaker: &mut CircuitBreaker, now: i64, outcome: CallOutcome) -> (Availability, u64) {
        let permit = breaker.acquire_permit(Timestamp(now));
        breaker.record_outcome(permit, outcome, Timestamp(now), SETTINGS);
        breaker.get_availability(Timestamp(now))
    }

    #[test]
    fn opens_on_consecutive_failures_and_backs_off_until_probe_succeeds() {
        let breaker = &mut CircuitBreaker::default();
        for outcome in [FAILED, FAILED, CallOutcome::Success, FAILED, CallOutcome::Inconclusive, FAILED] {
            assert_eq!(run_turn(breaker, 0, outcome), (Availability::Ready, 0));
        }
        assert_eq!(run_turn(breaker, 0, FAILED), (Availability::Open, 100));
        assert_eq!(run_turn(breaker, 100, FAILED), (Availability::Open, 200));
        assert_eq!(run_turn(breaker, 300, CallOutcome::Inconclusive), (Availability::Probe, 0));
        assert_eq!(run_turn(breaker, 300, CallOutcome::Success), (Availability::Ready, 0));
    }

    #[derive(Clone, Debug)]
    enum Step {
        Wait(i64),
        Acquire { routed: bool },
        Finish(prop::sample::Index, CallOutcome),
    }

    fn step_strategy() -> impl Strategy<Value = Step> {
        let failure = (any::<bool>(), prop::option::weighted(0.3, 0..400_u64)).prop_map(
            |(is_rate_limit, retry_after_ms)| CallOutcome::Failure { is_rate_limit, retry_after_ms },
        );
        let outcome =
            prop_oneof![Just(CallOutcome::Success), Just(CallOutcome::Inconclusive), Just(FAILED), failure];
        prop_oneof![
            (0..250_i64).prop_map(Step::Wait),
            any::<bool>().prop_map(|routed| Step::Acquire { routed }),
            (any::<prop::sample::Index>(), outcome).prop_map(|(index, outcome)| Step::Finish(index, outcome)),
        ]
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn honors_retry_after_allows_one_probe_and_always_recovers(steps in prop::collection::vec(step_strategy(), 0..120)) {
            let (mut breaker, mut running) = (CircuitBreaker::default(), Vec::<BreakerPermit>::new());
            let (mut now, mut retry_deadline) = (0, 0);
            for step in steps {
                let admits = breaker.get_availability(Timestamp(now)).0.accepts_turns();
                prop_assert!(!admits || now >= retry_deadline);
                match step {
                    Step::Wait(ms) => now += ms,
                    Step::Acquire { routed } if admits || !routed => running.push(breaker.acquire_permit(Timestamp(now))),
                    Step::Finish(index, outcome) if !running.is_empty() => {
                        if let CallOutcome::Failure { retry_after_ms: Some(delay_ms), .. } = outcome {
                            retry_deadline = retry_deadline.max(now + delay_ms as i64);
                        }
                        breaker.record_outcome(running.remove(index.index(running.len())), outcome, Timestamp(now), SETTINGS);
                    }
                    _ => {}
                }
                prop_assert!(running.iter().filter(|permit| permit.is_probe).count() <= 1);
            }
            running.into_iter().for_each(|permit| breaker.record_outcome(permit, CallOutcome::Inconclusive, Timestamp(now), SETTINGS));
            prop_assert_eq!(run_turn(&mut breaker, now + 1600, CallOutcome::Success), (Availability::Ready, 0));
        }
    }
}
