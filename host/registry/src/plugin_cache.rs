//! Compiled plugins, loaded on first use and shared for as long as they are referenced.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use a2a_host_contract::Preview;
use a2a_host_domain::executor::TurnError;
use a2a_host_runtime::Runtime;

use crate::data_directory::{DataDirectory, write_atomically};
use crate::digest::compute_sha256;
use crate::error::Error;
use crate::grant_store::{GrantStore, PluginRecord};
use crate::plugin::{Plugin, PluginOrigin};
use crate::query_cache::{QueryCache, is_transient};

pub const MAX_COMPONENT_BYTES: u64 = 256 << 20;

pub type PluginBundle = &'static [BundledPlugin];

/// A plugin that is built into the binary.
pub struct BundledPlugin {
    pub name: &'static str,
    pub wasm: &'static [u8],
    /// The hash of `wasm`, computed at build time so that startup reads only the plugins that it runs.
    pub hash: u128,
    /// A skill's `preview.json`.
    pub preview: Option<&'static str>,
}

impl BundledPlugin {
    fn format_digest(&self) -> String {
        format!("bundled-{:032x}", self.hash)
    }
}

pub struct PluginCache {
    runtime: Arc<Runtime>,
    data: DataDirectory,
    bundle: PluginBundle,
    bundled: HashMap<&'static str, Arc<Plugin>>,
    previewed: HashMap<&'static str, Arc<Plugin>>,
    /// By digest. Errors are cached too, so that an invalid file is compiled once.
    third_party: QueryCache<Arc<Plugin>>,
    /// By file name: the fingerprint and digest of each file that was read, so that it is hashed once.
    file_digests: HashMap<String, (String, String)>,
    /// The digest of each file that was read in the current transaction.
    seen_digests: HashSet<String>,
    /// Whether anything was compiled since the disk cache was last trimmed.
    needs_trim: bool,
}

impl PluginCache {
    pub fn new(data: DataDirectory, bundle: PluginBundle) -> Result<Self, Error> {
        let runtime = Runtime::new(data.cache_dir()).map_err(|error| Error::Runtime(format!("{error:#}")))?;
        Ok(Self {
            runtime: Arc::new(runtime),
            data,
            bundle,
            bundled: HashMap::new(),
            previewed: HashMap::new(),
            third_party: QueryCache::default(),
            file_digests: HashMap::new(),
            seen_digests: HashSet::new(),
            needs_trim: false,
        })
    }

    pub fn list_bundled_names(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.bundle.iter().map(|bundled| bundled.name)
    }

    pub fn list_bundled_skills(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.bundle.iter().filter_map(|bundled| bundled.preview.and(Some(bundled.name)))
    }

