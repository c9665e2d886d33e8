//! Synchronizes the grant store with the plugin directory. The first file to claim a plugin name or a skill id
//! owns it for as long as that file exists.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs;
use std::os::unix::fs::MetadataExt;

use a2a_host_runtime::text::escape_untrusted;

use crate::data_directory::DataDirectory;
use crate::error::Error;
use crate::grant_store::{GrantStore, PluginVersion};
use crate::manifest::list_secret_settings;
use crate::plugin::Plugin;
use crate::plugin_cache::PluginCache;

struct PluginFile {
    name: String,
    fingerprint: String,
    /// Seconds and nanoseconds.
    change_time: (i64, i64),
}

/// Returns the error of each unusable file, by file name.
pub fn scan_plugin_directory(
    data: &DataDirectory,
    store: &mut GrantStore,
    cache: &mut PluginCache,
) -> Result<BTreeMap<String, String>, Error> {
    let mut errors = BTreeMap::new();
    for file in select_changed_files(list_plugin_files(data)?, store, |name| cache.is_bundled_name(name)) {
        let result = cache
            .load_file(&file.name, &file.fingerprint)
            .and_then(|plugin| claim_names(store, cache, &file.name, file.fingerprint, &plugin));
        if let Err(reason) = result {
            errors.insert(file.name, reason);
        }
    }
    Ok(errors)
}

/// Returns the new and changed files in the order in which they may claim names, current owners first. Clears the
/// newest version of each changed or deleted file from `store`.
fn select_changed_files(
    files: Vec<PluginFile>,
    store: &mut GrantStore,
    is_bundled: impl Fn(&str) -> bool,
) -> Vec<PluginFile> {
    let mut files: HashMap<_, _> = files.into_iter().map(|file| (file.name.clone(), file)).collect();
    let mut owners = HashSet::new();
    for (name, record) in &mut store.plugins {
        match record.file.as_ref().filter(|_| !is_bundled(name)).and_then(|file| files.remove(file)) {
            Some(file) if file.fingerprint == record.fingerprint && record.newest.is_some() => {}
            Some(file) => {
                record.newest = None;
                owners.insert(file.name.clone());
                files.insert(file.name.clone(), file);
            }
            None => (record.file, record.newest) = (None, None),
        }
    }
    let mut files: Vec<_> = files.into_values().collect();
    files.sort_by_cached_key(|file| (!owners.contains(&file.name), file.change_time, file.name.clone()));
    files
}

fn list_plugin_files(data: &DataDirectory) -> Result<Vec<PluginFile>, Error> {
    let directory = data.plugins_dir();
    let mut files = Vec::new();
    for entry in fs::read_dir(&directory).map_err(Error::file(&directory))? {
        let entry = entry.map_err(Error::file(&directory))?;
        let name = entry.file_name().to_string_lossy().into_owned();
        // Editors and copying tools use hidden names for their temporary files.
        if !name.ends_with(".wasm") || name.starts_with('.') {
            continue;
        }
        if let Ok(metadata) = fs::metadata(entry.path()).or_else(|_| entry.metadata()) {
            let change_time = (metadata.ctime(), metadata.ctime_nsec());
            let fingerprint =
                format!("{}:{}:{}.{}", metadata.ino(), metadata.len(), change_time.0, change_time.1);
            files.push(PluginFile { name, fingerprint, change_time });
        }
    }
    Ok(files)
}

/// Makes `file` the owner of the plugin's name and skill ids, unless another file owns one of them.
pub fn claim_names(
    store: &mut GrantStore,
    cache: &PluginCache,
    file: &str,
    fingerprint: String,
    plugin: &Plugin,
) -> Result<(), String> {
    let name = &plugin.manifest.name;
    if cache.is_bundled_name(name) {
        return Err(format!("the name `{name}` belongs to a bundled plugin"));
    }
    let skills: Vec<_> = plugin.manifest.skills.iter().map(|skill| skill.id.clone()).collect();
    for (other_name, record) in &store.plugins {
        let Some(owner) = record.file.as_deref().filter(|owner| *owner != file) else { continue };
        if other_name == name {
            return Err(format!("the name `{name}` is held by {}", escape_untrusted(owner)));
        }
        let mut owned_skills = record.list_candidate_versions().flat_map(|version| &version.skills);
        if let Some(id) = owned_skills.find(|id| skills.contains(id)) {
            return Err(format!("the skill id `{id}` is held by the plugin {other_name}"));
        }
    }
    for (_, record) in store.plugins.iter_mut().filter(|(other_name, _)| *other_name != name) {
        record.file.take_if(|owner| owner == file);
        // If that plugin's file reappears and is unusable, its last good version must not reclaim these ids.
        record.last_good.take_if(|version| version.skills.iter().any(|id| skills.contains(id)));
    }
    let record = store.plugins.entry(name.clone()).or_default();
    record.file = Some(file.into());
    record.fingerprint = fingerprint;
    record.newest = Some(PluginVersion { digest: plugin.digest.clone(), skills });
    record.secret_settings.extend(list_secret_settings(&plugin.manifest));
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, Instant};

    use super::*;
    use crate::grant_store::PluginRecord;

    #[test]
    fn changed_files_are_found_quickly_among_many() {
        let build_file = |number: i64, fingerprint: &str| PluginFile {
            name: format!("{number}.wasm"),
            fingerprint: fingerprint.into(),
            change_time: (number, 0),
        };
        let build_record = |number: i64| PluginRecord {
            file: Some(build_file(number, "").name),
            fingerprint: "read".into(),
            newest: Some(PluginVersion { digest: number.to_string(), skills: Vec::new() }),
            ..PluginRecord::default()
        };
        let plugins = (1..50_000).map(|number| (number.to_string(), build_record(number))).collect();
        let mut store = GrantStore { plugins };
        let unchanged = (3..50_000).map(|number| build_file(number, "read"));
        let files = unchanged.chain([build_file(0, "new"), build_file(2, "changed")]).collect();

        let start = Instant::now();
        let changed = select_changed_files(files, &mut store, |_| false);
        assert!(start.elapsed() < Duration::from_secs(10));
        assert!(changed.iter().map(|file| &file.name).eq(["2.wasm", "0.wasm"]));
        let get_state =
            |name: &str| (store.plugins[name].file.is_some(), store.plugins[name].newest.is_some());
        assert_eq!(["1", "2", "3"].map(get_state), [(false, false), (true, false), (true, true)]);
    }
}
