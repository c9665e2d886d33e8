//! The chain of tasks that led to a task, when agents call agents. It is passed in the request's metadata.
//!
//! Each task in the chain waits for the next, so the last must neither form a loop nor wait for a resource that
//! an ancestor holds.

use a2a_host_domain::executor::{TurnError, TurnErrorKind};
use a2a_host_domain::{TaskHeader, TaskId, Text, decode_json_string};
use serde_json::{Map, Value, json, value::RawValue};

use crate::agent::{AgentContext, InstancePool};
use crate::task_table::TaskTable;

/// The value is a list of task ids, outermost first.
const METADATA_KEY: &str = "urn:x-a2a:trail:v1";
/// Ends the loops that no agent can detect, as when the agent's earlier task has already ended.
const MAX_HOPS: usize = 8;

pub(crate) fn list_ancestors(header: &TaskHeader) -> Vec<TaskId> {
    let chain = header.request_metadata.as_ref().and_then(|metadata| metadata.get_member(METADATA_KEY));
    let Some(mut rest) = chain.and_then(|chain| chain.strip_prefix('[')) else { return Vec::new() };
    let read_hop = || {
        let mut hops = serde_json::Deserializer::from_str(rest).into_iter::<&RawValue>();
        let hop = hops.next()?.ok()?;
        rest = rest[hops.byte_offset()..].trim_start().trim_prefix(',');
        // Another host's ids may have any format, and still count as hops.
        Some(decode_json_string(hop.get()).and_then(|id| id.parse().ok()).unwrap_or_default())
    };
    std::iter::from_fn(read_hop).take(MAX_HOPS).collect()
}

/// The request metadata for a message that this task sends to another agent.
pub fn build_call_chain_metadata(header: &TaskHeader) -> Result<Map<String, Value>, String> {
    let mut chain = list_ancestors(header);
    if chain.len() >= MAX_HOPS {
        return Err(format!(
            "This task has come through {MAX_HOPS} agents already, and may not call another."
        ));
    }
    chain.push(header.id);
    Ok(Map::from_iter([(METADATA_KEY.into(), json!(chain))]))
}

pub(crate) fn create_deadlock_error(resource: &str) -> TurnError {
    TurnError::new(
        TurnErrorKind::Rejected,
        format!("This call would wait for {resource}, which the calling task holds."),
    )
}

/// The backend of each ancestor that is a live task of this agent.
pub(crate) fn list_ancestor_backends(
    agent: &AgentContext,
    tasks: &TaskTable,
    header: &TaskHeader,
) -> Vec<Text> {
    let get_backend = |id: &TaskId| {
        let (ancestor, snapshot) = (tasks.get_live(*id)?.header.clone(), agent.get_snapshot());
        Some(
            snapshot
                .find_task_pool(&ancestor)
                .map_or(ancestor.backend.clone(), |pool| snapshot.get_entry_name(pool)),
        )
    };
    list_ancestors(header).iter().filter_map(get_backend).collect()
}

/// Fails if running the task in `pool` would form a loop or a deadlock.
pub(crate) fn check_call_chain(
    agent: &AgentContext,
    tasks: &TaskTable,
    header: &TaskHeader,
    pool: &InstancePool,
) -> Result<(), TurnError> {
    let backends = list_ancestor_backends(agent, tasks, header);
    if backends.is_empty() {
        return Ok(());
    }
    if backends.contains(&agent.get_snapshot().get_entry_name(pool)) {
        let reason = "This call would make a loop of agents: it comes from one of this backend's own tasks.";
        return Err(TurnError::new(TurnErrorKind::Rejected, reason));
    }
    match pool.semaphore.try_acquire(&header.caller) {
        Some(_) => Ok(()),
        None => Err(create_deadlock_error("a permit of limits.concurrentTasks")),
    }
}
