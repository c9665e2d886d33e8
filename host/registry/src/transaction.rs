//! The registry's state, and the transaction in which each operation reads and changes it. All of it blocks.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use a2a_host_config::{Settings, find_closest_match};
use a2a_host_contract::Needs;
use a2a_host_domain::credentials::find_credential;
use a2a_host_domain::secrets::SecretMasker;
use a2a_host_runtime::PoolQuota;
use a2a_host_runtime::permission::PermissionSet;
use a2a_host_runtime::text::escape_untrusted;

use crate::backend::{BackendContext, PluginBackend};
use crate::config_entry::ConfigEntry;
use crate::data_directory::DataDirectory;
use crate::error::Error;
use crate::grant_store::GrantStore;
use crate::manifest::list_secret_settings;
use crate::permissions::{Authorization, GrantCommand};
use crate::plugin::Plugin;
use crate::plugin_cache::{PluginBundle, PluginCache};
use crate::scan::scan_plugin_directory;
use crate::settings::{PreparedSettings, prepare_settings};

pub struct RegistryState {
    pub context: BackendContext,
    pub cache: PluginCache,
    /// By plugin name.
    pub quotas: HashMap<String, Arc<PoolQuota>>,
    /// By agent, then by entry key: the backends of the last committed load.
    pub active_backends: HashMap<String, HashMap<String, Weak<PluginBackend>>>,
    /// By agent, entry key and secret name. They are stable, so that a reload by itself replaces no backend.
    placeholders: HashMap<[String; 3], String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum TransactionMode {
    /// Changes to the grant store are discarded.
    DryRun,
    /// The grant store is locked, and written if it has changed.
    Commit,
}

/// One scan of the plugin directory, for one agent.
pub struct RegistryTransaction<'a> {
    pub state: &'a mut RegistryState,
    pub agent: &'a str,
    pub settings: &'a Settings,
    pub mode: TransactionMode,
    /// By plugin name, backends first.
    pub entries_by_plugin: HashMap<&'a str, Vec<ConfigEntry<'a>>>,
    pub store: GrantStore,
    /// By file name, the error of each unusable file.
    pub file_errors: BTreeMap<String, String>,
    /// The plugins whose files have changed since the grant store was written.
    pub changed_plugins: Vec<String>,
    extra_protected_paths: &'a BTreeSet<PathBuf>,
}

/// What one version of a plugin requests under one configuration entry.
pub struct PluginRequest {
    pub settings: PreparedSettings,
    pub needs: Needs,
    pub permissions: PermissionSet,
}

impl RegistryState {
    pub fn new(data: DataDirectory, bundle: PluginBundle, secrets: SecretMasker) -> Result<Self, Error> {
        Ok(Self {
            cache: PluginCache::new(data.clone(), bundle)?,
            context: BackendContext { data, secrets, sub_agents: None, recording_directory: None },
            quotas: HashMap::new(),
            active_backends: HashMap::new(),
            placeholders: HashMap::new(),
        })
    }

    pub fn run_transaction<T>(
        &mut self,
        agent: &str,
        settings: &Settings,
        extra_protected_paths: &BTreeSet<PathBuf>,
        mode: TransactionMode,
        operation: impl FnOnce(&mut RegistryTransaction<'_>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let (data, should_commit) = (self.context.data.clone(), mode == TransactionMode::Commit);
        let _lock = should_commit.then(|| GrantStore::lock(&data)).transpose()?;
        let original = GrantStore::read(&data)?;
        let mut store = original.clone();
        let file_errors = scan_plugin_directory(&data, &mut store, &mut self.cache)?;
        let changed =
            store.plugins.iter().filter(|(name, record)| original.plugins.get(*name) != Some(record));
        let changed_plugins = changed.map(|(name, _)| name.clone()).collect();
        let mut entries_by_plugin = HashMap::<_, Vec<_>>::new();
        for entry in ConfigEntry::list_all(settings) {
            entries_by_plugin.entry(entry.plugin_name).or_default().push(entry);
        }
        let mut transaction = RegistryTransaction {
            state: self,
            agent,
            settings,
            mode,
            entries_by_plugin,
            store,
            file_errors,
            changed_plugins,
            extra_protected_paths,
        };
        let result = operation(&mut transaction);
        let store = transaction.store;
        self.cache.evict_unreferenced(&store);
        if should_commit && store != original {
            store.write(&data)?;
            self.cache.delete_unreferenced_backups(&store);
        }
        result
    }
}

impl<'a> RegistryTransaction<'a> {
    pub fn data(&self) -> &DataDirectory {
        &self.state.context.data
    }

    /// The entries that run the plugin, or one entry with default settings if there are none.
    pub fn list_entries<'n>(&self, plugin_name: &'n str) -> Vec<ConfigEntry<'n>>
    where
        'a: 'n,
    {
        let entries = self.entries_by_plugin.get(plugin_name).cloned();
        entries.unwrap_or_else(|| vec![ConfigEntry::for_skill(self.settings, plugin_name)])
    }

