//! Caches the results of `describe` and `needs`. An error that machine load may have caused is retried with backoff.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use a2a_host_domain::executor::{TurnError, TurnErrorKind};
use tokio::runtime::Handle;
use tokio::sync::Notify;

const FIRST_RETRY_DELAY: Duration = Duration::from_secs(2);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(600);

static RETRY_DUE: Notify = Notify::const_new();

/// Returns when a failed query is due for a retry, so that the backends should be reloaded. Cancel-safe.
pub async fn wait_for_query_retry() {
    RETRY_DUE.notified().await;
}

pub struct QueryCache<T>(HashMap<String, Entry<T>>);

struct Entry<T> {
    result: Result<T, TurnError>,
    /// For a transient error: its expiry time, and the current backoff delay.
    retry: Option<(Instant, Duration)>,
}

impl<T> Default for QueryCache<T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

pub fn is_transient(error: &TurnError) -> bool {
    matches!(error.kind, TurnErrorKind::Timeout | TurnErrorKind::Limit)
}

impl<T: Clone> QueryCache<T> {
    pub fn get(&self, key: &str) -> Option<Result<T, TurnError>> {
        let is_fresh = |entry: &&Entry<T>| entry.retry.is_none_or(|(deadline, _)| Instant::now() < deadline);
        self.0.get(key).filter(is_fresh).map(|entry| entry.result.clone())
    }

    pub fn get_or_query(
        &mut self,
        key: &str,
        query: impl FnOnce() -> Result<T, TurnError>,
    ) -> Result<T, TurnError> {
        if let Some(result) = self.get(key) {
            return result;
        }
        let result = query();
        let retry = result.as_ref().is_err_and(is_transient).then(|| {
            let previous = self.0.get(key).and_then(|entry| entry.retry);
            let delay = previous.map_or(FIRST_RETRY_DELAY, |(_, delay)| (delay * 4).min(MAX_RETRY_DELAY));
            let deadline = Instant::now() + delay;
            Handle::current().spawn(async move {
                tokio::time::sleep_until(deadline.into()).await;
                RETRY_DUE.notify_one();
            });
            (deadline, delay)
        });
        self.0.insert(key.into(), Entry { result: result.clone(), retry });
        result
    }

    pub fn count_entries(&self) -> usize {
        self.0.len()
    }

    pub fn remove(&mut self, key: &str) {
        self.0.remove(key);
    }

    pub fn retain(&mut self, is_needed: impl Fn(&str) -> bool) {
        self.0.retain(|key, _| is_needed(key));
    }
}
