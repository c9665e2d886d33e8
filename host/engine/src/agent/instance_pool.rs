use std::sync::Arc;

use a2a_host_domain::contract::Lifetime;
use a2a_host_domain::executor::{Backend, BackendInfo, Instance, InstanceOwner, is_read_only};
use a2a_host_domain::{TaskHeader, Text};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::sync::FairSemaphore;

/// One version of one backend, with its idle instances whose lifetime is `caller`.
pub(crate) struct InstancePool {
    pub backend: Arc<dyn Backend>,
    /// Enforces `limits.concurrentTasks`.
    pub semaphore: FairSemaphore,
    /// Oldest first. None once the pool is retired.
    idle_instances: Mutex<Option<Vec<IdleInstance>>>,
}

struct IdleInstance {
    caller: Text,
    instance: Box<dyn Instance>,
    idle_since: Instant,
}

impl InstancePool {
    pub fn new(backend: Arc<dyn Backend>) -> Self {
        let semaphore = FairSemaphore::new(backend.info().max_concurrent_tasks);
        Self { backend, semaphore, idle_instances: Mutex::new(Some(Vec::new())) }
    }

    pub fn info(&self) -> &BackendInfo {
        self.backend.info()
    }

    /// Whether the backend runs programs in a workspace, so that its instances need a process permit.
    pub fn has_workspace(&self) -> bool {
        self.backend.workspace_provider().is_some()
    }

    /// Includes the plugin's name, so that a plugin that takes over the backend's name gets no foreign state.
    pub fn get_state_key(&self) -> Text {
        format!("{}/{}", self.info().manifest.name, self.info().name).into()
    }

    /// Whether an instance's programs are read-only is fixed when it starts, so a read-only conversation cannot
    /// share an instance with the caller's other conversations.
    pub fn get_lifetime(&self, task: &TaskHeader) -> Lifetime {
        let needs_own_instance = self.has_workspace() && is_read_only(&task.context_id);
        if needs_own_instance { self.info().lifetime.min(Lifetime::Session) } else { self.info().lifetime }
    }

    pub fn get_instance_owner<'a>(&self, task: &'a TaskHeader) -> InstanceOwner<'a> {
        let context_id = (self.get_lifetime(task) != Lifetime::Caller).then_some(&*task.context_id);
        InstanceOwner { agent: &task.agent, caller: &task.caller, context_id }
    }

    pub fn take_idle(&self, caller: &Text) -> Option<Box<dyn Instance>> {
        let mut instances = self.idle_instances.lock();
        let instances = instances.as_mut()?;
        let index = instances.iter().rposition(|idle| idle.caller == *caller)?;
        Some(instances.remove(index).instance)
    }

    pub fn take_oldest(&self) -> Option<Box<dyn Instance>> {
        let mut instances = self.idle_instances.lock();
        instances.as_mut().filter(|it| !it.is_empty()).map(|instances| instances.remove(0).instance)
    }

    /// Returns an instance to stop, if the pool is full or retired.
    pub fn insert_idle(&self, caller: &Text, instance: Box<dyn Instance>) -> Option<Box<dyn Instance>> {
        let mut instances = self.idle_instances.lock();
        let Some(instances) = instances.as_mut() else { return Some(instance) };
        instances.push(IdleInstance { caller: caller.clone(), instance, idle_since: Instant::now() });
        (instances.len() > self.info().max_concurrent_tasks).then(|| instances.remove(0).instance)
    }

    pub fn take_expired(&self, is_expired: impl Fn(Instant) -> bool) -> Vec<Box<dyn Instance>> {
        let mut instances = self.idle_instances.lock();
        let expired =
            instances.iter_mut().flat_map(|it| it.extract_if(.., |idle| is_expired(idle.idle_since)));
        expired.map(|idle| idle.instance).collect()
    }

    /// Returns the idle instances. The pool caches no instance afterwards.
    pub fn retire(&self) -> impl Iterator<Item = Box<dyn Instance>> + use<> {
        self.idle_instances.lock().take().into_iter().flatten().map(|idle| idle.instance)
    }

    pub fn is_retired(&self) -> bool {
        self.idle_instances.lock().is_none()
    }
}
