//! A plugin's saved state, and which of the conversation's ended tasks that state has not seen.
//!
//! Tasks end in the order of their ids, except that later tasks can overtake a paused one. Each plugin state is
//! therefore stored with a cursor that records when the turn that saved it started.

use a2a_host_domain::{TaskId, Text, Timestamp};
use a2a_host_store::{ConversationKey, PluginState, StoreError, StoredTask};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::TaskTurn;
use super::history::load_turns;
use crate::task::{CURSOR_KEY_PREFIX, get_last_update};

#[derive(Serialize, Deserialize)]
struct HistoryCursor {
    task: TaskId,
    #[serde(rename = "began")]
    started_at: Timestamp,
    /// The turn continued a paused task, so it also saw newer tasks that had ended.
    is_resumed: bool,
}

impl TaskTurn {
    /// Includes a state that this task saved and that is not stored yet.
    pub(super) async fn find_plugin_state(&self, key: Text) -> Result<Option<PluginState>, StoreError> {
        let task = &self.context.task;
        let pending =
            task.lock().pending_writes.plugin_states.iter().rfind(|it| it.0 == key).map(|it| it.1.clone());
        match pending {
            Some(state) => Ok(Some(PluginState { state, last_task_id: task.header.id })),
            None => self.load_plugin_state(key).await,
        }
    }

    /// Without `session.reuseByContext`, only a state that this task saved is returned.
    pub(super) async fn load_plugin_state(&self, key: Text) -> Result<Option<PluginState>, StoreError> {
        let header = &self.context.task.header;
        let saved = self.agent().store.load_plugin_state(ConversationKey::from_header(header), key).await?;
        Ok(saved.filter(|saved| self.reuses_context() || saved.last_task_id == header.id))
    }

    fn get_cursor_key(&self) -> Text {
        format!("{CURSOR_KEY_PREFIX}{}", self.pool.get_state_key()).into()
    }

    /// The key and value to store with a plugin state.
    pub(super) fn build_history_cursor(&self) -> (Text, String) {
        let cursor = HistoryCursor {
            task: self.context.task.header.id,
            started_at: self.usage.get_start_time(),
            is_resumed: self.context.resumed.is_some(),
        };
        (self.get_cursor_key(), json!(cursor).to_string())
    }

    /// The last `limit` unseen tasks, in the order in which they ended.
    pub(super) async fn load_unseen_turns(&self, limit: usize) -> Result<Vec<StoredTask>, StoreError> {
        let (store, conversation) =
            (&self.agent().store, ConversationKey::from_header(&self.context.task.header));
        let mut last_task_id = TaskId::nil();
        let mut cursor: Option<HistoryCursor> = None;
        if let Some(saved) = self.find_plugin_state(self.pool.get_state_key()).await? {
            last_task_id = saved.last_task_id;
            let saved_cursor = self.find_plugin_state(self.get_cursor_key()).await?;
            cursor = saved_cursor.and_then(|saved| serde_json::from_str(&saved.state).ok());
        }
        let mut turns = load_turns(&**store, conversation.clone(), last_task_id, limit).await?;
        if let Some(cursor) = cursor {
            turns.retain(|turn| !cursor.is_resumed || get_last_update(&turn.events) > cursor.started_at);
            let late_ids = store.list_late_turns(conversation, last_task_id, cursor.started_at).await?;
            for id in late_ids.into_iter().filter(|id| *id != cursor.task).take(limit) {
                turns.extend(store.load(id).await?);
            }
        }
        turns.sort_by_key(|turn| (get_last_update(&turn.events), turn.header.id));
        turns.drain(..turns.len().saturating_sub(limit));
        Ok(turns)
    }
}
