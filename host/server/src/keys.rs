//! The API keys in the data directory. Named keys are stored as hashes, and the default key in plain text,
//! because the host's own commands send it. Replicas store the named keys in their shared store.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use a2a_host_domain::Timestamp;
use a2a_host_store::{ClusterStore, StoreError, TaskStore};
use serde::{Deserialize, Serialize};

use crate::digest::Sha256Digest;

/// The caller that holds the default key, which is generated at the first start.
pub const DEFAULT_CALLER: &str = "default";

/// The caller without a key, under `--no-auth`.
pub const ANONYMOUS_CALLER: &str = "anonymous";

/// The prefix of every generated key.
pub(crate) const KEY_PREFIX: &str = "a2a_";
/// The random bytes follow the prefix, in hexadecimal.
pub(crate) const KEY_RANDOM_BYTES: usize = 24;

const NAMED_KEYS_FILE: &str = "keys.json";
const FILE_VERSION: u32 = 1;
const MAX_NAME_BYTES: usize = 64;

#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    #[error("{0:?} cannot be a name: use 1 to {MAX_NAME_BYTES} letters, digits or . _ - @")]
    InvalidName(String),
    #[error("The name {0:?} is reserved: choose another")]
    Reserved(String),
    #[error("There is already a key named {0:?}: revoke it first, or choose another name")]
    AlreadyExists(String),
    #[error("There is no key named {0:?}")]
    NotFound(String),
    #[error("Cannot use {}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("{} is damaged: {cause}", path.display())]
    Corrupt { path: PathBuf, cause: serde_json::Error },
    #[error("{} has version {version}, which needs a newer a2a-host", path.display())]
    UnsupportedVersion { path: PathBuf, version: u32 },
    #[error("Cannot use the keys in the store: {0}")]
    Store(#[from] StoreError),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeyInfo {
    pub name: String,
    /// The only agent for which the key is valid. None means all agents.
    pub agent: Option<String>,
    pub operator: bool,
    pub created: Timestamp,
}

pub struct DefaultKey {
    pub key: String,
    pub path: PathBuf,
    pub is_new: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct StoredKey {
    #[serde(flatten)]
    pub info: KeyInfo,
    pub sha256: Sha256Digest,
}

#[derive(Serialize, Deserialize)]
struct KeyFile<Keys> {
    version: u32,
    keys: Keys,
}

/// The inode, size and modification time of each key file, for change detection.
pub(crate) type FileStamp = [Option<(u64, u64, SystemTime)>; 2];

#[derive(Clone)]
pub struct KeyStore {
    directory: PathBuf,
    store: Option<Arc<dyn TaskStore>>,
}

impl KeyStore {
    pub fn new(data_dir: impl AsRef<Path>) -> Self {
        Self { directory: data_dir.as_ref().to_owned(), store: None }
    }

    /// Stores the named keys in `store`, if it is shared between replicas.
    pub fn with_shared_store(self, store: Option<Arc<dyn TaskStore>>) -> Self {
        Self { store, ..self }
    }

    pub(crate) fn cluster_store(&self) -> Option<&dyn ClusterStore> {
        self.store.as_ref()?.cluster_store()
    }

    /// Returns the new key, which cannot be shown again.
    pub async fn create(&self, name: &str, agent: Option<&str>, operator: bool) -> Result<String, KeyError> {
        if let Some(invalid_name) = [name].into_iter().chain(agent).find(|name| !is_valid_name(name)) {
            return Err(KeyError::InvalidName(invalid_name.into()));
        }
        if [DEFAULT_CALLER, ANONYMOUS_CALLER].contains(&name) {
            return Err(KeyError::Reserved(name.into()));
        }
        let key = generate_key();
        let info =
            KeyInfo { name: name.into(), agent: agent.map(Into::into), operator, created: Timestamp::now() };
        let add = |keys: &mut Vec<StoredKey>| {
            if keys.iter().any(|key| key.info.name == name) {
                return Err(KeyError::AlreadyExists(name.into()));
            }
            keys.push(StoredKey { info: info.clone(), sha256: Sha256Digest::compute(&key) });
            Ok(())
        };
        self.update_named_keys(add).await?;
        Ok(key)
    }

