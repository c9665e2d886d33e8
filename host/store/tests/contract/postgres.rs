//! Runs the contract tests on PostgreSQL, with tests of leases. These need a server, so `cargo test` runs
//! them only by name: `pg_virtualenv cargo test --workspace --test postgres`.

#![cfg(test)]

mod task_store;
mod usage_store;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use a2a_host_config::StoreSettings;
use a2a_host_domain::{TaskState, new_id};
use a2a_host_store::{ConversationKey, LeaseResult, StoreError, TaskStore, TaskWrite};
use task_store::{create_header, create_status_write};

fn build_url(database: &str) -> String {
    let [user, password, host, port] = ["PGUSER", "PGPASSWORD", "PGHOST", "PGPORT"]
        .map(|name| std::env::var(name).expect("run this under pg_virtualenv"));
    format!("postgres://{user}:{password}@{host}:{port}/{database}")
}

async fn run_sql(url: &str, sql: &str) {
    let (client, connection) = tokio_postgres::connect(url, tokio_postgres::NoTls).await.unwrap();
    tokio::spawn(connection);
    client.batch_execute(sql).await.unwrap();
}

async fn create_database() -> String {
    let name = format!("test_{}", new_id().replace('-', ""));
    run_sql(&build_url("postgres"), &format!("CREATE DATABASE {name}")).await;
    build_url(&name)
}

async fn open_replica(url: &str) -> Result<Arc<dyn TaskStore>, StoreError> {
    let settings = StoreSettings { url: Some(url.into()), lease_ms: 2000, ..task_store::create_settings() };
    a2a_host_store::open(&settings, Path::new("")).await
}

async fn for_each_store(check: impl AsyncFn(&dyn TaskStore)) {
    let store = open_replica(&create_database().await).await.unwrap();
    check(&*store).await;
    store.close().await;
}

#[tokio::test]
async fn full_store_prunes_oldest_tasks() {
    for_each_store(task_store::assert_oldest_tasks_are_pruned_to_size_limit).await;
}

#[tokio::test]
async fn expired_lease_is_taken_over_and_stale_token_is_rejected() {
    let (url, task) = (create_database().await, create_header(1, "ann", "c"));
    let (first, second) = tokio::try_join!(open_replica(&url), open_replica(&url)).unwrap();
    let conversation = ConversationKey::from_header(&task);
    let acquire_lease = async |store: &Arc<dyn TaskStore>| {
        store.cluster_store().unwrap().acquire_lease(&conversation, None).await.unwrap()
    };
    let LeaseResult::Acquired { fencing_token, needs_recovery: false } = acquire_lease(&first).await else {
        panic!("the lease was not held")
    };
    first
        .append(TaskWrite {
            fencing_token: Some(fencing_token),
            ..create_status_write(&task, 0, TaskState::Working, 1)
        })
        .await
        .unwrap();
    assert_eq!(acquire_lease(&second).await, LeaseResult::Unavailable);
    assert_eq!(second.cluster_store().unwrap().list_orphaned_conversations("agent", true).await.unwrap(), []);

    // Simulates a one-minute suspension of `first`. The loop retries because `first` may renew its heartbeat
    // before `second` acquires the lease.
    let mut lease_expiry = first.cluster_store().unwrap().subscribe_lease_expiry();
    let needs_recovery = loop {
        let expire_heartbeat = "UPDATE a2a_host.replicas SET expires = now() - interval '1 minute'
                      WHERE id IN (SELECT replica FROM a2a_host.leases)";
        run_sql(&url, expire_heartbeat).await;
        if let LeaseResult::Acquired { needs_recovery, .. } = acquire_lease(&second).await {
            break needs_recovery;
        }
    };
    assert!(needs_recovery, "the working task needs recovery");
    let late = first
        .append(TaskWrite {
            fencing_token: Some(fencing_token),
            ..create_status_write(&task, 1, TaskState::Completed, 2)
        })
        .await;
    assert!(late.unwrap_err().is_lease_lost());
    assert_eq!(second.load(task.id).await.unwrap().unwrap().events.len(), 1);
    tokio::time::timeout(Duration::from_secs(60), lease_expiry.changed()).await.unwrap().unwrap();
}

#[tokio::test]
async fn write_arriving_after_its_retry_is_ignored() {
    for_each_store(async |store| {
        let task = create_header(1, "ann", "c");
        let cluster = store.cluster_store().unwrap();
        let LeaseResult::Acquired { fencing_token, .. } =
            cluster.acquire_lease(&ConversationKey::from_header(&task), None).await.unwrap()
        else {
            panic!()
        };
        let late = TaskWrite {
            fencing_token: Some(fencing_token),
            ..create_status_write(&task, 0, TaskState::Working, 1)
        };
        let mut retry = TaskWrite {
            fencing_token: Some(fencing_token),
            ..create_status_write(&task, 0, TaskState::Failed, 2)
        };
        retry.events.splice(..0, late.events.clone());
        for write in [&late, &retry, &late] {
            store.append(write.clone()).await.unwrap();
        }
        assert_eq!(cluster.load_events_after(task.id, 1).await.unwrap().unwrap(), retry.events[1..]);
        assert_eq!(store.count_by_state("agent".into()).await.unwrap().by_state, [0, 0, 0, 0, 0, 1, 0, 0]);
    })
    .await;
}

#[tokio::test]
async fn event_gap_stale_command_and_expired_replica_are_rejected() {
    let (url, task) = (create_database().await, create_header(1, "ann", "c"));
    let settings =
        StoreSettings { url: Some(url.clone()), lease_ms: 3_600_000, ..task_store::create_settings() };
    let store = a2a_host_store::open(&settings, Path::new("")).await.unwrap();
    let (cluster, conversation) = (store.cluster_store().unwrap(), ConversationKey::from_header(&task));
    let LeaseResult::Acquired { fencing_token, .. } =
        cluster.acquire_lease(&conversation, None).await.unwrap()
    else {
        panic!()
    };

    let gap = TaskWrite {
        fencing_token: Some(fencing_token),
        ..create_status_write(&task, 2, TaskState::Completed, 1)
    };
    assert!(store.append(gap).await.unwrap_err().is_lease_lost());
    assert!(store.load(task.id).await.unwrap().is_none());

    cluster.enqueue_command(&conversation, "abandoned").await.unwrap();
    run_sql(&url, "UPDATE a2a_host.orders SET placed = now() - interval '1 minute'").await;
    assert_eq!(cluster.dequeue_commands("agent").await.unwrap(), []);

    // The first heartbeat may still be in flight.
    while store.check_writable().await.is_ok() {
        run_sql(&url, "UPDATE a2a_host.replicas SET expires = now() - interval '1 minute'").await;
    }
    assert_eq!(cluster.acquire_lease(&conversation, None).await.unwrap(), LeaseResult::Unavailable);
}

#[tokio::test]
async fn newer_schema_is_rejected() {
    let url = create_database().await;
    open_replica(&url).await.unwrap().close().await;
    run_sql(&url, "UPDATE a2a_host.format SET version = 99").await;
    assert!(open_replica(&url).await.err().unwrap().to_string().contains("newer a2a-host"));
}
