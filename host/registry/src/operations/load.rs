//! Builds an agent's backends from its configuration and the plugin directory.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use a2a_host_config::{Settings, find_closest_match};
use a2a_host_domain::Text;
use a2a_host_domain::executor::{Backend, BackendSet};
use a2a_host_runtime::text::escape_untrusted;
use a2a_host_tools::{ConfigProblem, list_unused_settings};

use super::PluginStatus;
use crate::backend::{PluginBackend, RemovedBackend};
use crate::config_entry::ConfigEntry;
use crate::digest::shorten_digest;
use crate::error::Error;
use crate::permissions::DenialHint;
use crate::plugin::{Plugin, PluginOrigin};
use crate::registry::PluginRegistry;
use crate::resolve::PermissionResolver;
use crate::transaction::{RegistryTransaction, TransactionMode};

/// The default backend when none is configured.
const FALLBACK_PLUGIN: &str = "echo";
/// The bundled skill that lists the others.
const LISTING_SKILL: &str = "list-capabilities";

pub struct LoadedBackends {
    pub backend_set: BackendSet,
    /// What was skipped or left on an older version, and why. Everything else is usable.
    pub problems: Vec<String>,
}

/// By entry key.
pub(super) type BackendsByKey = BTreeMap<String, Arc<PluginBackend>>;

impl PluginRegistry {
    /// A backend that has not changed is the same `Arc` as in the previous call.
    pub async fn load_backends(&self, agent: &str, settings: &Settings) -> Result<LoadedBackends, Error> {
        self.run_transaction(agent, settings, TransactionMode::Commit, |transaction| {
            Ok(build_backends(transaction)?.0)
        })
        .await
    }
}

pub(super) fn build_backends(
    transaction: &mut RegistryTransaction<'_>,
) -> Result<(LoadedBackends, BackendsByKey), Error> {
    let file_errors = transaction.file_errors.iter();
    let problems = file_errors
        .map(|(file, reason)| format!("{} is not loaded: {reason}", escape_untrusted(file)))
        .collect();
    let protected_paths = transaction.list_protected_paths();
    let mut builder = BackendSetBuilder { transaction, protected_paths, problems, built: BTreeMap::new() };
    let backend_set = builder.build_backend_set()?;
    if builder.transaction.mode == TransactionMode::Commit {
        builder.commit();
    }
    Ok((LoadedBackends { backend_set, problems: builder.problems }, builder.built))
}

/// If `backend` names a plugin instead of an entry, and exactly one entry runs that plugin, that entry is used.
pub(super) fn find_default_entry(settings: &Settings) -> Result<ConfigEntry<'_>, Error> {
    let names: Vec<_> = settings.backends.keys().map(String::as_str).collect();
    let name = match (settings.backend.as_deref(), names.as_slice()) {
        (Some(name), _) | (None, &[name]) => name,
        (None, []) => FALLBACK_PLUGIN,
        (None, _) => {
            return Err(Error::setting(
                settings,
                "backend",
                format!("set it to the one that answers: {}", names.join(", ")),
            ));
        }
    };
    let entries = names.iter().map(|name| ConfigEntry::for_backend(settings, name));
    match entries.filter(|entry| entry.plugin_name == name).collect::<Vec<_>>().as_slice() {
        [only] if !settings.backends.contains_key(name) => Ok(only.clone()),
        _ => Ok(ConfigEntry::for_backend(settings, name)),
    }
}

struct BackendSetBuilder<'a, 'b> {
    transaction: &'a mut RegistryTransaction<'b>,
    protected_paths: Vec<PathBuf>,
    problems: Vec<String>,
    built: BackendsByKey,
}

