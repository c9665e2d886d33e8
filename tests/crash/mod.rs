//! One host on SQLite, under SIGKILL and client disconnects.

mod history;
mod load;
mod maintenance;
mod retrying_client;
mod soak;
mod store_fixture;

use std::time::Duration;

use a2a_host_test_support::{host, json};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use self::retrying_client::RetryingClient;

#[tokio::test]
async fn released_sqlite_formats_open() {
    for (file, snapshot) in store_fixture::list_released_stores("db") {
        let builder = store_fixture::build_host(json!(null));
        std::fs::copy(file, builder.data_dir().join("tasks.db")).unwrap();
        store_fixture::verify_store(&builder.start().await, &snapshot).await;
    }
}

#[tokio::test]
async fn backup_retains_all_records() {
    let host = store_fixture::build_host(json!(null)).start().await;
    let (mut host, snapshot) = store_fixture::populate_store(host).await;
    host.run(&["backup", "copy.db"]).await.expect_success();
    host.kill();
    store_fixture::export_store(&host.path("copy.db"), &snapshot);
    let builder = store_fixture::build_host(json!(null));
    std::fs::copy(host.path("copy.db"), builder.data_dir().join("tasks.db")).unwrap();
    store_fixture::verify_store(&builder.start().await, &snapshot).await;
}

/// Set `A2A_TEST_KILLS=200` for a long run.
#[tokio::test]
async fn acknowledged_work_survives_kills() {
    let [kill_count, seed] = [("A2A_TEST_KILLS", 15), ("A2A_TEST_SEED", 1)]
        .map(|(name, default)| std::env::var(name).map_or(default, |value| value.parse().unwrap()));
    let mut host = host!(load::build_config(json!({}))).plugin("scripted").start().await;
    let client = RetryingClient::new(host.url());
    let inject_faults = async {
        let mut rng = StdRng::seed_from_u64(seed);
        for _ in 0..kill_count {
            tokio::time::sleep(Duration::from_millis(rng.random_range(0..600))).await;
            host.kill();
            // Another test's host may bind the port that this host has released.
            client.set_url("");
            host.restart().await;
            client.set_url(host.url());
        }
    };
    load::run_with_faults(&client, seed, false, inject_faults).await;
}
