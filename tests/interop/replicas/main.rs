//! Replicas on PostgreSQL behind nginx, and a full disk. Run these tests with the `run` script in this
//! directory.

#![cfg(test)]

mod budgets;
mod connections;
mod forwarding;
#[path = "../../crash/history.rs"]
mod history;
#[path = "../../crash/load.rs"]
mod load;
#[path = "../../crash/retrying_client.rs"]
mod retrying_client;
mod servers;
#[path = "../../crash/store_fixture.rs"]
mod store_fixture;

use std::process::Command;
use std::time::Duration;

use a2a_host_test_support::{Host, Signal, build_text_message, get_answer, host, json, wait_until};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::time::sleep;

use crate::retrying_client::RetryingClient;
use crate::servers::{LoadBalancer, Postgres, allocate_port, run_command};

const LEASE_MS: u64 = 2000;
const LONG_LEASE_MS: u64 = 60_000;

async fn start_replica(database: &Postgres) -> Host {
    start_replica_with_lease(database, LEASE_MS).await
}

/// For tests in which no lease may expire, even on an overloaded machine.
async fn start_long_lease_replica(database: &Postgres) -> Host {
    start_replica_with_lease(database, LONG_LEASE_MS).await
}

async fn start_replica_with_lease(database: &Postgres, lease_ms: u64) -> Host {
    let config = load::build_config(json!({"url": database.url(), "leaseMs": lease_ms}));
    host!(config).plugin("scripted").port(allocate_port()).start().await
}

/// Set `A2A_TEST_FAULTS=100` for a long run.
#[tokio::test]
async fn work_survives_replica_and_database_faults() {
    let [fault_count, seed] = [("A2A_TEST_FAULTS", 10), ("A2A_TEST_SEED", 1)]
        .map(|(name, default)| std::env::var(name).map_or(default, |value| value.parse().unwrap()));
    let database = Postgres::start().await;
    let mut replicas =
        [start_replica(&database).await, start_replica(&database).await, start_replica(&database).await];
    let balancer = LoadBalancer::start(&replicas).await;
    let inject_faults = async {
        let mut rng = StdRng::seed_from_u64(seed);
        for fault_index in 0..fault_count {
            sleep(Duration::from_millis(rng.random_range(200..2000))).await;
            // Half of the outages are shorter than a lease, and half are longer.
            let outage = sleep(Duration::from_millis(rng.random_range(0..2 * LEASE_MS)));
            let target = &mut replicas[rng.random_range(0..3)];
            match fault_index % 5 {
                0 | 2 => target.restart().await,
                1 | 3 => {
                    target.send_signal(Signal::STOP);
                    outage.await;
                    target.send_signal(Signal::CONT);
                }
                _ => {
                    database.crash().await;
                    outage.await;
                    database.resume().await;
                }
            }
        }
    };
    load::run_with_faults(&RetryingClient::new(&balancer.url()), seed, true, inject_faults).await;
}

#[tokio::test]
async fn released_postgres_formats_open() {
    for (file, snapshot) in store_fixture::list_released_stores("sql") {
        let database = Postgres::start().await;
        database.restore(&file).await;
        store_fixture::verify_store(
            &store_fixture::build_host(database.url().into()).start().await,
            &snapshot,
        )
        .await;
    }
}

#[tokio::test]
async fn dump_retains_all_records() {
    let (first, second) = tokio::join!(Postgres::start(), Postgres::start());
    let (mut host, snapshot) =
        store_fixture::populate_store(store_fixture::build_host(first.url().into()).start().await).await;
    host.stop().await;
    first.dump(&host.path("dump.sql")).await;
    store_fixture::export_store(&host.path("dump.sql"), &snapshot);
    second.restore(&host.path("dump.sql")).await;
    store_fixture::verify_store(&store_fixture::build_host(second.url().into()).start().await, &snapshot)
        .await;
}

#[tokio::test]
async fn host_recovers_from_full_disk() {
    let disk = tempfile::tempdir().unwrap();
    run_command(Command::new("mount").args(["-t", "tmpfs", "-o", "size=4m", "tmpfs"]).arg(disk.path())).await;
    let mut host =
        host!(json!({"store": {"url": format!("sqlite:{}/tasks.db", disk.path().display())}})).start().await;
    let client = host.client();
    let before = client.send(build_text_message("before")).await;

    let filler = disk.path().join("filler");
    std::fs::write(&filler, vec![1; 4 << 20]).unwrap_err();
    assert_eq!(
        client.expect_error("SendMessage", json!({"message": build_text_message("during")})).await["code"],
        -32000
    );
    assert_eq!(client.get("/ready").await.status, 503);
    assert_eq!(get_answer(&client.get_task(&before).await), "before");
    host.wait_for_log("disk is full").await;

    std::fs::remove_file(filler).unwrap();
    client.wait_for_readiness(200).await;
    let after = client.send(build_text_message("after")).await;
    host.restart().await;
    assert_eq!(get_answer(&host.client().get_task(&after).await), "after");
    host.kill();
    run_command(Command::new("umount").arg(disk.path())).await;
}