impl BackendSetBuilder<'_, '_> {
    fn build_backend_set(&mut self) -> Result<BackendSet, Error> {
        let settings = self.transaction.settings;
        let default_entry = find_default_entry(settings)?;
        let default = self.build_default(&default_entry)?;
        let mut backends = BTreeMap::from([(Text::from(default_entry.name), default.clone())]);
        for name in settings.backends.keys().filter(|name| *name != default_entry.name) {
            if let Some(backend) = self.build_configured(&ConfigEntry::for_backend(settings, name))? {
                backends.insert(name.into(), backend);
            }
        }

        let mut skill_backends = self.build_configured_skills()?;
        let implicit_skills = self.list_implicit_skills(default_entry.plugin_name);
        for name in &implicit_skills {
            // A plugin that is also a backend uses that backend's settings.
            match self.transaction.entries_by_plugin.get(name.as_str()).and_then(|entries| entries.first()) {
                Some(entry) => skill_backends.extend(backends.get(entry.name).cloned()),
                None => match self.build_newest_usable(&ConfigEntry::for_skill(settings, name)) {
                    Ok(skill) => skill_backends.push(skill),
                    Err(error) => self.problems.push(error.to_string()),
                },
            }
        }
        for name in self.transaction.changed_plugins.clone() {
            let is_configured = name == default_entry.plugin_name
                || self.transaction.entries_by_plugin.contains_key(name.as_str());
            if !is_configured && !implicit_skills.contains(&name) {
                let error = self.find_pending_grant(name);
                self.problems.extend(error.map(|error| error.to_string()));
            }
        }
        if !self.built.values().any(|backend| backend.runs_programs()) {
            self.problems
                .extend(list_unused_settings(settings).map(|problem| format_problem(settings, &problem)));
        }
        let skills = self.assign_skill_ids(&*default, skill_backends);
        Ok(BackendSet { default, backends, skills })
    }

    fn build_default(&mut self, entry: &ConfigEntry<'_>) -> Result<Arc<dyn Backend>, Error> {
        let (settings, plugin_name) = (entry.agent, entry.plugin_name);
        let previous =
            self.get_active_backend(entry).filter(|backend| backend.plugin.manifest.name == plugin_name);
        let error = match self.plugin_exists(plugin_name).then(|| self.build_newest_usable(entry)) {
            Some(Ok(backend)) => return Ok(backend),
            result => result.and_then(Result::err),
        };
        match (previous, error) {
            (Some(previous), error) if self.is_removed(plugin_name) => {
                let error = error.unwrap_or_else(|| self.build_missing_error(entry));
                self.problems.push(format!("{plugin_name} was removed, so its tasks fail: {error}"));
                Ok(Arc::new(RemovedBackend::new(&*previous)))
            }
            (_, Some(error)) => Err(error),
            // A file that was only deleted may be about to be replaced.
            (Some(previous), None) => {
                let error = self.build_missing_error(entry);
                self.problems.push(format!("the last good version serves until the host stops: {error}"));
                self.built.insert(entry.key.clone(), previous.clone());
                Ok(previous)
            }
            (None, None) if settings.backends.contains_key(entry.name) => {
                Err(self.build_missing_error(entry))
            }
            (None, None) => {
                let reason =
                    match find_closest_match(entry.name, settings.backends.keys().map(String::as_str)) {
                        Some(closest) => {
                            format!("there is no backend `{}`; did you mean `{closest}`?", entry.name)
                        }
                        None => self.transaction.describe_missing_plugin(entry.name),
                    };
                Err(Error::setting(settings, "backend", reason))
            }
        }
    }

    /// Invalid configuration is an error. An installed plugin that needs a grant or has been deleted is skipped.
    fn build_configured(&mut self, entry: &ConfigEntry<'_>) -> Result<Option<Arc<PluginBackend>>, Error> {
        let is_reload = self.transaction.state.active_backends.contains_key(self.transaction.agent);
        let problem = match self.plugin_exists(entry.plugin_name).then(|| self.build_newest_usable(entry)) {
            Some(Ok(backend)) => return Ok(Some(backend)),
            Some(Err(error @ Error::GrantRequired { .. })) => error,
            Some(Err(error)) => return Err(error),
            None if is_reload && self.transaction.store.plugins.contains_key(entry.plugin_name) => {
                self.build_missing_error(entry)
            }
            None => return Err(self.build_missing_error(entry)),
        };
        self.problems.push(problem.to_string());
        Ok(None)
    }

    /// With no configuration file, every bundled skill is enabled. Otherwise enabling any bundled skill also
    /// enables [`LISTING_SKILL`].
    fn build_configured_skills(&mut self) -> Result<Vec<Arc<dyn Backend>>, Error> {
        let settings = self.transaction.settings;
        let mut names: BTreeSet<&str> = settings.skills.keys().map(String::as_str).collect();
        let bundled: Vec<_> = self.transaction.state.cache.list_bundled_skills().collect();
        let has_bundled = bundled.iter().any(|name| names.contains(name));
        names.extend(
            bundled
                .into_iter()
                .filter(|name| settings.file.is_none() || has_bundled && *name == LISTING_SKILL),
        );
        let mut skills: Vec<Arc<dyn Backend>> = Vec::new();
        for name in names {
            let entry = ConfigEntry::for_skill(settings, name);
            let Some(skill) = self.build_configured(&entry)? else { continue };
            if skill.plugin.manifest.skills.is_empty() {
                return Err(entry.build_error("", "this plugin has no skill; list it under `backends`"));
            }
            skills.push(skill);
        }
        Ok(skills)
    }

