//! A non-durable store that evicts its oldest terminal tasks when it exceeds a size limit.

mod event_log;
mod usage_store;

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

use a2a_host_domain::{TaskHeader, TaskId, TaskState, Text, Timestamp};
use async_trait::async_trait;
use foldhash::HashMap;
use parking_lot::Mutex;

use self::event_log::EventLog;
use self::usage_store::MemoryUsageStore;
use crate::usage_store::UsageStore;
use crate::{
    ConversationKey, IdempotencyKey, IdempotencyRecord, ListCursor, PluginState, Result, Retention,
    StateCounts, StoredPage, StoredTask, TaskQuery, TaskStore, TaskWrite, Webhook,
};

/// The approximate size of one task's index entries.
const INDEX_BYTES: usize = 520;

pub struct MemoryStore {
    max_bytes: usize,
    tables: Mutex<Tables>,
    usage_store: MemoryUsageStore,
}

/// Task ids increase with time, so the ordered maps are written at one end, which stays in the CPU cache.
#[derive(Default)]
struct Tables {
    tasks: BTreeMap<TaskId, TaskEntry>,
    indexes: HashMap<(Text, Text), CallerIndex>,
    idempotency_records: HashMap<IdempotencyKey, IdempotencyRecord>,
    webhooks: BTreeMap<TaskId, BTreeMap<Text, Webhook>>,
    terminal_task_ids: VecDeque<TaskId>,
    bytes: usize,
}

struct TaskEntry {
    log: EventLog,
    state: TaskState,
    updated_at: Timestamp,
    /// Copied from the header, so that a listing can filter by skill without unpacking every log.
    skill: Option<Text>,
    idempotency_keys: Vec<IdempotencyKey>,
    /// The size of everything except `log` that is evicted with the task.
    other_bytes: usize,
}

impl TaskEntry {
    fn size(&self) -> usize {
        self.log.size() + self.other_bytes
    }

    fn belongs_to_agent(&self, agent: &str) -> bool {
        self.log.load_header().is_ok_and(|header| header.agent == agent)
    }
}

/// The indexes over one caller's tasks with one agent.
#[derive(Default)]
struct CallerIndex {
    by_state: [BTreeSet<ListCursor>; TaskState::ALL.len()],
    by_context: BTreeSet<(Text, TaskId)>,
    plugin_states: HashMap<Text, HashMap<Text, PluginState>>,
}

impl CallerIndex {
    fn iterate_context(&self, context_id: &Text) -> impl DoubleEndedIterator<Item = TaskId> {
        self.by_context
            .range((context_id.clone(), TaskId::nil())..=(context_id.clone(), TaskId::max()))
            .map(|entry| entry.1)
    }
}

fn get_index_key(header: &TaskHeader) -> (Text, Text) {
    (header.agent.clone(), header.caller.clone())
}

fn load_tasks<'a>(tasks: impl Iterator<Item = &'a TaskEntry>) -> Result<Vec<StoredTask>> {
    tasks.map(|task| task.log.load_task()).collect()
}

impl MemoryStore {
    pub fn new(max_bytes: usize) -> Self {
        Self { max_bytes, tables: Mutex::default(), usage_store: MemoryUsageStore::default() }
    }
}

impl Tables {
    fn append(&mut self, write: TaskWrite) -> Result<()> {
        let TaskWrite { header, events, state, updated_at, .. } = write;
        let id = header.id;
        let index = self.indexes.entry(get_index_key(&header)).or_default();
        let mut added_bytes = 0;
        for (key, state) in write.plugin_states {
            let plugin_states = index.plugin_states.entry(header.context_id.clone()).or_default();
            let previous = plugin_states.remove(&key);
            added_bytes +=
                state.len().saturating_sub(previous.as_ref().map_or(0, |previous| previous.state.len()));
            let last_task_id = previous.map_or(id, |previous| previous.last_task_id.max(id));
            plugin_states.insert(key, PluginState { state, last_task_id });
        }
        let (size_before, stored) = match self.tasks.entry(id) {
            Entry::Occupied(entry) => {
                let stored = entry.into_mut();
                let size_before = stored.size();
                stored.log.extend(events)?;
                index.by_state[stored.state as usize].remove(&(stored.updated_at, id));
                (stored.state, stored.updated_at) = (state, updated_at);
                (size_before, stored)
            }
            Entry::Vacant(entry) => {
                index.by_context.insert((header.context_id.clone(), id));
                let (skill, log) = (header.skill.clone(), EventLog::new(header, events));
                let (idempotency_keys, other_bytes) = (Vec::new(), INDEX_BYTES);
                (0, entry.insert(TaskEntry { log, state, updated_at, skill, idempotency_keys, other_bytes }))
            }
        };
        index.by_state[state as usize].insert((updated_at, id));
        if state.is_terminal() {
            stored.log.pack()?;
            self.terminal_task_ids.push_back(id);
        }
        stored.other_bytes += added_bytes;
        self.bytes = self.bytes - size_before + stored.size();
        stored.idempotency_keys.reserve_exact(write.idempotency_keys.len());
        for (key, event_number) in write.idempotency_keys {
            stored.idempotency_keys.push(key);
            self.idempotency_records.insert(key, IdempotencyRecord { task_id: id, event_number });
        }
        for webhook in write.webhooks {
            self.put_webhook(id, webhook);
        }
        Ok(())
    }