    /// The default key, if there is one, then the named keys from oldest to newest.
    pub async fn list(&self) -> Result<Vec<KeyInfo>, KeyError> {
        let default_key =
            fs::metadata(self.default_key_path()).and_then(|file| file.modified()).ok().map(|modified_at| {
                let created =
                    Timestamp(modified_at.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64);
                KeyInfo { name: DEFAULT_CALLER.into(), agent: None, operator: true, created }
            });
        Ok(default_key
            .into_iter()
            .chain(self.load_named_keys().await?.into_iter().map(|key| key.info))
            .collect())
    }

    pub async fn revoke(&self, name: &str) -> Result<(), KeyError> {
        if name == DEFAULT_CALLER && self.read_default_key()?.is_some() {
            return fs::remove_file(self.default_key_path()).map_err(map_io_error(&self.default_key_path()));
        }
        let remove = |keys: &mut Vec<StoredKey>| {
            let position = keys.iter().position(|key| key.info.name == name);
            keys.remove(position.ok_or_else(|| KeyError::NotFound(name.into()))?);
            Ok(())
        };
        self.update_named_keys(remove).await
    }

    async fn update_named_keys(
        &self,
        update: impl Fn(&mut Vec<StoredKey>) -> Result<(), KeyError>,
    ) -> Result<(), KeyError> {
        let build_updated_text = |text: Option<&str>| {
            let mut keys = self.parse_named_keys(text)?;
            update(&mut keys)?;
            let text = serde_json::to_string_pretty(&KeyFile { version: FILE_VERSION, keys });
            text.map_err(io::Error::from).map_err(map_io_error(&self.named_keys_path()))
        };
        let Some(cluster_store) = self.cluster_store() else {
            let (_lock, path) = (self.lock()?, self.named_keys_path());
            return self
                .replace_file(&path, build_updated_text(read_optional_file(&path)?.as_deref())?.as_bytes());
        };
        loop {
            let previous = cluster_store.load_document(NAMED_KEYS_FILE).await?;
            if cluster_store
                .compare_and_swap_document(
                    NAMED_KEYS_FILE,
                    previous.as_deref(),
                    &build_updated_text(previous.as_deref())?,
                )
                .await?
            {
                return Ok(());
            }
        }
    }

    pub fn read_default_key(&self) -> Result<Option<String>, KeyError> {
        Ok(read_optional_file(&self.default_key_path())?
            .map(|text| text.trim().to_owned())
            .filter(|key| !key.is_empty()))
    }

    /// Returns the default key, and generates it if there is none.
    pub fn ensure_default_key(&self) -> Result<DefaultKey, KeyError> {
        let _lock = self.lock()?;
        let path = self.default_key_path();
        if let Some(key) = self.read_default_key()? {
            return Ok(DefaultKey { key, path, is_new: false });
        }
        let key = generate_key();
        self.replace_file(&path, format!("{key}\n").as_bytes())?;
        Ok(DefaultKey { key, path, is_new: true })
    }

    pub(crate) async fn load_named_keys(&self) -> Result<Vec<StoredKey>, KeyError> {
        match self.cluster_store() {
            Some(cluster_store) => {
                self.parse_named_keys(cluster_store.load_document(NAMED_KEYS_FILE).await?.as_deref())
            }
            None => self.read_named_keys_file(),
        }
    }

    pub(crate) fn read_named_keys_file(&self) -> Result<Vec<StoredKey>, KeyError> {
        self.parse_named_keys(read_optional_file(&self.named_keys_path())?.as_deref())
    }

    fn parse_named_keys(&self, text: Option<&str>) -> Result<Vec<StoredKey>, KeyError> {
        let Some(text) = text else { return Ok(Vec::new()) };
        let path = if self.cluster_store().is_some() {
            format!("The store's {NAMED_KEYS_FILE}").into()
        } else {
            self.named_keys_path()
        };
        let to_corrupt_error = |cause| KeyError::Corrupt { path: path.clone(), cause };
        let KeyFile::<Option<serde::de::IgnoredAny>> { version, .. } =
            serde_json::from_str(text).map_err(to_corrupt_error)?;
        if version > FILE_VERSION {
            return Err(KeyError::UnsupportedVersion { path, version });
        }
        Ok(serde_json::from_str::<KeyFile<_>>(text).map_err(to_corrupt_error)?.keys)
    }

