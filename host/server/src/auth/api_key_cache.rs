//! An in-memory cache of the key store, reloaded when its files change.

use std::sync::Arc;
use std::time::Duration;

use a2a_host_domain::secrets::SecretMasker;
use a2a_host_domain::{Caller, Text};
use a2a_host_store::TaskStore;
use arc_swap::ArcSwap;
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use super::revision::AuthRevision;
use crate::digest::Sha256Digest;
use crate::keys::{DEFAULT_CALLER, FileStamp, KEY_PREFIX, KEY_RANDOM_BYTES, KeyError, KeyStore, StoredKey};

/// Any client can send an unknown key, so the refreshes that unknown keys cause are at least this far apart.
const MIN_REFRESH_INTERVAL: Duration = Duration::from_millis(10);

#[derive(PartialEq)]
enum KeyScope {
    All,
    Agent(Text),
    /// The default key is a substitute for `auth.keys`, so an agent with configured keys does not accept it.
    AgentsWithoutKeys,
}

pub struct ApiKeyCache {
    /// Covers both these keys and the configured ones.
    pub revision: AuthRevision,
    store: KeyStore,
    secrets: SecretMasker,
    /// None after a failed load.
    loaded_stamp: Mutex<Option<FileStamp>>,
    /// When the last refresh for an unknown key began. It is locked while the next one is pending.
    last_coalesced_refresh: tokio::sync::Mutex<Option<Instant>>,
    /// With a shared store: the source of the named keys, and their last loaded value.
    shared_keys: Mutex<Option<(KeyStore, Vec<StoredKey>)>>,
    keys_by_digest: ArcSwap<HashMap<Sha256Digest, (Caller, KeyScope)>>,
}

impl ApiKeyCache {
    pub fn open(store: KeyStore, secrets: SecretMasker) -> Result<Self, KeyError> {
        let api_keys = Self {
            loaded_stamp: Mutex::new(Some(store.read_file_stamp())),
            last_coalesced_refresh: Default::default(),
            keys_by_digest: ArcSwap::default(),
            revision: AuthRevision::default(),
            shared_keys: Mutex::default(),
            store,
            secrets,
        };
        api_keys.load()?;
        Ok(api_keys)
    }

    pub fn find(&self, digest: &Sha256Digest, agent: &str, agent_has_keys: bool) -> Option<Caller> {
        let keys_by_digest = self.keys_by_digest.load();
        let (caller, scope) = keys_by_digest.get(digest)?;
        let is_in_scope = match scope {
            KeyScope::All => true,
            KeyScope::Agent(name) => name == agent,
            KeyScope::AgentsWithoutKeys => !agent_has_keys,
        };
        is_in_scope.then(|| caller.clone())
    }

    /// Waits for a refresh that begins after this call, and that concurrent calls share. Returns whether
    /// this call ran it.
    pub async fn refresh_coalesced(&self) -> bool {
        let requested_at = Instant::now();
        let mut last_refresh = self.last_coalesced_refresh.lock().await;
        match *last_refresh {
            Some(started_at) if started_at > requested_at => return false,
            Some(started_at) => sleep_until(started_at + MIN_REFRESH_INTERVAL).await,
            None => {}
        }
        *last_refresh = Some(Instant::now());
        self.refresh();
        true
    }

    pub fn refresh(&self) {
        let mut loaded_stamp = self.loaded_stamp.lock();
        let stamp = Some(self.store.read_file_stamp());
        if *loaded_stamp == stamp {
            return;
        }
        match self.load() {
            Ok(()) => *loaded_stamp = stamp,
            // The unreadable change may have been a revocation. The next refresh tries again.
            Err(error) => {
                *loaded_stamp = None;
                if !self.keys_by_digest.swap(Default::default()).is_empty() {
                    self.revision.increment();
                    tracing::error!(
                        "{error}. The data directory's keys are rejected until the error is fixed"
                    );
                }
            }
        }
    }

