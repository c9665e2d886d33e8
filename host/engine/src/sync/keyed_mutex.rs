//! A striped mutex. Keys whose hashes collide share a stripe, which costs only a wait.

use std::hash::{BuildHasher, Hash};

use foldhash::fast::RandomState;
use tokio::sync::{Mutex, MutexGuard};

const STRIPE_COUNT: usize = 256;

pub(crate) struct KeyedMutex {
    hasher: RandomState,
    stripes: Vec<Mutex<()>>,
}

impl Default for KeyedMutex {
    fn default() -> Self {
        Self { hasher: RandomState::default(), stripes: (0..STRIPE_COUNT).map(|_| Mutex::new(())).collect() }
    }
}

impl KeyedMutex {
    pub async fn lock(&self, key: impl Hash) -> MutexGuard<'_, ()> {
        self.stripes[self.hasher.hash_one(key) as usize % STRIPE_COUNT].lock().await
    }
}
