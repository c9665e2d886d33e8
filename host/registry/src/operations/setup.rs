//! `plugin setup`.

use std::path::Path;

use a2a_host_config::Settings;

use crate::error::Error;
use crate::registry::PluginRegistry;
use crate::transaction::TransactionMode::DryRun;

impl PluginRegistry {
    /// The commands that install a bundled plugin's programs in `directory`.
    pub async fn get_setup_commands(&self, name: &str, directory: &Path) -> Result<Vec<Vec<String>>, Error> {
        let (name, directory) = (name.to_owned(), directory.to_string_lossy().into_owned());
        self.run_transaction("", &Settings::default(), DryRun, move |transaction| {
            let plugin = transaction.state.cache.load_bundled(&name).transpose()?;
            let Some(plugin) = plugin.filter(|plugin| !plugin.manifest.setup.is_empty()) else {
                return Err(Error::plugin(&name, "no bundled plugin of this name has anything to set up"));
            };
            let expand = |command: &Vec<String>| {
                command.iter().map(|word| word.replace("{folder}", &directory)).collect()
            };
            Ok(plugin.manifest.setup.iter().map(expand).collect())
        })
        .await
    }
}