    fn find_bundled(&self, name: &str) -> Option<&'static BundledPlugin> {
        self.bundle.iter().find(|bundled| bundled.name == name)
    }

    pub fn is_bundled_name(&self, name: &str) -> bool {
        self.find_bundled(name).is_some()
    }

    pub fn load_bundled(&mut self, name: &str) -> Option<Result<Arc<Plugin>, Error>> {
        let bundled = self.find_bundled(name)?;
        if let Some(plugin) = self.bundled.get(name) {
            return Some(Ok(plugin.clone()));
        }
        let result =
            Plugin::load(&self.runtime, PluginOrigin::Bundled, name, &bundled.format_digest(), || {
                self.needs_trim = true;
                Ok(bundled.wasm)
            });
        Some(match result {
            Ok(plugin) => Ok(self.bundled.entry(bundled.name).or_insert(Arc::new(plugin)).clone()),
            Err(error) => Err(Error::plugin(name, error.message)),
        })
    }

    /// Loads a bundled skill without compiling it. The result is valid only for empty settings.
    pub fn load_preview(&mut self, name: &str) -> Option<Arc<Plugin>> {
        let bundled = self.find_bundled(name)?;
        if let Some(plugin) = self.previewed.get(name) {
            return Some(plugin.clone());
        }
        let preview = Preview::parse(bundled.preview?).ok()?;
        let plugin =
            Plugin::from_preview(self.runtime.clone(), bundled.format_digest(), bundled.wasm, preview);
        Some(self.previewed.entry(bundled.name).or_insert(Arc::new(plugin)).clone())
    }

    /// Loads a file in the plugin directory. The file is not read again while its `fingerprint` is unchanged.
    pub fn load_file(&mut self, file: &str, fingerprint: &str) -> Result<Arc<Plugin>, String> {
        if let Some((_, digest)) = self.file_digests.get(file).filter(|(known, _)| known == fingerprint)
            && let Some(result) = self.third_party.get(digest)
        {
            self.seen_digests.insert(digest.clone());
            return result.map_err(|error| error.message);
        }
        let wasm = read_component(&self.data.plugins_dir().join(file))?;
        let digest = compute_sha256(&wasm);
        self.file_digests.insert(file.into(), (fingerprint.into(), digest.clone()));
        self.load_hashed_bytes(file, &digest, &wasm)
    }

    /// Loads a component that need not be in the grant store. `label` names it in errors and in the log.
    pub fn load_bytes(&mut self, label: &str, wasm: &[u8]) -> Result<Arc<Plugin>, Error> {
        self.load_hashed_bytes(label, &compute_sha256(wasm), wasm)
            .map_err(|reason| Error::plugin(label, reason))
    }

    fn load_hashed_bytes(&mut self, label: &str, digest: &str, wasm: &[u8]) -> Result<Arc<Plugin>, String> {
        self.seen_digests.insert(digest.into());
        self.load_third_party(label, digest, |_| Ok(wasm)).map_err(|error| error.message)
    }

    pub fn load_version(
        &mut self,
        name: &str,
        record: &PluginRecord,
        digest: &str,
    ) -> Result<Arc<Plugin>, Error> {
        let result = self.load_third_party(name, digest, |data| read_version(data, record, digest));
        result.map_err(|error| {
            // The error is not cached, because the file may have been unreadable only briefly.
            if !is_transient(&error) {
                self.third_party.remove(digest);
            }
            Error::plugin(name, error.message)
        })
    }

    fn load_third_party<W: AsRef<[u8]>>(
        &mut self,
        label: &str,
        digest: &str,
        read_wasm: impl FnOnce(&DataDirectory) -> Result<W, String>,
    ) -> Result<Arc<Plugin>, TurnError> {
        self.third_party.get_or_query(digest, || {
            let read_wasm = || {
                self.needs_trim = true;
                read_wasm(&self.data)
            };
            Plugin::load(&self.runtime, PluginOrigin::ThirdParty, label, digest, read_wasm).map(Arc::new)
        })
    }

    /// Copies a version, so that it can serve again even if its file is replaced or deleted.
    pub fn create_backup(&self, name: &str, record: &PluginRecord, digest: &str) -> Result<(), Error> {
        write_atomically(&self.data.backup_path(digest), &self.read_wasm(name, record, digest)?)
    }

    pub fn read_wasm(&self, name: &str, record: &PluginRecord, digest: &str) -> Result<Vec<u8>, Error> {
        read_version(&self.data, record, digest).map_err(|reason| Error::plugin(name, reason))
    }

    /// Evicts the versions that `store` no longer references. A running task keeps its own reference.
    pub fn evict_unreferenced(&mut self, store: &GrantStore) {
        let (referenced, seen) = (store.list_referenced_digests(), std::mem::take(&mut self.seen_digests));
        self.third_party.retain(|digest| referenced.contains(digest) || seen.contains(digest));
        self.file_digests.retain(|_, (_, digest)| seen.contains(digest));
        if std::mem::take(&mut self.needs_trim) {
            let is_loaded = |digest: &str| {
                self.bundled.values().chain(self.previewed.values()).any(|plugin| plugin.digest == digest)
            };
            self.runtime.trim_cache(|digest| referenced.contains(digest) || is_loaded(digest));
        }
    }

    pub fn delete_unreferenced_backups(&self, store: &GrantStore) {
        let referenced = store.list_referenced_digests();
        for backup in fs::read_dir(self.data.backups_dir()).into_iter().flatten().flatten() {
            if !referenced.contains(backup.file_name().to_string_lossy().trim_end_matches(".wasm")) {
                // A failed deletion is retried at the next change.
                fs::remove_file(backup.path()).ok();
            }
        }
    }
}

/// Reads the bytes with this digest from the backup, or else from the plugin's file.
fn read_version(data: &DataDirectory, record: &PluginRecord, digest: &str) -> Result<Vec<u8>, String> {
    let paths = [data.backup_path(digest)]
        .into_iter()
        .chain(record.file.iter().map(|file| data.plugins_dir().join(file)));
    let mut candidates = paths.filter_map(|path| read_component(&path).ok());
    candidates
        .find(|wasm| compute_sha256(wasm) == digest)
        .ok_or_else(|| "its file changed while it was being loaded".into())
}

pub fn read_component(path: &Path) -> Result<Vec<u8>, String> {
    let to_message = |error| format!("it cannot be read: {error}");
    let metadata = fs::metadata(path).map_err(to_message)?;
    if !metadata.is_file() {
        return Err("it is not a regular file".into());
    }
    if metadata.len() > MAX_COMPONENT_BYTES {
        return Err(format!("it is larger than {} MB", MAX_COMPONENT_BYTES >> 20));
    }
    let mut wasm = Vec::with_capacity(metadata.len() as usize);
    File::open(path).and_then(|file| file.take(metadata.len()).read_to_end(&mut wasm)).map_err(to_message)?;
    Ok(wasm)
}
