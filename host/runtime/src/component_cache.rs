//! Compiled components on disk, keyed by the plugin's digest and the engine's settings.
//!
//! An entry is Wasmtime's serialized component, followed by a checksum of those bytes and the file name.

use std::cmp::Reverse;
use std::fs;
use std::hash::Hash;
use std::path::PathBuf;

use a2a_host_files::write_atomically;
use wasmtime::Engine;
use wasmtime::component::Component;
use xxhash_rust::xxh3::{Xxh3, xxh3_64, xxh3_128_with_seed};

/// Some unused entries are retained, so that a rollback to a recent version needs no compilation.
const MAX_UNUSED_ENTRIES: usize = 32;
const MAX_UNUSED_BYTES: u64 = 256 << 20;

pub struct ComponentCache {
    directory: PathBuf,
    /// Changes with Wasmtime's version, its settings and the processor's features.
    compatibility_hash: u64,
}

impl ComponentCache {
    pub fn new(directory: PathBuf, engine: &Engine) -> Self {
        let mut hasher = Xxh3::new();
        engine.precompile_compatibility_hash().hash(&mut hasher);
        Self { directory, compatibility_hash: hasher.digest() }
    }

    fn get_file_name(&self, digest: &str) -> String {
        format!("{digest}.{:016x}", self.compatibility_hash)
    }

    pub fn load(&self, engine: &Engine, digest: &str) -> Option<Component> {
        let name = self.get_file_name(digest);
        // Read instead of mapped, so that a later change to the file cannot alter running code.
        let entry = fs::read(self.directory.join(&name)).ok()?;
        let Some((code, _)) =
            entry.split_last_chunk().filter(|(code, checksum)| **checksum == compute_checksum(&name, code))
        else {
            tracing::warn!("the cache entry {name} is damaged, so its plugin is compiled again");
            return None;
        };
        // SAFETY: the checksum shows that these are the bytes that `store` wrote under this name, in a
        // directory that only the host's user can write and that is never granted.
        #[allow(unsafe_code)]
        unsafe { Component::deserialize(engine, code) }.ok()
    }

    /// A write error is only logged, because the component can be compiled again.
    pub fn store(&self, digest: &str, mut code: Vec<u8>) {
        let name = self.get_file_name(digest);
        code.extend(compute_checksum(&name, &code));
        let path = self.directory.join(name);
        if let Err(error) = write_atomically(&path, &code) {
            tracing::warn!("compiled code was not cached: cannot use {}: {error}", path.display());
        }
    }

    /// An entry that cannot be deleted stays until the next call.
    pub fn trim(&self, is_in_use: impl Fn(&str) -> bool) {
        let suffix = self.get_file_name("");
        let mut unused: Vec<_> = fs::read_dir(&self.directory)
            .into_iter()
            .flatten()
            .flatten()
            .filter(|entry| {
                !entry.file_name().to_string_lossy().strip_suffix(&suffix).is_some_and(&is_in_use)
            })
            .filter_map(|entry| Some((entry.path(), entry.metadata().ok()?)))
            .collect();
        unused.sort_by_key(|(_, metadata)| Reverse(metadata.modified().ok()));
        let mut total_bytes = 0;
        for (index, (path, metadata)) in unused.iter().enumerate() {
            total_bytes += metadata.len();
            if index >= MAX_UNUSED_ENTRIES || total_bytes > MAX_UNUSED_BYTES {
                fs::remove_file(path).ok();
            }
        }
    }
}

fn compute_checksum(name: &str, code: &[u8]) -> [u8; 16] {
    xxh3_128_with_seed(code, xxh3_64(name.as_bytes())).to_le_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    const EMPTY_COMPONENT: &[u8] = b"\0asm\x0d\0\x01\0";

    fn create_cache() -> (tempfile::TempDir, Engine, ComponentCache) {
        let (directory, engine) = (tempfile::tempdir().unwrap(), Engine::default());
        let cache = ComponentCache::new(directory.path().into(), &engine);
        (directory, engine, cache)
    }

    #[test]
    fn corrupt_or_renamed_entry_is_not_loaded() {
        let (directory, engine, cache) = create_cache();
        cache.store("a", engine.precompile_component(EMPTY_COMPONENT).unwrap());
        assert!(cache.load(&engine, "a").is_some());

        let path = directory.path().join(cache.get_file_name("a"));
        fs::copy(&path, directory.path().join(cache.get_file_name("b"))).unwrap();
        assert!(cache.load(&engine, "b").is_none());

        let intact = fs::read(&path).unwrap();
        for offset in (0..intact.len()).step_by(97) {
            let mut corrupt = intact.clone();
            corrupt[offset] ^= 1;
            for bytes in [&corrupt, &intact[..offset]] {
                fs::write(&path, bytes).unwrap();
                assert!(cache.load(&engine, "a").is_none(), "{offset}");
            }
        }
    }

    #[test]
    fn trim_retains_used_entries_and_a_bounded_number_of_others() {
        let (directory, _, cache) = create_cache();
        for version in 0..40 {
            cache.store(&version.to_string(), Vec::new());
        }
        assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 40);
        cache.trim(|digest| digest == "0");
        assert!(directory.path().join(cache.get_file_name("0")).exists());
        assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 1 + MAX_UNUSED_ENTRIES);
    }
}
