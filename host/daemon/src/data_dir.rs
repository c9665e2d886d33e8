//! The data directory, which holds keys, plugins and the default store.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use a2a_host_config::expand_home;
use a2a_host_files::{PRIVATE_DIRECTORY_MODE, create_private_directory};
use a2a_host_server::keys::KeyStore;
use anyhow::{Context, Result, ensure};
use serde::Serialize;

const STICKY_BIT: u32 = 0o1000;

#[derive(Clone)]
pub struct DataDir(PathBuf);

impl DataDir {
    /// Resolves `path`, or the user's default data directory, and writes nothing.
    pub fn locate(path: Option<&Path>) -> Result<Self> {
        // No shell expands the `~` in `--data-dir=~/x` or in a service's environment variable.
        let expand_path = |path: &Path| if path.is_dir() { path.to_owned() } else { expand_home(path) };
        let get_default = || Some(directories::ProjectDirs::from("", "", "a2a-host")?.data_dir().to_owned());
        let path = path.map(expand_path).or_else(get_default);
        Ok(Self(std::path::absolute(path.context("there is no home directory; give --data-dir")?)?))
    }

    /// Creates the directory if it is missing, and denies other users access to it.
    pub fn open(path: Option<&Path>) -> Result<Self> {
        let data_dir = Self::locate(path)?;
        ensure_private(&data_dir.0).with_context(|| {
            format!("cannot keep data in {}; give --data-dir a directory of your own", data_dir.0.display())
        })?;
        Ok(data_dir)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn open_key_store(&self) -> KeyStore {
        KeyStore::new(&self.0)
    }

    /// Replaces the file `name` atomically, and returns it locked.
    pub(crate) fn write_json(&self, name: &str, value: &impl Serialize) -> Result<File> {
        let path = self.0.join(name);
        a2a_host_files::write_and_lock(&path, serde_json::to_vec_pretty(value)?)
            .with_context(|| format!("cannot write {}", path.display()))
    }
}

fn ensure_private(path: &Path) -> Result<()> {
    create_private_directory(path)?;
    let mode = fs::metadata(path)?.permissions().mode();
    ensure!(mode & STICKY_BIT == 0, "it is shared with other users");
    if mode & 0o777 != PRIVATE_DIRECTORY_MODE {
        fs::set_permissions(path, fs::Permissions::from_mode(PRIVATE_DIRECTORY_MODE))?;
    }
    Ok(())
}
