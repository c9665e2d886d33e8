use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Instant;

use a2a_host_domain::{Error, Text};
use foldhash::fast::RandomState;
use governor::Quota;
use governor::clock::MonotonicClock;
use governor::middleware::NoOpMiddleware;
use governor::state::keyed::HashMapStateStore;

type KeyedLimiter = governor::RateLimiter<
    Text,
    HashMapStateStore<Text, RandomState>,
    MonotonicClock,
    NoOpMiddleware<Instant>,
>;

/// A rate limit for each caller or address. The burst size is one second's requests.
#[derive(Clone)]
pub struct RateLimiter {
    per_second: NonZeroU32,
    /// Whom the limit applies to, for the error message.
    subject: &'static str,
    limiter: Arc<KeyedLimiter>,
}

impl RateLimiter {
    /// Reuses the state of `previous` if the rate is unchanged.
    pub fn new(per_second: u32, subject: &'static str, previous: Option<&Self>) -> Self {
        let per_second = NonZeroU32::new(per_second).unwrap_or(NonZeroU32::MIN);
        previous.filter(|previous| previous.per_second == per_second).cloned().unwrap_or_else(|| {
            let quota = Quota::per_second(per_second);
            let limiter =
                KeyedLimiter::hashmap_with_clock_and_hasher(quota, MonotonicClock, RandomState::default());
            Self { per_second, subject, limiter: Arc::new(limiter) }
        })
    }

    pub fn try_acquire(&self, caller: &Text) -> Result<(), Error> {
        self.limiter.check_key(caller).map_err(|denial| Error::Limited {
            reason: format!(
                "Too many requests: the limit for {} is {} a second",
                self.subject, self.per_second
            ),
            retry_after: denial.wait_time_from(Instant::now()),
        })
    }

    /// Evicts callers whose quota has fully recovered, so that memory is proportional to the active callers.
    pub fn evict_idle(&self) {
        self.limiter.retain_recent();
        self.limiter.shrink_to_fit();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn idle_callers_are_evicted() {
        let rate_limiter = RateLimiter::new(1000, "each caller", None);
        for number in 0..100 {
            rate_limiter.try_acquire(&format!("jwt:{number}").into()).unwrap();
        }
        assert_eq!(rate_limiter.limiter.len(), 100);
        std::thread::sleep(std::time::Duration::from_millis(10));
        rate_limiter.evict_idle();
        assert_eq!(rate_limiter.limiter.len(), 0);
    }
}