    pub(crate) fn read_file_stamp(&self) -> FileStamp {
        [self.named_keys_path(), self.default_key_path()].map(|path| {
            let file = fs::metadata(path).ok()?;
            Some((file.ino(), file.len(), file.modified().ok()?))
        })
    }

    fn named_keys_path(&self) -> PathBuf {
        self.directory.join(NAMED_KEYS_FILE)
    }

    fn default_key_path(&self) -> PathBuf {
        self.directory.join("default.key")
    }

    /// Serializes writers, so that concurrent commands lose no update. Readers need no lock.
    fn lock(&self) -> Result<File, KeyError> {
        a2a_host_files::create_private_directory(&self.directory).map_err(map_io_error(&self.directory))?;
        let path = self.directory.join("keys.lock");
        File::create(&path).and_then(|file| file.lock().map(|()| file)).map_err(map_io_error(&path))
    }

    /// Atomic and durable. The file is readable by its owner only.
    fn replace_file(&self, path: &Path, bytes: &[u8]) -> Result<(), KeyError> {
        a2a_host_files::write_atomically(path, bytes).map_err(map_io_error(path))
    }
}

/// A name has no colon, so a key's caller cannot be mistaken for a JWT subject.
fn is_valid_name(name: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-@".contains(&byte))
        && name.bytes().any(|byte| byte != b'.')
}

fn generate_key() -> String {
    format!("{KEY_PREFIX}{}", hex::encode(rand::random::<[u8; KEY_RANDOM_BYTES]>()))
}

fn read_optional_file(path: &Path) -> Result<Option<String>, KeyError> {
    match fs::read_to_string(path) {
        Ok(text) => Ok(Some(text.trim_start_matches('\u{feff}').to_owned())),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(map_io_error(path)(error)),
    }
}

fn map_io_error(path: &Path) -> impl FnOnce(io::Error) -> KeyError {
    move |cause| KeyError::Io { path: path.to_owned(), cause }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn concurrent_commands_lose_no_key() {
        let directory = tempfile::tempdir().unwrap();
        let store = KeyStore::new(&directory);
        std::thread::scope(|scope| {
            for number in 0..8 {
                let store = &store;
                let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
                scope.spawn(move || {
                    runtime.block_on(store.create(&format!("caller{number}"), None, false)).unwrap()
                });
            }
        });
        assert_eq!(store.list().await.unwrap().len(), 8);
    }

    #[tokio::test]
    async fn invalid_reserved_and_duplicate_names_are_rejected() {
        let directory = tempfile::tempdir().unwrap();
        let store = KeyStore::new(&directory);
        store.create("ci", None, false).await.unwrap();
        std::assert_matches!(store.create("ci", None, true).await, Err(KeyError::AlreadyExists(_)));
        std::assert_matches!(store.create("default", None, false).await, Err(KeyError::Reserved(_)));
        std::assert_matches!(store.create("jwt:ada", None, false).await, Err(KeyError::InvalidName(_)));
        std::assert_matches!(store.create("ada", Some(".."), false).await, Err(KeyError::InvalidName(_)));
        std::assert_matches!(store.revoke("ada").await, Err(KeyError::NotFound(_)));
    }

    #[tokio::test]
    async fn corrupt_or_newer_file_is_not_overwritten() {
        let directory = tempfile::tempdir().unwrap();
        let store = KeyStore::new(&directory);
        for (text, reason) in [("{", "is damaged"), (r#"{"version":2,"keys":{}}"#, "needs a newer")] {
            fs::write(store.named_keys_path(), text).unwrap();
            assert!(store.create("ci", None, false).await.unwrap_err().to_string().contains(reason));
            assert_eq!(fs::read_to_string(store.named_keys_path()).unwrap(), text);
        }
    }
}