    /// Validates the entry's settings, registers their secrets for masking, and calls the plugin's `needs`.
    pub fn prepare_request(
        &mut self,
        entry: &ConfigEntry<'_>,
        plugin: &Plugin,
    ) -> Result<PluginRequest, Error> {
        let mut secret_names = list_secret_settings(&plugin.manifest);
        secret_names.extend(entry.settings.grants.iter().flat_map(|grants| grants.secrets.keys().cloned()));
        let record = self.store.plugins.get(entry.plugin_name);
        secret_names.extend(record.into_iter().flat_map(|record| record.secret_settings.clone()));
        let (schema, config) = (plugin.manifest.settings.as_ref(), &entry.settings.config);
        let settings =
            prepare_settings(schema, config, &secret_names, |name| self.get_placeholder(entry, name))
                .map_err(|error| entry.build_error(&format!(".config{}", error.path), error.reason))?;

        let secrets = &self.state.context.secrets;
        settings.secrets.values().for_each(|value| secrets.add(value));
        // A schema cannot mark a single member of a `headers` setting as secret.
        let headers = config.get("headers").and_then(|headers| headers.as_object()).into_iter().flatten();
        headers
            .filter_map(|(name, value)| find_credential(name, value.as_str()?))
            .for_each(|value| secrets.add(value));

        let needs = plugin
            .get_needs(&settings.json)
            .map_err(|error| entry.build_error(".config", escape_untrusted(&error.message)))?;
        let permissions = entry.parse_requested_permissions(&needs, &settings)?;
        Ok(PluginRequest { settings, needs, permissions })
    }

    pub fn authorize(
        &mut self,
        entry: &ConfigEntry<'_>,
        plugin: &Plugin,
    ) -> Result<(PluginRequest, Authorization), Error> {
        let request = self.prepare_request(entry, plugin)?;
        let record = self.store.plugins.get(entry.plugin_name);
        let approval =
            record.and_then(|record| record.get_approval(&plugin.digest, entry.settings.grants.is_some()));
        let configured = entry.parse_configured_grants()?;
        let authorization =
            Authorization::compute(plugin.origin, request.permissions.clone(), configured, approval);
        Ok((request, authorization))
    }

    /// Loads a bundled plugin, or the newest version of an installed one.
    pub fn load_plugin(&mut self, name: &str) -> Result<Arc<Plugin>, Error> {
        if let Some(bundled) = self.state.cache.load_bundled(name) {
            return bundled;
        }
        match self.store.plugins.get(name).and_then(|record| Some((record, record.newest.as_ref()?))) {
            Some((record, newest)) => self.state.cache.load_version(name, record, &newest.digest),
            None => Err(Error::plugin(name, self.describe_missing_plugin(name))),
        }
    }

    /// Loads the entry's plugin without compiling it, if it is a bundled skill with no settings.
    pub fn load_preview(&mut self, entry: &ConfigEntry<'_>) -> Option<Arc<Plugin>> {
        entry.settings.config.is_empty().then(|| self.state.cache.load_preview(entry.plugin_name))?
    }

    pub fn get_placeholder(&mut self, entry: &ConfigEntry<'_>, secret_name: &str) -> String {
        let key = [self.agent, &entry.key, secret_name].map(String::from);
        self.state.placeholders.entry(key).or_insert_with(a2a_host_egress::generate_placeholder).clone()
    }

    pub fn build_grant_command(&self, plugin: &Plugin) -> GrantCommand {
        GrantCommand {
            name: plugin.manifest.name.clone(),
            digest: plugin.digest.clone(),
            data_dir: self.data().root.clone(),
        }
    }

    /// Explains why `name` refers to no usable plugin.
    pub fn describe_missing_plugin(&self, name: &str) -> String {
        let file = self.store.plugins.get(name).and_then(|record| record.file.clone());
        let file = file.unwrap_or_else(|| format!("{name}.wasm"));
        if let Some(reason) = self.file_errors.get(&file) {
            return format!("{} cannot be used: {reason}", escape_untrusted(&file));
        }
        let installed = self.store.plugins.iter().filter(|(_, record)| record.file.is_some());
        let mut names: Vec<&str> = self.state.cache.list_bundled_names().collect();
        names.extend(installed.map(|(name, _)| name.as_str()));
        match find_closest_match(name, names.iter().copied()) {
            Some(closest) => format!("there is no plugin `{name}`; did you mean `{closest}`?"),
            None => {
                let directory = self.data().plugins_dir();
                format!(
                    "there is no plugin `{name}` in {}; there are: {}",
                    directory.display(),
                    names.join(", ")
                )
            }
        }
    }

    /// The paths that no plugin or child process may access.
    pub fn list_protected_paths(&self) -> Vec<PathBuf> {
        let settings = self.settings;
        let database = settings.store.url.as_deref().and_then(|url| url.strip_prefix("sqlite:"));
        let paths = (settings.file.iter().cloned())
            .chain(settings.server.tls.iter().map(|tls| tls.key.clone()))
            .chain(settings.agent_card.signing.iter().filter_map(|signing| signing.key_file.clone()))
            .chain(database.map(PathBuf::from))
            .chain(self.extra_protected_paths.iter().cloned());
        let absolute = paths.filter_map(|path| std::path::absolute(path).ok());
        absolute.chain([self.data().root.clone()]).collect::<BTreeSet<_>>().into_iter().collect()
    }
}