    fn put_webhook(&mut self, task_id: TaskId, webhook: Webhook) {
        let Some(stored) = self.tasks.get_mut(&task_id) else { return };
        let config = &webhook.config;
        let credentials = config.auth.iter().flat_map(|auth| &auth.credentials);
        let size = size_of::<Webhook>()
            + config.url.len()
            + config.token.iter().chain(credentials).map(Text::len).sum::<usize>();
        if self.webhooks.entry(task_id).or_default().insert(config.id.clone(), webhook).is_none() {
            stored.other_bytes += size;
            self.bytes += size;
        }
    }

    fn evict(&mut self, id: TaskId) {
        let Some(stored) = self.tasks.remove(&id) else { return };
        self.bytes -= stored.size();
        self.webhooks.remove(&id);
        for key in &stored.idempotency_keys {
            self.idempotency_records.remove(key);
        }
        let Ok(header) = stored.log.load_header() else { return };
        let (index_key, context_id) = (get_index_key(&header), &header.context_id);
        let Some(index) = self.indexes.get_mut(&index_key) else { return };
        index.by_state[stored.state as usize].remove(&(stored.updated_at, id));
        index.by_context.remove(&(context_id.clone(), id));
        if index.by_context.is_empty() {
            self.indexes.remove(&index_key);
        } else if index.plugin_states.contains_key(context_id)
            && index.iterate_context(context_id).next().is_none()
        {
            index.plugin_states.remove(context_id);
        }
    }

    fn get_indexes(&self, agent: &Text, caller: Option<&Text>) -> Vec<&CallerIndex> {
        match caller {
            Some(caller) => self.indexes.get(&(agent.clone(), caller.clone())).into_iter().collect(),
            None => self.indexes.iter().filter(|(key, _)| key.0 == *agent).map(|(_, index)| index).collect(),
        }
    }

    fn list(&self, query: &TaskQuery) -> Result<StoredPage> {
        let (lower_bound, upper_bound) = (query.lower_bound(), query.upper_bound());
        let matches_state = |state: TaskState| query.state.is_none_or(|requested| requested == state);
        let has_skill = |cursor: &&ListCursor| {
            query.skill.is_none() || self.tasks.get(&cursor.1).is_some_and(|task| task.skill == query.skill)
        };
        let (mut cursors, mut total) = (Vec::new(), 0);
        let mut collect_matches = |sorted: &BTreeSet<ListCursor>| {
            total += if query.has_precomputed_total() {
                sorted.len()
            } else {
                sorted.range(lower_bound..).filter(has_skill).count()
            };
            let newest_first = sorted.range(..upper_bound).rev().take_while(|cursor| **cursor >= lower_bound);
            cursors.extend(newest_first.filter(has_skill).take(query.fetch_count()));
        };
        for index in self.get_indexes(&query.agent, query.caller.as_ref()) {
            if let Some(context_id) = &query.context_id {
                let get_cursor =
                    |id| Some((self.tasks.get(&id).filter(|task| matches_state(task.state))?.updated_at, id));
                collect_matches(&index.iterate_context(context_id).filter_map(get_cursor).collect());
            } else {
                TaskState::ALL
                    .into_iter()
                    .filter(|state| matches_state(*state))
                    .for_each(|state| collect_matches(&index.by_state[state as usize]));
            }
        }
        let next = query.truncate_to_page(&mut cursors);
        let tasks = load_tasks(cursors.iter().filter_map(|(_, id)| self.tasks.get(id)))?;
        Ok(StoredPage { tasks, deferred: Vec::new(), next, total: total as u64 })
    }
}

#[async_trait]
impl TaskStore for MemoryStore {
    async fn append(&self, write: TaskWrite) -> Result<()> {
        let mut tables = self.tables.lock();
        tables.append(write)?;
        // The newest terminal task is never evicted, so that its caller can fetch it whatever its size.
        while tables.bytes > self.max_bytes
            && tables.terminal_task_ids.len() > 1
            && let Some(oldest) = tables.terminal_task_ids.pop_front()
        {
            tables.evict(oldest);
        }
        Ok(())
    }

    async fn load(&self, task_id: TaskId) -> Result<Option<StoredTask>> {
        self.tables.lock().tasks.get(&task_id).map(|stored| stored.log.load_task()).transpose()
    }

    async fn find_idempotency_record(&self, key: IdempotencyKey) -> Result<Option<IdempotencyRecord>> {
        Ok(self.tables.lock().idempotency_records.get(&key).copied())
    }

    async fn list(&self, query: TaskQuery) -> Result<StoredPage> {
        self.tables.lock().list(&query)
    }