    /// Loads the named keys from `store` from now on, if it is shared between replicas.
    pub async fn use_shared_store(&self, store: Arc<dyn TaskStore>) -> Result<(), KeyError> {
        let source = self.store.clone().with_shared_store(Some(store));
        if source.cluster_store().is_some() { self.load_shared(source).await } else { Ok(()) }
    }

    /// While the store is unavailable, the cached keys are retained. No request can use the store then.
    pub async fn refresh_shared(&self) {
        let source = self.shared_keys.lock().as_ref().map(|(source, _)| source.clone());
        if let Some(source) = source
            && let Err(error) = self.load_shared(source).await
        {
            tracing::debug!("{error}");
        }
    }

    async fn load_shared(&self, source: KeyStore) -> Result<(), KeyError> {
        let keys = source.load_named_keys().await?;
        let _load_guard = self.loaded_stamp.lock();
        *self.shared_keys.lock() = Some((source, keys));
        self.load()
    }

    fn load(&self) -> Result<(), KeyError> {
        let mut keys_by_digest = HashMap::default();
        let shared_keys = self.shared_keys.lock().as_ref().map(|(_, keys)| keys.clone());
        for key in shared_keys.map_or_else(|| self.store.read_named_keys_file(), Ok)? {
            let caller = Caller { name: key.info.name.into(), operator: key.info.operator };
            let scope = key.info.agent.map_or(KeyScope::All, |agent| KeyScope::Agent(agent.into()));
            keys_by_digest.insert(key.sha256, (caller, scope));
        }
        if !keys_by_digest.is_empty() {
            // Only their hashes are stored, so named keys are masked by their format.
            self.secrets.add_pattern(KEY_PREFIX, 2 * KEY_RANDOM_BYTES);
        }
        if let Some(key) = self.store.read_default_key()? {
            self.secrets.add(&key);
            let caller = Caller { name: DEFAULT_CALLER.into(), operator: true };
            keys_by_digest.insert(Sha256Digest::compute(&key), (caller, KeyScope::AgentsWithoutKeys));
        }
        if **self.keys_by_digest.load() != keys_by_digest {
            self.keys_by_digest.store(keys_by_digest.into());
            self.revision.increment();
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn concurrent_unknown_keys_share_one_refresh() {
        let directory = tempfile::tempdir().unwrap();
        let store = KeyStore::new(&directory);
        let api_keys = ApiKeyCache::open(store.clone(), SecretMasker::default()).unwrap();
        let start = Instant::now();
        assert!(api_keys.refresh_coalesced().await);
        let key = Sha256Digest::compute(store.create("ci", None, false).await.unwrap());

        let look_up_key = async || (api_keys.refresh_coalesced().await, api_keys.find(&key, "agent", false));
        let results = futures::future::join_all((0..20).map(|_| look_up_key())).await;
        assert!(results.iter().all(|(_, caller)| caller.is_some()));
        assert_eq!(results.iter().filter(|(has_refreshed, _)| *has_refreshed).count(), 1);
        assert!(start.elapsed() >= MIN_REFRESH_INTERVAL);
    }

    #[tokio::test]
    async fn keys_are_accepted_again_after_their_file_is_restored() {
        let directory = tempfile::tempdir().unwrap();
        let store = KeyStore::new(&directory);
        let key = Sha256Digest::compute(store.create("ci", None, false).await.unwrap());
        let api_keys = ApiKeyCache::open(store, SecretMasker::default()).unwrap();
        let is_accepted = || {
            api_keys.refresh();
            api_keys.find(&key, "agent", false).is_some()
        };
        let [file, backup] = ["keys.json", "aside"].map(|name| directory.path().join(name));

        fs::rename(&file, &backup).unwrap();
        fs::write(&file, "{").unwrap();
        assert!(!is_accepted());
        fs::rename(&backup, &file).unwrap();
        assert!(is_accepted());
    }
}