    /// An installed plugin that has skills is enabled without an entry under `skills`.
    fn list_implicit_skills(&self, default_plugin: &str) -> BTreeSet<String> {
        let settings = self.transaction.settings;
        let configured: BTreeSet<_> =
            settings.skills.keys().map(|name| ConfigEntry::for_skill(settings, name).plugin_name).collect();
        (self.transaction.store.plugins.iter())
            .filter(|(name, _)| *name != default_plugin && !configured.contains(name.as_str()))
            .filter(|(_, record)| record.list_candidate_versions().any(|version| !version.skills.is_empty()))
            .map(|(name, _)| name.clone())
            .collect()
    }

    /// The error that an unused plugin would have if the configuration named it.
    fn find_pending_grant(&mut self, name: String) -> Option<Error> {
        let record = self.transaction.store.plugins.get(&name)?.clone();
        let summary =
            self.transaction.summarize_version(&name, &record, &record.newest.as_ref()?.digest).ok()?;
        let command = summary.grant_command.filter(|_| summary.status == PluginStatus::Waiting)?;
        Some(Error::GrantRequired { name, command })
    }

    fn build_missing_error(&self, entry: &ConfigEntry<'_>) -> Error {
        let key_suffix = if entry.settings.plugin.is_some() { ".plugin" } else { "" };
        entry.build_error(key_suffix, self.transaction.describe_missing_plugin(entry.plugin_name))
    }

    fn plugin_exists(&self, name: &str) -> bool {
        let record = self.transaction.store.plugins.get(name);
        self.transaction.state.cache.is_bundled_name(name)
            || record.is_some_and(|record| record.list_candidate_versions().next().is_some())
    }

    /// Valid only for a plugin that has served, whose last good version only `plugin remove` clears.
    fn is_removed(&self, name: &str) -> bool {
        self.transaction.store.plugins.get(name).is_some_and(|record| record.last_good.is_none())
    }

    fn get_active_backend(&self, entry: &ConfigEntry<'_>) -> Option<Arc<PluginBackend>> {
        self.transaction
            .state
            .active_backends
            .get(self.transaction.agent)?
            .get(&entry.key)
            .and_then(Weak::upgrade)
    }

    /// For a contested id, the precedence is: the agent card, bundled plugins, the default backend, installed plugins.
    fn assign_skill_ids(
        &mut self,
        default: &dyn Backend,
        backends: Vec<Arc<dyn Backend>>,
    ) -> BTreeMap<Text, Arc<dyn Backend>> {
        let card = &self.transaction.settings.agent_card;
        let card_skills =
            card.skills.iter().chain(card.extended.iter().flat_map(|extended| &extended.skills));
        let default = &default.info().manifest;
        let is_bundled = |name: &str| self.transaction.state.cache.is_bundled_name(name);
        let (bundled, installed): (Vec<_>, Vec<_>) =
            backends.into_iter().partition(|backend| is_bundled(&backend.info().manifest.name));

        let mut skills: BTreeMap<Text, Arc<dyn Backend>> = BTreeMap::new();
        for backend in bundled.into_iter().chain(installed) {
            let (name, manifest) = (&backend.info().name, &backend.info().manifest);
            let yields_to_default = !is_bundled(&manifest.name) && manifest.name != default.name;
            for id in manifest.skills.iter().map(|skill| skill.id.as_str()) {
                let owner = match skills.get(id) {
                    Some(owner) => &owner.info().name,
                    None if card_skills.clone().any(|skill| skill.id == id) => "the agent card",
                    None if yields_to_default && default.skills.iter().any(|skill| skill.id == id) => {
                        &default.name
                    }
                    None => {
                        skills.insert(id.into(), backend.clone());
                        continue;
                    }
                };
                self.problems
                    .push(format!("{name} cannot serve the skill id `{id}`, which is held by {owner}"));
            }
        }
        skills
    }

