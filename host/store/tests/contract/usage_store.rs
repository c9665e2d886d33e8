//! Contract tests for `UsageStore`.

use std::collections::BTreeMap;

use a2a_host_domain::{TaskId, Text, Timestamp, new_id};
use a2a_host_store::usage_store::{
    BudgetAccount, DAY_MS, HOUR_MS, RollupKey, UsageBatch, UsageLogEntry, UsageLogFilter, UsageStore,
    UsageTotals,
};
use futures::future::join_all;
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use crate::for_each_store;

fn new_batch() -> UsageBatch {
    UsageBatch { id: new_id(), agent: "agent".into(), max_entries: 1000, ..UsageBatch::default() }
}

fn create_key(caller: &str, hour: i64, backend: &str, model: &str) -> RollupKey {
    RollupKey {
        caller: caller.into(),
        start: Timestamp(hour * HOUR_MS),
        backend: backend.into(),
        model: model.into(),
    }
}

fn create_totals(seed: i64) -> UsageTotals {
    UsageTotals {
        requests: seed,
        failures: seed + 1,
        fallbacks: seed + 2,
        successes: seed + 3,
        success_micros: seed + 4,
        calls: seed + 5,
        unpriced_calls: seed + 6,
        input_tokens: seed + 7,
        output_tokens: seed + 8,
        nanodollars: seed << 33,
    }
}

fn create_entry(log: &str, caller: &str, task_id: u128, time: i64) -> UsageLogEntry {
    let json = format!(r#"{{"at":{time},"text":"é'\u0000"}}"#);
    UsageLogEntry {
        log: log.into(),
        time: Timestamp(time),
        caller: caller.into(),
        task_id: TaskId::from_u128(task_id),
        json,
    }
}

fn new_filter() -> UsageLogFilter {
    UsageLogFilter {
        agent: "agent".into(),
        log: "calls".into(),
        caller: None,
        task_id: None,
        before: i64::MAX,
        limit: 100,
    }
}

async fn query_times(usage: &dyn UsageStore, filter: UsageLogFilter) -> Vec<i64> {
    usage.query_log(filter).await.unwrap().iter().map(|(_, entry)| entry.time.0).collect()
}

#[tokio::test]
async fn rollups_equal_summed_totals_from_any_hour() {
    let select_from = |names: &'static [&'static str]| prop::sample::select(names);
    let row_strategy = (
        select_from(&["ann", "bob"]),
        0..100_i64,
        select_from(&["a", "b"]),
        select_from(&["", "m"]),
        0..1000_i64,
    )
        .prop_map(|(caller, hour, backend, model, seed)| {
            (create_key(caller, hour, backend, model), create_totals(seed))
        });
    let totals = prop::collection::vec(row_strategy, 200)
        .new_tree(&mut TestRunner::deterministic())
        .unwrap()
        .current();
    for_each_store(async |store| {
        let usage = store.usage_store();
        for chunk in totals.chunks(50) {
            usage.write_batch(&UsageBatch { totals: chunk.into(), ..new_batch() }).await.unwrap();
        }
        usage
            .write_batch(&UsageBatch { agent: "other".into(), totals: totals.clone(), ..new_batch() })
            .await
            .unwrap();
        for caller in [None, Some(Text::from("ann")), Some("nobody".into())] {
            let select_expected = |since: Timestamp| {
                let matches_caller =
                    |key: &RollupKey| caller.as_ref().is_none_or(|caller| *caller == key.caller);
                totals.iter().filter(move |(key, _)| key.start >= since && matches_caller(key))
            };
            for since in [0, 1, 23, 24, 25, 95, 97, 100].map(|hour| Timestamp(hour * HOUR_MS)) {
                let mut sums = BTreeMap::<_, UsageTotals>::new();
                select_expected(since).for_each(|(key, sum)| {
                    *sums.entry((key.backend.clone(), key.model.clone())).or_default() += *sum
                });
                let expected: Vec<_> =
                    sums.into_iter().map(|((backend, model), sum)| (backend, model, sum)).collect();
                assert_eq!(
                    usage.query_totals("agent".into(), caller.clone(), since).await.unwrap(),
                    expected,
                    "{since}"
                );
            }
            for step in [HOUR_MS, DAY_MS] {
                let mut sums = BTreeMap::<_, UsageTotals>::new();
                for (key, sum) in select_expected(Timestamp(DAY_MS)) {
                    *sums.entry((Timestamp(key.start.0 / step * step), key.backend.clone())).or_default() +=
                        *sum;
                }
                let expected: Vec<_> =
                    sums.into_iter().map(|((start, backend), sum)| (start, backend, sum)).collect();
                assert_eq!(
                    usage
                        .query_series("agent".into(), caller.clone(), Timestamp(DAY_MS), step)
                        .await
                        .unwrap(),
                    expected
                );
            }
        }
    })
    .await;
}