    async fn count_by_state(&self, agent: Text) -> Result<StateCounts> {
        let tables = self.tables.lock();
        let indexes = tables.get_indexes(&agent, None);
        let count = |state: usize| indexes.iter().map(|index| index.by_state[state].len() as u64).sum();
        Ok(StateCounts { by_state: std::array::from_fn(count) })
    }

    async fn list_unfinished(&self, agent: Text) -> Result<Vec<TaskId>> {
        let tables = self.tables.lock();
        let unfinished = tables.tasks.iter().filter(|(_, task)| !task.state.is_terminal());
        Ok(unfinished.filter(|(_, task)| task.belongs_to_agent(&agent)).map(|(id, _)| *id).collect())
    }

    async fn list_turns(
        &self,
        conversation: ConversationKey,
        after: TaskId,
        limit: usize,
    ) -> Result<Vec<StoredTask>> {
        let tables = self.tables.lock();
        let Some(index) = tables.indexes.get(&(conversation.agent, conversation.caller)) else {
            return Ok(Vec::new());
        };
        let newest_first = index.iterate_context(&conversation.context_id).rev().take_while(|id| *id > after);
        let terminal =
            newest_first.filter_map(|id| tables.tasks.get(&id)).filter(|task| task.state.is_terminal());
        let mut tasks = load_tasks(terminal.take(limit))?;
        tasks.reverse();
        Ok(tasks)
    }

    async fn list_late_turns(
        &self,
        conversation: ConversationKey,
        before: TaskId,
        time: Timestamp,
    ) -> Result<Vec<TaskId>> {
        let tables = self.tables.lock();
        let Some(index) = tables.indexes.get(&(conversation.agent, conversation.caller)) else {
            return Ok(Vec::new());
        };
        let is_late = |id: &TaskId| {
            tables.tasks.get(id).is_some_and(|task| task.state.is_terminal() && task.updated_at > time)
        };
        let earlier_ids = index.iterate_context(&conversation.context_id).take_while(|id| *id < before);
        Ok(earlier_ids.filter(is_late).collect())
    }

    async fn load_plugin_state(
        &self,
        conversation: ConversationKey,
        key: Text,
    ) -> Result<Option<PluginState>> {
        let tables = self.tables.lock();
        let index = tables.indexes.get(&(conversation.agent, conversation.caller));
        Ok(index.and_then(|index| index.plugin_states.get(&conversation.context_id)?.get(&key).cloned()))
    }

    async fn put_webhook(&self, task_id: TaskId, webhook: Webhook) -> Result<()> {
        self.tables.lock().put_webhook(task_id, webhook);
        Ok(())
    }

    async fn advance_webhook(&self, task_id: TaskId, id: Text, next_event: Option<u64>) -> Result<()> {
        if let Some(webhook) =
            self.tables.lock().webhooks.get_mut(&task_id).and_then(|webhooks| webhooks.get_mut(&id))
        {
            webhook.next_event = next_event;
        }
        Ok(())
    }

    async fn delete_webhook(&self, task_id: TaskId, id: Text) -> Result<()> {
        if let Some(webhooks) = self.tables.lock().webhooks.get_mut(&task_id) {
            webhooks.remove(&id);
        }
        Ok(())
    }

    async fn list_webhooks(&self, task_id: TaskId) -> Result<Vec<Webhook>> {
        Ok(self
            .tables
            .lock()
            .webhooks
            .get(&task_id)
            .into_iter()
            .flat_map(BTreeMap::values)
            .cloned()
            .collect())
    }

    async fn list_pending_webhooks(&self, agent: Text) -> Result<Vec<(TaskId, Webhook)>> {
        let tables = self.tables.lock();
        let is_agent_task =
            |id: &TaskId| tables.tasks.get(id).is_some_and(|task| task.belongs_to_agent(&agent));
        let by_task = tables.webhooks.iter().filter(|(id, _)| is_agent_task(id));
        let pairs =
            by_task.flat_map(|(id, webhooks)| webhooks.values().map(|webhook| (*id, webhook.clone())));
        Ok(pairs.filter(|(_, webhook)| webhook.next_event.is_some()).collect())
    }

    async fn prune(&self, retention: Retention) -> Result<usize> {
        let mut tables = self.tables.lock();
        let is_expired =
            |id: &&TaskId| tables.tasks.get(id).is_none_or(|task| task.updated_at < retention.ended_before);
        let expired_count =
            tables.terminal_task_ids.iter().take_while(is_expired).take(Retention::BATCH_SIZE).count();
        for id in tables.terminal_task_ids.drain(..expired_count).collect::<Vec<_>>() {
            tables.evict(id);
        }
        Ok(expired_count)
    }

    fn is_durable(&self) -> bool {
        false
    }

    fn usage_store(&self) -> &dyn UsageStore {
        &self.usage_store
    }

    async fn check_writable(&self) -> Result<()> {
        Ok(())
    }

    async fn close(&self) {}
}
