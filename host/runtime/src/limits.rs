//! The limits that a plugin can exceed, and each plugin's quota of the instance pool.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use a2a_host_domain::executor::{TurnError, TurnErrorKind};

pub const MB: usize = 1 << 20;
/// Each slot reserves 4 GB of address space and no memory.
pub const POOL_SLOTS: u32 = 2048;
/// Counted over all versions and backends of one plugin.
const MAX_SLOTS_PER_PLUGIN: u32 = POOL_SLOTS / 2;

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum LimitError {
    #[error("The plugin exceeded its memory limit of {0} MB (limits.memoryMb).")]
    Memory(usize),
    #[error("The plugin exceeded its CPU time limit of {0} ms (limits.cpuMs).")]
    Cpu(u128),
    #[error("The plugin exceeded its limit of {0} open handles (limits.handles).")]
    Handles(usize),
    #[error("The plugin exceeded its limit of {0} children (limits.children).")]
    Children(usize),
    #[error("The plugin has reached its limit of {0} live instances. Try again later.")]
    Instances(u32),
    #[error("The host has reached its limit of live plugin instances. Try again later.")]
    Pool,
}

impl From<LimitError> for TurnError {
    fn from(error: LimitError) -> Self {
        Self::new(TurnErrorKind::Limit, error.to_string())
    }
}

/// Shared by all instances of one plugin.
#[derive(Default)]
pub struct PoolQuota {
    used_slots: AtomicU32,
    yield_lock: tokio::sync::Mutex<()>,
}

impl PoolQuota {
    pub fn acquire_slots(self: &Arc<Self>, slot_count: u32) -> Result<PoolPermit, TurnError> {
        let used_slots = self.used_slots.fetch_add(slot_count, SeqCst);
        let permit = PoolPermit { quota: self.clone(), slot_count };
        if used_slots + slot_count > MAX_SLOTS_PER_PLUGIN {
            return Err(LimitError::Instances(MAX_SLOTS_PER_PLUGIN / slot_count).into());
        }
        Ok(permit)
    }

    /// Lets I/O and other tasks run. A plugin's busy instances yield one at a time, so a hundred of them
    /// delay another plugin no longer than one does.
    pub(crate) async fn yield_to_scheduler(self: Arc<Self>) {
        let _lock = self.yield_lock.lock().await;
        tokio::task::yield_now().await;
    }
}

/// The pool slots of one instance, released on drop.
pub struct PoolPermit {
    pub(crate) quota: Arc<PoolQuota>,
    slot_count: u32,
}

impl Drop for PoolPermit {
    fn drop(&mut self) {
        self.quota.used_slots.fetch_sub(self.slot_count, SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quota_limits_the_slots_of_one_plugin() {
        let quota = Arc::new(PoolQuota::default());
        let mut permits: Vec<_> = std::iter::from_fn(|| quota.acquire_slots(2).ok()).collect();
        assert_eq!(permits.len() as u32, MAX_SLOTS_PER_PLUGIN / 2);
        permits.pop();
        assert!(quota.acquire_slots(2).is_ok());
    }
}
