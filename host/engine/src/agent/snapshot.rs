use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use a2a_host_config::Settings;
use a2a_host_domain::executor::{Backend, BackendSet};
use a2a_host_domain::{Error, TaskHeader, Text};
use a2a_host_egress::{Client, Policy};
use a2a_host_usage::ProviderTable;

use super::InstancePool;
use crate::error::StartError;

/// An agent's settings and backends at one moment. A reload replaces the whole snapshot.
pub struct AgentSnapshot {
    pub settings: Arc<Settings>,
    pub backend_set: BackendSet,
    default_pool: Arc<InstancePool>,
    backend_pools: BTreeMap<Text, Arc<InstancePool>>,
    skill_pools: BTreeMap<Text, Arc<InstancePool>>,
    pub(crate) webhook_client: Client,
    /// Built on first use.
    pub(super) provider_table: OnceLock<ProviderTable>,
}

impl AgentSnapshot {
    /// A backend that `previous` also has retains its pool, and therefore its instances and its queue.
    pub(crate) fn new(
        settings: Arc<Settings>,
        backend_set: BackendSet,
        previous: Option<&Self>,
    ) -> Result<Self, StartError> {
        let mut pools: Vec<_> = previous.into_iter().flat_map(Self::pools).cloned().collect();
        let mut get_pool = |backend: &Arc<dyn Backend>| {
            pools.iter().find(|pool| Arc::ptr_eq(&pool.backend, backend)).cloned().unwrap_or_else(|| {
                let pool = Arc::new(InstancePool::new(backend.clone()));
                pools.push(pool.clone());
                pool
            })
        };
        let BackendSet { default, backends, skills } = &backend_set;
        Ok(Self {
            default_pool: get_pool(default),
            backend_pools: backends.iter().map(|(name, backend)| (name.clone(), get_pool(backend))).collect(),
            skill_pools: skills.iter().map(|(id, backend)| (id.clone(), get_pool(backend))).collect(),
            webhook_client: Client::new(Policy::public_with_allowlist(&settings.push.allow)?),
            provider_table: OnceLock::new(),
            settings,
            backend_set,
        })
    }

    pub(crate) fn pools(&self) -> impl Iterator<Item = &Arc<InstancePool>> {
        std::iter::once(&self.default_pool)
            .chain(self.backend_pools.values())
            .chain(self.skill_pools.values())
    }

    pub(crate) fn default_pool(&self) -> &Arc<InstancePool> {
        &self.default_pool
    }

    pub(crate) fn get_backend_pool(&self, name: &str) -> Option<&Arc<InstancePool>> {
        self.backend_pools.get(name)
    }

    /// The pool for a message with this `metadata.skill`.
    pub(crate) fn route_skill(&self, skill: Option<&str>) -> Result<&Arc<InstancePool>, Error> {
        let Some(skill) = skill else { return Ok(&self.default_pool) };
        if let Some(pool) = self.skill_pools.get(skill) {
            return Ok(pool);
        }
        if self.list_skill_ids().any(|id| id == skill) {
            return Ok(&self.default_pool);
        }
        let skill_ids = self.list_skill_ids().collect::<Vec<_>>().join(", ");
        let skill_ids = if skill_ids.is_empty() { "none" } else { &skill_ids };
        Err(Error::UnknownSkill(format!("Unknown skill {skill:?}. This agent's skills: {skill_ids}")))
    }

    /// The pool that a stored task was routed to, if its backend is still configured.
    pub(crate) fn find_task_pool(&self, header: &TaskHeader) -> Option<&Arc<InstancePool>> {
        let routed = self.route_skill(header.skill.as_deref()).ok();
        routed
            .filter(|pool| pool.info().name == header.backend)
            .or_else(|| self.get_backend_pool(&header.backend))
    }

    /// The pool's name, qualified if it serves a skill, because `skills.x` and `backends.x` are different entries.
    pub(crate) fn get_entry_name(&self, pool: &InstancePool) -> Text {
        let (name, BackendSet { backends, skills, .. }) = (&pool.info().name, &self.backend_set);
        let is_same = |backend: &Arc<dyn Backend>| Arc::ptr_eq(backend, &pool.backend);
        let is_skill = skills.values().any(is_same) && !backends.get(name).is_some_and(is_same);
        if is_skill { format!("skills.{name}").into() } else { name.clone() }
    }

    fn list_skill_ids(&self) -> impl Iterator<Item = &str> {
        let card = &self.settings.agent_card;
        let configured = card.skills.iter().chain(card.extended.iter().flat_map(|extended| &extended.skills));
        // A card with no other skill lists the default backend's plugin as a skill.
        let has_no_skill = card.skills.is_empty() && self.backend_set.list_offered_skills().next().is_none();
        let fallback = has_no_skill.then(|| &*self.default_pool.info().manifest.name);
        let offered = self.backend_set.list_offered_skills().map(|skill| &*skill.id);
        configured.map(|skill| &*skill.id).chain(offered).chain(fallback)
    }
}
