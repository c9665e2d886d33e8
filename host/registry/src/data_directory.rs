//! The registry's paths in the data directory.

use std::path::{Path, PathBuf};

use a2a_host_files::create_private_directory;

use crate::error::Error;

#[derive(Clone)]
pub struct DataDirectory {
    /// Canonical, so that granted directories can be compared with it.
    pub root: PathBuf,
}

impl DataDirectory {
    pub fn open(root: &Path) -> Result<Self, Error> {
        create_private_directory(root).map_err(Error::file(root))?;
        let data = Self { root: root.canonicalize().map_err(Error::file(root))? };
        for directory in [data.plugins_dir(), data.cache_dir(), data.backups_dir(), data.empty_dir()] {
            create_private_directory(&directory).map_err(Error::file(&directory))?;
        }
        Ok(data)
    }

    pub fn plugins_dir(&self) -> PathBuf {
        self.root.join("plugins")
    }

    pub fn cache_dir(&self) -> PathBuf {
        self.root.join("cache")
    }

    /// Contains a copy of each installed plugin's last good version.
    pub fn backups_dir(&self) -> PathBuf {
        self.root.join("kept")
    }

    pub fn backup_path(&self, digest: &str) -> PathBuf {
        self.backups_dir().join(format!("{digest}.wasm"))
    }

    /// What plugins see as `/`.
    pub fn empty_dir(&self) -> PathBuf {
        self.root.join("empty")
    }

    pub fn grants_path(&self) -> PathBuf {
        self.root.join("grants.json")
    }
}

pub fn write_atomically(path: &Path, bytes: &[u8]) -> Result<(), Error> {
    a2a_host_files::write_atomically(path, bytes).map_err(Error::file(path))
}

pub fn write_json_atomically(path: &Path, value: &impl serde::Serialize) -> Result<(), Error> {
    write_atomically(
        path,
        &serde_json::to_vec_pretty(value).map_err(|error| Error::file(path)(error.into()))?,
    )
}
