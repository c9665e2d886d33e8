//! Converts a conversation's ended tasks to the messages that a plugin gets as its history.

use std::sync::Arc;

use a2a_host_domain::executor::{HistoryScope, TurnError};
use a2a_host_domain::{
    Event, Message, RESPONSE_ARTIFACT, Role, Task, TaskHeader, TaskId, TaskProjection, TaskState,
};
use a2a_host_store::{ConversationKey, LoadedTurns, StoreError, StoredTask, TaskStore};

use super::TaskTurn;
use crate::error::report_turn_read_error;
use crate::task::InputRequestPayload;

/// The most bytes of earlier turns that a plugin gets. The plugin holds several copies while it builds a request,
/// and those must fit in the default `limits.memoryMb`.
const MAX_HISTORY_BYTES: usize = 16 << 20;

/// Turns that together exceed this are loaded one at a time.
const MAX_BATCH_BYTES: usize = 4 << 20;

impl TaskTurn {
    /// Returns the messages of the last `limit` turns, and whether turns were dropped for their size.
    pub(super) async fn load_history(
        &self,
        scope: HistoryScope,
        limit: usize,
    ) -> Result<(Vec<Arc<Message>>, bool), TurnError> {
        let (store, header) = (&*self.agent().store, &self.context.task.header);
        let limit = if self.reuses_context() { limit } else { 0 };
        let turns = match scope {
            HistoryScope::All => {
                load_turns(store, ConversationKey::from_header(header), TaskId::nil(), limit).await
            }
            HistoryScope::Unseen => self.load_unseen_turns(limit).await,
        };
        let (mut messages, is_truncated) = select_latest(&turns.map_err(report_turn_read_error)?);
        messages.extend(header.earlier.iter().cloned());
        Ok((messages, is_truncated))
    }
}

/// Loads the turns that [`select_latest`] needs: those that fit, and the newest that does not.
pub(super) async fn load_turns(
    store: &dyn TaskStore,
    conversation: ConversationKey,
    after: TaskId,
    limit: usize,
) -> Result<Vec<StoredTask>, StoreError> {
    let mut ids = match store.load_turns(conversation, after, limit, MAX_BATCH_BYTES).await? {
        LoadedTurns::Complete(turns) => return Ok(turns),
        LoadedTurns::Deferred(ids) => ids,
    };
    let (mut turns, mut total_bytes) = (Vec::new(), 0);
    while total_bytes <= MAX_HISTORY_BYTES
        && let Some(id) = ids.pop()
    {
        let Some(StoredTask { header, events }) = store.load(id).await? else { continue };
        let mut turn = StoredTask {
            header: Arc::new(TaskHeader { request_metadata: None, ..Arc::unwrap_or_clone(header) }),
            events,
        };
        let turn_bytes: usize = extract_messages(&turn).iter().map(|message| message.size()).sum();
        let is_history = |event: &Event| !matches!(event, Event::Artifact(chunk) if chunk.artifact.id != RESPONSE_ARTIFACT);
        Arc::make_mut(&mut turn.events).retain(is_history);
        total_bytes += turn_bytes;
        turns.extend((turn_bytes > 0).then_some(turn));
    }
    turns.reverse();
    Ok(turns)
}

/// The messages of the latest `turns` that fit in [`MAX_HISTORY_BYTES`], and whether any turn was dropped.
fn select_latest(turns: &[StoredTask]) -> (Vec<Arc<Message>>, bool) {
    let mut total_bytes = 0;
    let fits = |turn: &Vec<Arc<Message>>| {
        total_bytes += turn.iter().map(|message| message.size()).sum::<usize>();
        total_bytes <= MAX_HISTORY_BYTES
    };
    let newest_first: Vec<_> = turns.iter().rev().map(extract_messages).take_while(fits).collect();
    let is_truncated = newest_first.len() < turns.len();
    (newest_first.into_iter().rev().flatten().collect(), is_truncated)
}

fn extract_messages(turn: &StoredTask) -> Vec<Arc<Message>> {
    let Task { history, artifacts, status, .. } = turn.to_task(TaskProjection::FULL);
    let response_message = match artifacts.into_iter().find(|artifact| artifact.id == RESPONSE_ARTIFACT) {
        Some(response) => {
            let id = format!("{}-{RESPONSE_ARTIFACT}", turn.header.id).into();
            Some(Arc::new(Message { id, role: Role::Agent, parts: response.parts, ..Message::default() }))
        }
        None => status.message.filter(|_| status.state == TaskState::Completed),
    };
    // The message of a failed task will be resent, and that of a rejected task would be rejected again.
    if response_message.is_none() && matches!(status.state, TaskState::Failed | TaskState::Rejected) {
        return Vec::new();
    }
    let mut history = history.into_iter();
    let mut messages: Vec<_> = turn.header.earlier.iter().cloned().chain(history.next()).collect();
    // Questions and their answers are part of the conversation. Permission and authentication requests are not.
    let mut is_about_question = false;
    for message in history {
        match Some(&*message)
            .filter(|message| message.role == Role::Agent)
            .and_then(InputRequestPayload::from_message)
        {
            Some(payload) => {
                is_about_question = payload.is_question();
                let parts = message.parts.iter().filter(|part| part.as_text().is_some()).cloned().collect();
                messages.extend(
                    is_about_question.then(|| Arc::new(Message { parts, ..Message::clone(&message) })),
                );
            }
            None => messages.extend(is_about_question.then_some(message)),
        }
    }
    messages.extend(response_message);
    messages
}