#[tokio::test]
async fn log_query_filters_and_sorts_newest_first() {
    for_each_store(async |store| {
        let usage = store.usage_store();
        let entries = vec![
            create_entry("calls", "ann", 1, 1),
            create_entry("calls", "bob", 2, 2),
            create_entry("notes", "ann", 1, 3),
            create_entry("calls", "ann", 1, 4),
        ];
        usage.write_batch(&UsageBatch { entries: entries.clone(), ..new_batch() }).await.unwrap();
        usage
            .write_batch(&UsageBatch { agent: "other".into(), entries: entries.clone(), ..new_batch() })
            .await
            .unwrap();
        let [(before, newest)] =
            usage.query_log(UsageLogFilter { limit: 1, ..new_filter() }).await.unwrap().try_into().unwrap();
        assert_eq!(newest, entries[3]);
        let task_id = Some(TaskId::from_u128(1));
        for (filter, expected) in [
            (new_filter(), vec![4, 2, 1]),
            (UsageLogFilter { before, ..new_filter() }, vec![2, 1]),
            (UsageLogFilter { caller: Some("bob".into()), ..new_filter() }, vec![2]),
            (UsageLogFilter { task_id, ..new_filter() }, vec![4, 1]),
            (UsageLogFilter { task_id, before, ..new_filter() }, vec![1]),
            (UsageLogFilter { task_id, caller: Some("bob".into()), ..new_filter() }, vec![]),
        ] {
            assert_eq!(query_times(usage, filter).await, expected);
        }
    })
    .await;
}

#[tokio::test]
async fn pruning_log_entries_retains_rollups() {
    for_each_store(async |store| {
        let usage = store.usage_store();
        let entries = (1..=6).map(|time| create_entry("calls", "ann", 1, time)).collect();
        usage
            .write_batch(&UsageBatch {
                entries,
                totals: vec![(create_key("ann", 0, "a", "m"), create_totals(1))],
                max_entries: 4,
                ..new_batch()
            })
            .await
            .unwrap();
        assert_eq!(query_times(usage, new_filter()).await, [6, 5, 4, 3]);
        usage
            .write_batch(&UsageBatch {
                prune_before: Timestamp(5),
                time: Timestamp(365 * DAY_MS),
                ..new_batch()
            })
            .await
            .unwrap();
        assert_eq!(query_times(usage, new_filter()).await, [6, 5]);
        assert_eq!(
            usage.query_totals("agent".into(), None, Timestamp(0)).await.unwrap(),
            [("a".into(), "m".into(), create_totals(1))]
        );
    })
    .await;
}

