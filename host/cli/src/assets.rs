//! The assets that the build script generates and the binary embeds.

use a2a_host_daemon::DataDir;
use a2a_host_domain::secrets::SecretMasker;
use a2a_host_registry::{BundledPlugin, PluginBundle, PluginRegistry};
use anyhow::Result;

pub static BUNDLED_PLUGINS: PluginBundle =
    include!(concat!(env!("A2A_HOST_ASSETS_DIR"), "/bundled_plugins.rs"));

/// The path and text of each file in `templates/`, and of `Cargo.toml`, `wit/` and `sdk/` in the repository.
pub static PROJECT_FILES: &[(&str, &str)] =
    include!(concat!(env!("A2A_HOST_ASSETS_DIR"), "/project_files.rs"));

/// A registry of the bundled plugins and those that are installed in `data_dir`.
pub fn open_registry(data_dir: &DataDir, secrets: &SecretMasker) -> Result<PluginRegistry> {
    Ok(PluginRegistry::new(data_dir.path(), BUNDLED_PLUGINS, secrets.clone())?)
}
