//! The event log of one task in memory.

use std::sync::Arc;

use a2a_host_domain::{Event, TaskHeader};
use borsh::BorshDeserialize;

use crate::{Result, StoreError, StoredTask};

/// Up to this size, the dozen allocations of a log take more memory than its text, and decoding a copy is
/// cheap.
const MAX_PACKED_BYTES: usize = 16 << 10;

pub(super) enum EventLog {
    /// Readers share the log without copying it.
    Shared { task: StoredTask, bytes: usize },
    /// The Borsh encoding of the header, followed by that of the events.
    Packed(Box<[u8]>),
}

impl EventLog {
    pub fn new(header: Arc<TaskHeader>, events: Vec<Event>) -> Self {
        let bytes = size_of::<TaskHeader>() + header.content_size() + get_total_size(&events);
        Self::Shared { task: StoredTask { header, events: Arc::new(events) }, bytes }
    }

    pub fn extend(&mut self, events: Vec<Event>) -> Result<()> {
        let Self::Shared { task, bytes } = self else {
            return Err(StoreError::Other("the task has ended".into()));
        };
        *bytes += get_total_size(&events);
        Arc::make_mut(&mut task.events).extend(events);
        Ok(())
    }

    /// Serializes a short log into one allocation, which takes a third of the memory. A packed log cannot be
    /// extended.
    pub fn pack(&mut self) -> Result<()> {
        if let Self::Shared { task, bytes: ..=MAX_PACKED_BYTES } = self {
            *self = Self::Packed(borsh::to_vec(&(&task.header, &task.events))?.as_slice().into());
        }
        Ok(())
    }

    /// The approximate size in bytes.
    pub fn size(&self) -> usize {
        match self {
            Self::Shared { bytes, .. } => *bytes,
            Self::Packed(packed) => packed.len(),
        }
    }

    pub fn load_header(&self) -> Result<Arc<TaskHeader>> {
        match self {
            Self::Shared { task, .. } => Ok(task.header.clone()),
            Self::Packed(packed) => Ok(Arc::deserialize(&mut &**packed)?),
        }
    }

    pub fn load_task(&self) -> Result<StoredTask> {
        match self {
            Self::Shared { task, .. } => Ok(task.clone()),
            Self::Packed(packed) => {
                Ok(borsh::from_slice(packed).map(|(header, events)| StoredTask { header, events })?)
            }
        }
    }
}

fn get_total_size(events: &[Event]) -> usize {
    events.iter().map(Event::size).sum()
}