    /// Builds `entry` with the newest version of its plugin that can serve it.
    fn build_newest_usable(&mut self, entry: &ConfigEntry<'_>) -> Result<Arc<PluginBackend>, Error> {
        let name = entry.plugin_name;
        let preview = self.transaction.load_preview(entry).map(Ok);
        if let Some(plugin) = preview.or_else(|| self.transaction.state.cache.load_bundled(name)) {
            return self.build_backend(entry, plugin?);
        }
        let record = self.transaction.store.plugins.get(name).cloned().unwrap_or_default();
        let mut digests: Vec<_> =
            record.list_candidate_versions().map(|version| version.digest.clone()).collect();
        // Another entry may have advanced to a version for which this entry still needs a grant.
        let running = (self.get_active_backend(entry).map(|backend| backend.plugin.clone())).filter(|old| {
            old.manifest.name == name && !digests.contains(&old.digest) && !self.is_removed(name)
        });
        digests.extend(running.iter().map(|old| old.digest.clone()));

        let mut first_error = None;
        for digest in digests {
            let plugin = match running.clone().filter(|old| old.digest == digest) {
                Some(old) => Ok(old),
                None => self.transaction.state.cache.load_version(name, &record, &digest),
            };
            match plugin.and_then(|plugin| self.build_backend(entry, plugin)) {
                Ok(backend) => {
                    let prefix =
                        format!("{} keeps its last good version, {}", entry.key, shorten_digest(&digest));
                    self.problems.extend(first_error.map(|error| format!("{prefix}: {error}")));
                    return Ok(backend);
                }
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        Err(first_error.unwrap_or_else(|| self.build_missing_error(entry)))
    }

    fn build_backend(
        &mut self,
        entry: &ConfigEntry<'_>,
        plugin: Arc<Plugin>,
    ) -> Result<Arc<PluginBackend>, Error> {
        let transaction = &mut *self.transaction;
        let (request, authorization) = transaction.authorize(entry, &plugin)?;
        let denial_hint = match plugin.origin {
            PluginOrigin::Bundled => DenialHint::EditConfig { key: entry.key.clone() },
            PluginOrigin::ThirdParty => {
                let command = transaction.build_grant_command(&plugin);
                if authorization.requires_approval() {
                    let (name, command) = (entry.plugin_name.into(), command.format(&authorization.missing));
                    return Err(Error::GrantRequired { name, command });
                }
                // Pins a `grants` block to the first version that it approves.
                if authorization.is_approved
                    && let Some(record) = transaction.store.plugins.get_mut(entry.plugin_name)
                {
                    record.approvals.entry(plugin.digest.clone()).or_default();
                }
                DenialHint::RunCommand { command, requested: request.permissions }
            }
        };
        let resolver = PermissionResolver {
            entry,
            origin: plugin.origin,
            settings: &request.settings,
            needs: &request.needs,
            authorization: &authorization,
            protected_paths: &self.protected_paths,
        };
        let config = resolver.resolve(denial_hint, |name| transaction.get_placeholder(entry, name))?;
        for problem in config.tools.problems.iter().map(|problem| format_problem(entry.agent, problem)) {
            if !self.problems.contains(&problem) {
                self.problems.push(problem);
            }
        }

        let is_unchanged =
            |old: &Arc<PluginBackend>| old.plugin.digest == plugin.digest && old.config == config;
        let backend = match self.get_active_backend(entry).filter(is_unchanged) {
            Some(old) => old,
            None => {
                let state = &mut *self.transaction.state;
                let quota = state.quotas.entry(entry.plugin_name.into()).or_default().clone();
                Arc::new(PluginBackend::new(entry, plugin, config, quota, state.context.clone())?)
            }
        };
        self.built.insert(entry.key.clone(), backend.clone());
        Ok(backend)
    }

    /// Stores the active backends, and backs up each new version that all of its plugin's entries now use.
    fn commit(&mut self) {
        let transaction = &mut *self.transaction;
        let mut digests_in_use = HashMap::<_, Vec<_>>::new();
        for plugin in self.built.values().map(|backend| &backend.plugin) {
            digests_in_use.entry(&plugin.manifest.name).or_default().push(&plugin.digest);
        }
        for (name, record) in &mut transaction.store.plugins {
            let Some(newest) = record.newest.as_ref().filter(|_| record.newest != record.last_good) else {
                continue;
            };
            if digests_in_use
                .get(name)
                .is_some_and(|digests| digests.iter().all(|digest| **digest == newest.digest))
            {
                match transaction.state.cache.create_backup(name, record, &newest.digest) {
                    Ok(()) => record.mark_newest_good(),
                    Err(error) => {
                        self.problems.push(format!("no backup was created for a fallback: {error}"))
                    }
                }
            }
        }
        let active = self.built.iter().map(|(key, backend)| (key.clone(), Arc::downgrade(backend)));
        transaction.state.active_backends.insert(transaction.agent.into(), active.collect());
    }
}

fn format_problem(settings: &Settings, problem: &ConfigProblem) -> String {
    Error::setting(settings, &problem.key, &problem.reason).to_string()
}