#[tokio::test]
async fn rollups_and_accounts_have_separate_retention() {
    for_each_store(async |store| {
        let usage = store.usage_store();
        let account = BudgetAccount {
            agent: "agent".into(),
            caller: "ann".into(),
            start: Timestamp(0),
            end: Timestamp(DAY_MS),
        };
        assert!(usage.try_charge(account.clone(), 5, 10).await.unwrap());
        usage
            .write_batch(&UsageBatch {
                totals: vec![(create_key("ann", 0, "a", "m"), create_totals(1))],
                ..new_batch()
            })
            .await
            .unwrap();
        let count_rollups =
            async |step| usage.query_series("agent".into(), None, Timestamp(0), step).await.unwrap().len();
        for (day, expected) in [(2, (5, 1, 1)), (3, (0, 1, 1)), (93, (0, 0, 1)), (401, (0, 0, 0))] {
            usage.write_batch(&UsageBatch { time: Timestamp(day * DAY_MS), ..new_batch() }).await.unwrap();
            let charged = usage.get_charged_amount(account.clone()).await.unwrap();
            assert_eq!(
                (charged, count_rollups(HOUR_MS).await, count_rollups(DAY_MS).await),
                expected,
                "day {day}"
            );
        }
    })
    .await;
}

#[tokio::test]
async fn retried_batch_counts_once() {
    for_each_store(async |store| {
        let usage = store.usage_store();
        let (totals, entries) = (
            vec![(create_key("ann", 0, "a", "m"), create_totals(1))],
            vec![create_entry("calls", "ann", 1, 7)],
        );
        let retried = UsageBatch { totals: totals.clone(), entries, ..new_batch() };
        tokio::try_join!(usage.write_batch(&retried), usage.write_batch(&retried)).unwrap();
        usage.write_batch(&UsageBatch { agent: "other".into(), totals, ..new_batch() }).await.unwrap();
        usage.write_batch(&retried).await.unwrap();
        let totals = usage.query_totals("agent".into(), None, Timestamp(0)).await.unwrap();
        assert_eq!(totals, [("a".into(), "m".into(), create_totals(1))]);
        assert_eq!(query_times(usage, new_filter()).await, [7]);
        assert_eq!(usage.load_backend_stats("agent".into()).await.unwrap(), []);
    })
    .await;
}

#[tokio::test]
async fn latest_backend_stats_replace_earlier_ones() {
    for_each_store(async |store| {
        for (agent, json) in [("agent", "1"), ("agent", "2"), ("other", "3")] {
            let backend_stats = vec![("a".into(), json.into())];
            store
                .usage_store()
                .write_batch(&UsageBatch { agent: agent.into(), backend_stats, ..new_batch() })
                .await
                .unwrap();
        }
        assert_eq!(
            store.usage_store().load_backend_stats("agent".into()).await.unwrap(),
            [("a".into(), "2".into())]
        );
    })
    .await;
}

#[tokio::test]
async fn concurrent_charges_never_exceed_limit() {
    for_each_store(async |store| {
        let (usage, unit) = (store.usage_store(), 1 << 33);
        let create_account = |caller: &str, day: i64| BudgetAccount {
            agent: "agent".into(),
            caller: caller.into(),
            start: Timestamp(day * DAY_MS),
            end: Timestamp((day + 1) * DAY_MS),
        };
        let charge = async |caller, day, units: i64| {
            usage.try_charge(create_account(caller, day), units * unit, 10 * unit).await.unwrap()
        };
        assert!(!charge("ann", 0, 11).await, "the first charge is subject to the limit");
        let accepted = join_all((0..50).map(|_| charge("ann", 0, 1))).await;
        assert_eq!(accepted.iter().filter(|accepted| **accepted).count(), 10);
        assert_eq!(
            [
                charge("ann", 0, -3).await,
                charge("ann", 0, 4).await,
                charge("bob", 0, 10).await,
                charge("ann", 1, 10).await
            ],
            [true, false, true, true]
        );
        usage.write_batch(&UsageBatch { time: Timestamp(DAY_MS - 1), ..new_batch() }).await.unwrap();
        assert_eq!(usage.get_charged_amount(create_account("ann", 0)).await.unwrap(), 7 * unit);
        assert_eq!(usage.get_charged_amount(create_account("nobody", 0)).await.unwrap(), 0);
    })
    .await;
}
