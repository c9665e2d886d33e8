//! Runs the contract tests on the memory and SQLite stores, with tests specific to each.

#![cfg(test)]

mod task_store;
mod usage_store;

use std::path::Path;
use std::sync::Arc;

use a2a_host_config::StoreSettings;
use a2a_host_domain::TaskState;
use a2a_host_store::{MemoryStore, StoreError, TaskQuery, TaskStore, TaskWrite};
use task_store::{create_header, create_status_write};

async fn open_sqlite(directory: &Path) -> Result<Arc<dyn TaskStore>, StoreError> {
    a2a_host_store::open(&task_store::create_settings(), directory).await
}

async fn for_each_store(check: impl AsyncFn(&dyn TaskStore)) {
    check(&MemoryStore::new(usize::MAX)).await;
    let directory = tempfile::tempdir().unwrap();
    let store = open_sqlite(directory.path()).await.unwrap();
    check(&*store).await;
    store.close().await;
}

#[tokio::test]
async fn memory_store_evicts_only_oldest_terminal_tasks() {
    let store = MemoryStore::new(20_000);
    let paused = create_header(0, "ann", "c");
    store.append(create_status_write(&paused, 0, TaskState::InputRequired, 0)).await.unwrap();
    for number in 1..=1000 {
        let completed = create_status_write(&create_header(number, "ann", "c"), 0, TaskState::Completed, 1);
        store.append(TaskWrite { idempotency_keys: vec![(number, 1)], ..completed }).await.unwrap();
    }
    let exists = async |number| store.load(create_header(number, "", "").id).await.unwrap().is_some();
    assert_eq!((exists(0).await, exists(1).await, exists(1000).await), (true, false, true));
    assert_eq!(store.find_idempotency_record(1).await.unwrap(), None);
    let query = TaskQuery { agent: "agent".into(), limit: 100, ..Default::default() };
    let page = store.list(TaskQuery { caller: Some("ann".into()), ..query }).await.unwrap();
    assert!((10..40).contains(&page.total), "{}", page.total);
}

#[tokio::test]
async fn sqlite_store_is_exclusive_and_durable() {
    let (directory, task) = (tempfile::tempdir().unwrap(), create_header(1, "ann", "c"));
    let first = open_sqlite(directory.path()).await.unwrap();
    first.append(create_status_write(&task, 0, TaskState::Completed, 1)).await.unwrap();
    assert!(open_sqlite(directory.path()).await.err().unwrap().to_string().contains("another a2a-host"));
    assert!(
        a2a_host_store::inspect(&StoreSettings::default(), directory.path())
            .await
            .unwrap()
            .contains("format 1")
    );
    first.close().await;
    assert!(first.check_writable().await.is_err());
    assert!(open_sqlite(directory.path()).await.unwrap().load(task.id).await.unwrap().is_some());
}

#[tokio::test]
async fn newer_or_foreign_database_is_rejected_unmodified() {
    let newer = "PRAGMA application_id = 0x61326168; PRAGMA user_version = 99";
    for (sql, reason) in [(newer, "newer a2a-host"), ("CREATE TABLE notes (text)", "another program's")] {
        let directory = tempfile::tempdir().unwrap();
        let file = directory.path().join("tasks.db");
        rusqlite::Connection::open(&file).unwrap().execute_batch(sql).unwrap();
        let before = std::fs::read(&file).unwrap();
        let error = open_sqlite(directory.path()).await.err().unwrap().to_string();
        assert!(error.contains(reason) && error.contains("tasks.db"), "{error}");
        assert_eq!(std::fs::read(&file).unwrap(), before);
    }
}

#[tokio::test]
async fn full_sqlite_store_prunes_oldest_tasks() {
    let directory = tempfile::tempdir().unwrap();
    task_store::assert_oldest_tasks_are_pruned_to_size_limit(&*open_sqlite(directory.path()).await.unwrap())
        .await;
}

#[tokio::test]
async fn sqlite_store_rejects_writes_while_its_files_are_moved() {
    let directory = tempfile::tempdir().unwrap();
    let store = open_sqlite(directory.path()).await.unwrap();
    for name in ["tasks.db", "tasks.db-wal"] {
        let (path, moved_path) = (directory.path().join(name), directory.path().join("away"));
        std::fs::rename(&path, &moved_path).unwrap();
        assert!(store.check_writable().await.unwrap_err().to_string().contains("moved, replaced or deleted"));
        std::fs::rename(&moved_path, &path).unwrap();
        store.check_writable().await.unwrap();
    }
}
