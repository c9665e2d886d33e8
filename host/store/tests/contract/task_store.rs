//! Contract tests for `TaskStore`.

use std::sync::Arc;

use a2a_host_config::{RetentionSettings, StoreSettings};
use a2a_host_domain::{
    Content, Event, Json, Message, Part, PushConfig, StatusChange, TaskHeader, TaskId, TaskState, TextChunk,
    Timestamp,
};
use a2a_host_store::{
    ConversationKey, IdempotencyRecord, LeaseResult, PluginState, Retention, TaskQuery, TaskStore, TaskWrite,
    Webhook,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::for_each_store;

/// Disables retention, because the test tasks date from 1970 and would be pruned in the background.
pub fn create_settings() -> StoreSettings {
    StoreSettings { retention: RetentionSettings { days: 0.0, max_mb: 0 }, ..Default::default() }
}

/// Acquires the conversation's lease first, if the store has leases.
async fn append_with_lease(store: &dyn TaskStore, mut write: TaskWrite) {
    if let Some(cluster) = store.cluster_store()
        && let LeaseResult::Acquired { fencing_token, .. } =
            cluster.acquire_lease(&ConversationKey::from_header(&write.header), None).await.unwrap()
    {
        write.fencing_token = Some(fencing_token);
    }
    store.append(write).await.unwrap();
}

pub fn create_header(number: u128, caller: &str, context: &str) -> Arc<TaskHeader> {
    let id = TaskId::from_u128(number + 1);
    Arc::new(TaskHeader {
        id,
        agent: "agent".into(),
        caller: caller.into(),
        context_id: context.into(),
        ..Default::default()
    })
}

pub fn create_status_write(
    header: &Arc<TaskHeader>,
    stored_event_count: u64,
    state: TaskState,
    time: i64,
) -> TaskWrite {
    let mut change = StatusChange::new(state);
    change.status.time = Timestamp(time);
    let (header, events) = (header.clone(), vec![change.into()]);
    TaskWrite {
        header,
        stored_event_count,
        events,
        state,
        updated_at: Timestamp(time),
        idempotency_keys: vec![],
        plugin_states: vec![],
        webhooks: vec![],
        fencing_token: None,
    }
}

fn create_webhook(id: &str, next_event: Option<u64>) -> Webhook {
    Webhook {
        config: PushConfig { id: id.into(), url: "https://example.com/hook".into(), ..Default::default() },
        next_event,
    }
}

#[tokio::test]
async fn event_log_round_trips() {
    for_each_store(async |store| {
        let task = create_header(1, "ann", "c");
        let data = Json::parse(r#"{"b":18446744073709551616,"a":null}"#.into()).unwrap();
        let null = Json::parse("null".into()).unwrap();
        let contents = [
            Content::Raw(vec![0, 255].into()),
            Content::Data(data),
            Content::Data(null),
            Content::Text("\0é".into()),
        ];
        let message = Message { parts: contents.map(Part::new).into(), ..Default::default() };
        let first = Event::from(StatusChange {
            received: Some(message.into()),
            ..StatusChange::new(TaskState::Working)
        });
        let second = Event::Text(TextChunk { text: "hi".into(), append: false, last: true });
        let idempotency_keys = vec![(u128::MAX, 1)];
        append_with_lease(
            store,
            TaskWrite {
                events: vec![first.clone()],
                idempotency_keys,
                ..create_status_write(&task, 0, TaskState::Working, 1)
            },
        )
        .await;
        append_with_lease(
            store,
            TaskWrite {
                events: vec![second.clone()],
                ..create_status_write(&task, 1, TaskState::Working, 1)
            },
        )
        .await;

        let stored = store.load(task.id).await.unwrap().unwrap();
        assert_eq!((&stored.header, &**stored.events), (&task, &[first.clone(), second.clone()][..]));
        assert_eq!(store.list_unfinished("agent".into()).await.unwrap(), [task.id]);
        assert!(store.list_unfinished("other".into()).await.unwrap().is_empty());
        assert_eq!(
            store.find_idempotency_record(u128::MAX).await.unwrap(),
            Some(IdempotencyRecord { task_id: task.id, event_number: 1 })
        );
        assert_eq!(store.find_idempotency_record(7).await.unwrap(), None);
        assert_eq!(store.load(TaskId::max()).await.unwrap(), None);

        // The memory store packs a terminal task into another representation.
        let end = create_status_write(&task, 2, TaskState::Completed, 2);
        let events = [&[first, second], &end.events[..]].concat();
        append_with_lease(store, end).await;
        let stored = store.load(task.id).await.unwrap().unwrap();
        assert_eq!((&stored.header, &*stored.events), (&task, &events));
    })
    .await;
}

#[tokio::test]
async fn turns_and_plugin_state_are_scoped_to_conversation() {
    for_each_store(async |store| {
        let tasks: Vec<_> = (0..4).map(|number| create_header(number, "ann", "c")).collect();
        for (task, state) in [(2, "newer task"), (0, "older task"), (1, "written last")] {
            let plugin_states = vec![("key".into(), state.into())];
            append_with_lease(
                store,
                TaskWrite { plugin_states, ..create_status_write(&tasks[task], 0, TaskState::Completed, 1) },
            )
            .await;
        }
        append_with_lease(store, create_status_write(&tasks[3], 0, TaskState::Working, 1)).await;
        let other_caller_task = create_header(9, "bob", "c");
        append_with_lease(store, create_status_write(&other_caller_task, 0, TaskState::Completed, 1)).await;

        let conversation = ConversationKey::from_header(&tasks[0]);
        let list_turn_headers = async |after, limit| -> Vec<_> {
            let turns = store.list_turns(conversation.clone(), after, limit).await.unwrap();
            turns.into_iter().map(|stored| stored.header).collect()
        };
        assert_eq!(list_turn_headers(TaskId::nil(), 10).await, tasks[..3]);
        assert_eq!(list_turn_headers(TaskId::nil(), 2).await, tasks[1..3]);
        assert_eq!(list_turn_headers(tasks[1].id, 10).await, tasks[2..3]);
        let count_late = async |before, time| {
            store.list_late_turns(conversation.clone(), before, Timestamp(time)).await.unwrap().len()
        };
        let counts = [count_late(TaskId::max(), 0).await, count_late(tasks[1].id, 0).await];
        assert_eq!((counts, count_late(TaskId::max(), i64::MAX).await), ([3, 1], 0));
        let state = store.load_plugin_state(conversation.clone(), "key".into()).await.unwrap();
        assert_eq!(state, Some(PluginState { state: "written last".into(), last_task_id: tasks[2].id }));
        assert_eq!(
            store
                .load_plugin_state(ConversationKey::from_header(&other_caller_task), "key".into())
                .await
                .unwrap(),
            None
        );
    })
    .await;
}

#[tokio::test]
async fn webhook_progress_persists_and_deletion_is_final() {
    for_each_store(async |store| {
        let task = create_header(1, "ann", "c");
        let webhooks = vec![create_webhook("a", Some(1))];
        append_with_lease(
            store,
            TaskWrite { webhooks, ..create_status_write(&task, 0, TaskState::Working, 1) },
        )
        .await;
        for id in ["b", "c"] {
            store.put_webhook(task.id, create_webhook(id, Some(2))).await.unwrap();
        }
        store.delete_webhook(task.id, "c".into()).await.unwrap();
        for (id, next_event) in [("a", None), ("b", Some(5)), ("c", Some(5))] {
            store.advance_webhook(task.id, id.into(), next_event).await.unwrap();
        }
        assert_eq!(
            store.list_webhooks(task.id).await.unwrap(),
            [create_webhook("a", None), create_webhook("b", Some(5))]
        );
        assert_eq!(
            store.list_pending_webhooks("agent".into()).await.unwrap(),
            [(task.id, create_webhook("b", Some(5)))]
        );
        assert_eq!(store.list_pending_webhooks("other".into()).await.unwrap(), []);
    })
    .await;
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn pagination_returns_each_match_once_newest_first(
        tasks in prop::collection::vec(("[ab]", "[xy]", prop::sample::select(&TaskState::ALL[3..6]), 0..6i64), 0..30),
        context in prop::option::of("[xy]"),
        state in prop::option::of(prop::sample::select(&TaskState::ALL[3..6])),
        since in prop::option::of(0..6i64),
        limit in 1..5usize,
    ) {
        let mut expected: Vec<_> = (0..).zip(&tasks)
            .filter(|(_, task)| task.0 == "a" && context.as_ref().is_none_or(|context| *context == task.1))
            .filter(|(_, task)| state.is_none_or(|state| state == task.2) && task.3 >= since.unwrap_or(0))
            .map(|(number, task)| (task.3, create_header(number, "", "").id))
            .collect();
        expected.sort_by(|a, b| b.cmp(a));
        let expected: Vec<_> = expected.into_iter().map(|(_, id)| id).collect();

        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(for_each_store(async |store| {
            for (number, (caller, context, state, time)) in (0..).zip(&tasks) {
                let task = create_header(number, caller, context);
                append_with_lease(store, create_status_write(&task, 0, TaskState::Working, -1)).await;
                append_with_lease(store, create_status_write(&task, 1, *state, *time)).await;
            }
            let (context_id, changed_since) = (context.as_deref().map(Into::into), since.map(Timestamp));
            let mut query = TaskQuery { agent: "agent".into(), caller: Some("a".into()), context_id, state, changed_since, limit, ..Default::default() };
            let mut listed = Vec::new();
            loop {
                let page = store.list(query.clone()).await.unwrap();
                assert_eq!(page.total as usize, expected.len());
                assert_eq!(page.tasks.len(), limit.min(expected.len() - listed.len()));
                listed.extend(page.tasks.iter().map(|stored| stored.header.id));
                query.before = page.next;
                if page.next.is_none() {
                    break;
                }
            }
            assert_eq!(listed, expected);
        }));
    }
}

#[tokio::test]
async fn operator_lists_and_counts_tasks_of_all_callers() {
    for_each_store(async |store| {
        let mut ids = Vec::new();
        for (number, caller) in (0..).zip(["ann", "bob", "ann", "bob"]) {
            let skill = (number > 0).then(|| "report".into());
            let task =
                Arc::new(TaskHeader { skill, ..TaskHeader::clone(&create_header(number, caller, "c")) });
            append_with_lease(store, create_status_write(&task, 0, TaskState::Working, 0)).await;
            append_with_lease(
                store,
                create_status_write(
                    &task,
                    1,
                    [TaskState::Completed, TaskState::Failed][number as usize / 3],
                    number as i64,
                ),
            )
            .await;
            ids.push(task.id);
        }
        let query = TaskQuery {
            agent: "agent".into(),
            skill: Some("report".into()),
            offset: 1,
            limit: 5,
            ..Default::default()
        };
        let page = store.list(query).await.unwrap();
        assert_eq!(
            (page.total, page.tasks.iter().map(|stored| stored.header.id).collect()),
            (3, vec![ids[2], ids[1]])
        );
        assert_eq!(store.count_by_state("agent".into()).await.unwrap().by_state, [0, 0, 0, 0, 3, 1, 0, 0]);
    })
    .await;
}

#[tokio::test]
async fn prune_deletes_only_expired_task_and_its_records() {
    for_each_store(async |store| {
        let [old, paused, recent] =
            [(0, "a"), (1, "b"), (2, "c")].map(|(number, context)| create_header(number, "ann", context));
        let (idempotency_keys, plugin_states) = (vec![(7, 1)], vec![("key".into(), "state".into())]);
        append_with_lease(
            store,
            TaskWrite {
                idempotency_keys,
                plugin_states,
                webhooks: vec![create_webhook("a", None)],
                ..create_status_write(&old, 0, TaskState::Completed, 10)
            },
        )
        .await;
        append_with_lease(store, create_status_write(&paused, 0, TaskState::InputRequired, 10)).await;
        append_with_lease(store, create_status_write(&recent, 0, TaskState::Completed, 30)).await;

        let retention = Retention { now: Timestamp(40), ended_before: Timestamp(20), max_bytes: u64::MAX };
        assert_eq!(store.prune(retention).await.unwrap(), 1);
        assert_eq!(
            (store.load(old.id).await.unwrap(), store.find_idempotency_record(7).await.unwrap()),
            (None, None)
        );
        assert_eq!(
            store.load_plugin_state(ConversationKey::from_header(&old), "key".into()).await.unwrap(),
            None
        );
        assert_eq!(store.list_webhooks(old.id).await.unwrap(), []);
        assert_eq!(store.count_by_state("agent".into()).await.unwrap().by_state, [0, 0, 1, 0, 1, 0, 0, 0]);
    })
    .await;
}

#[tokio::test]
async fn large_log_is_measured_before_it_is_read() {
    use a2a_host_domain::TaskProjection;
    use a2a_host_store::{LoadResult, LoadedTurns, MAX_INLINE_BYTES};

    for_each_store(async |store| {
        let (task, content) = (create_header(1, "ann", "c"), "x".repeat(2 * MAX_INLINE_BYTES));
        let mut first = create_status_write(&task, 0, TaskState::Working, 1);
        let received = Some(Message { parts: vec![Part::text(&content)], ..Default::default() }.into());
        first.events.insert(0, StatusChange { received, ..StatusChange::new(TaskState::Submitted) }.into());
        first.events.push(Event::Text(TextChunk { text: content.into(), append: false, last: true }));
        let last = create_status_write(&task, 3, TaskState::Completed, 2);
        let events = [&first.events[..], &last.events].concat();
        append_with_lease(store, first).await;
        append_with_lease(store, last).await;

        let expected = store.load(task.id).await.unwrap().unwrap();
        assert!(*expected.events == events);
        let without_artifacts = TaskProjection { history_length: None, include_artifacts: false };
        for projection in [TaskProjection::FULL, TaskProjection::STATUS_ONLY, TaskProjection::with_history(Some(0)), without_artifacts] {
            let loaded = store.load_projection(task.id, projection, usize::MAX).await.unwrap();
            assert!(matches!(loaded, LoadResult::Complete(Some(stored)) if stored.to_task(projection) == expected.to_task(projection)));
        }
        let load_turns = async |max_bytes| {
            store.load_turns(ConversationKey::from_header(&task), TaskId::nil(), 9, max_bytes).await.unwrap()
        };
        assert!(load_turns(usize::MAX).await == LoadedTurns::Complete(vec![expected]));
        // The memory store shares its logs, and so has nothing to defer.
        if store.is_durable() {
            assert_eq!(load_turns(MAX_INLINE_BYTES).await, LoadedTurns::Deferred(vec![task.id]));
            let full = store.load_projection(task.id, TaskProjection::FULL, MAX_INLINE_BYTES).await.unwrap();
            assert!(matches!(full, LoadResult::TooLarge(size) if size > 4 * MAX_INLINE_BYTES));
            let query = TaskQuery { agent: "agent".into(), limit: 1, ..Default::default() };
            assert_eq!(store.list(query.clone()).await.unwrap().deferred[0].0, (Timestamp(2), task.id));
            assert_eq!(store.list(TaskQuery { omits_history: true, ..query }).await.unwrap().tasks.len(), 1);
        }
    })
    .await;
}

/// Not run on the memory store, which has its own size limit.
pub async fn assert_oldest_tasks_are_pruned_to_size_limit(store: &dyn TaskStore) {
    let tasks: Vec<_> = (0..20).map(|number| create_header(number, "ann", "c")).collect();
    for task in &tasks {
        let mut write = create_status_write(task, 0, TaskState::Completed, 1);
        write.events.push(Event::Text(TextChunk {
            text: "x".repeat(100_000).into(),
            append: false,
            last: true,
        }));
        append_with_lease(store, write).await;
    }
    let pruned_count = store
        .prune(Retention { now: Timestamp(60_000), ended_before: Timestamp(0), max_bytes: 1_000_000 })
        .await
        .unwrap();
    assert!((10..=12).contains(&pruned_count), "{pruned_count}");
    for (index, task) in tasks.iter().enumerate() {
        assert_eq!(store.load(task.id).await.unwrap().is_some(), index >= pruned_count);
    }
}
