//! `grants.json`: which file owns each installed plugin's name, and what each version was granted.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::{self, File};
use std::io;

use a2a_host_runtime::permission::PermissionSet;
use serde::{Deserialize, Serialize};

use crate::data_directory::{DataDirectory, write_json_atomically};
use crate::error::Error;

const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Default, PartialEq)]
pub struct GrantStore {
    pub plugins: BTreeMap<String, PluginRecord>,
}

/// It outlives the plugin's file, so that the next file with the same plugin name is not treated as a first use.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PluginRecord {
    /// The file in the plugin directory that owns the name, while it exists.
    pub file: Option<String>,
    /// The file's inode, size and change time when it was last read, so that an unchanged file is not read again.
    #[serde(rename = "stamp")]
    pub fingerprint: String,
    /// The version in the file, if the file is usable.
    pub newest: Option<PluginVersion>,
    /// The version that last served. It has a backup.
    #[serde(rename = "good")]
    pub last_good: Option<PluginVersion>,
    /// What `plugin rollback` restores. It has a backup.
    pub previous: Option<PreviousVersion>,
    /// By digest. The configuration's grants also apply only to the versions listed here.
    pub approvals: BTreeMap<String, PermissionSet>,
    /// Whether `plugin remove` has revoked approvals, so that no later version counts as a first use.
    pub revoked: bool,
    /// Settings that any version has marked as secret. A later version cannot unmark them.
    pub secret_settings: BTreeSet<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct PluginVersion {
    pub digest: String,
    pub skills: Vec<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct PreviousVersion {
    pub version: PluginVersion,
    /// The digest of the version that replaced this one.
    #[serde(rename = "followedBy")]
    pub replaced_by: String,
}

impl PluginRecord {
    /// The version before the one that is in the file now.
    pub fn get_rollback_version(&self) -> Option<&PluginVersion> {
        let is_predecessor = |previous: &&PreviousVersion| {
            self.newest.as_ref().is_some_and(|newest| newest.digest == previous.replaced_by)
        };
        self.previous
            .as_ref()
            .filter(is_predecessor)
            .map(|previous| &previous.version)
            .or(self.get_fallback_version())
    }

    /// The last good version, unless it is the newest.
    pub fn get_fallback_version(&self) -> Option<&PluginVersion> {
        self.last_good.as_ref().filter(|_| self.last_good != self.newest)
    }

    pub fn mark_newest_good(&mut self) {
        if let Some((version, newest)) = self.get_rollback_version().zip(self.newest.as_ref()) {
            self.previous =
                Some(PreviousVersion { version: version.clone(), replaced_by: newest.digest.clone() });
        }
        self.last_good = self.newest.clone();
    }

    /// The versions that may serve, in order of preference.
    pub fn list_candidate_versions(&self) -> impl Iterator<Item = &PluginVersion> {
        self.newest.iter().chain(self.get_fallback_version()).filter(|_| self.file.is_some())
    }

    /// The permissions approved for `digest`, or None if that version is not approved. A `grants` block approves
    /// the first version that it is used with, and is then pinned to that version.
    pub fn get_approval(&self, digest: &str, has_grants_block: bool) -> Option<PermissionSet> {
        let is_first_use = self.approvals.is_empty() && !self.revoked;
        self.approvals.get(digest).cloned().or((is_first_use && has_grants_block).then(PermissionSet::new))
    }
}

#[derive(Serialize, Deserialize)]
struct GrantsFile<T> {
    version: u32,
    plugins: T,
}

impl GrantStore {
    /// Prevents other processes from changing the store until the returned file is dropped.
    pub fn lock(data: &DataDirectory) -> Result<File, Error> {
        // Each write replaces `grants.json`, which would discard a lock on that file.
        let directory = data.backups_dir();
        File::open(&directory).and_then(|file| file.lock().map(|()| file)).map_err(Error::file(&directory))
    }

    pub fn read(data: &DataDirectory) -> Result<Self, Error> {
        let path = data.grants_path();
        let read = || {
            let text = match fs::read_to_string(&path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Self::default()),
                text => text?,
            };
            let GrantsFile { version, plugins } = serde_json::from_str(text.trim_start_matches('\u{feff}'))?;
            if version != FORMAT_VERSION {
                return Err(io::Error::other(format!(
                    "it has format {version}, and this host reads {FORMAT_VERSION}"
                )));
            }
            Ok(Self { plugins: serde_json::from_value(plugins)? })
        };
        read().map_err(Error::file(&path))
    }

    pub fn write(&self, data: &DataDirectory) -> Result<(), Error> {
        write_json_atomically(
            &data.grants_path(),
            &GrantsFile { version: FORMAT_VERSION, plugins: &self.plugins },
        )
    }

    pub fn list_referenced_digests(&self) -> HashSet<&str> {
        let versions = self.plugins.values().flat_map(|record| {
            let previous = record.previous.iter().map(|previous| &previous.version);
            record.newest.iter().chain(&record.last_good).chain(previous)
        });
        versions.map(|version| version.digest.as_str()).collect()
    }
}
