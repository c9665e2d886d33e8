//! Getting and listing among many tasks.

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use memchr::memmem;
use serde_json::json;

use crate::bench::Bench;
use crate::client::{
    COMPLETED, JSON_RPC, build_rpc_request, check_contains, format_tail, measure_median_latency, next_serial,
};
use crate::comparison::{self, Target};
use crate::connection::Route;
use crate::dialect::{Dialect, Exchange, SHORT_BYTES, generate_text};
use crate::load::{Round, Workload};
use crate::report::{format_ms, print_table_header, row};
use crate::server::{Server, Store};

const SMALL_TASK_COUNT: usize = 10_000;
const LARGE_TASK_COUNT: usize = 100_000;
const MAX_TASK_COUNT: usize = 1_000_000;
const SENDER_COUNT: usize = 250;
const SAMPLE_COUNT: usize = 500;
const PAGE_SIZE: usize = 50;
/// A prime, so that successive gets visit all tasks, old and new.
const STRIDE: usize = 7919;

/// A server, and the completed tasks that it holds.
pub struct PopulatedHost {
    pub server: Server,
    pub tasks: Vec<String>,
}

impl PopulatedHost {
    async fn new(server: Server, size: usize) -> Result<Self> {
        let mut populated = Self { server, tasks: Vec::new() };
        populated.grow_to(size).await?;
        Ok(populated)
    }

    async fn grow_to(&mut self, size: usize) -> Result<()> {
        let exchange = Exchange::send(Dialect::JsonRpc, SHORT_BYTES)?;
        let send = async |sender| {
            let (mut client, mut tasks) = (self.server.connect().await?, Vec::new());
            for _ in (self.tasks.len() + sender..size).step_by(SENDER_COUNT) {
                tasks.push(find_task_id(client.perform(&exchange).await?.0)?.to_owned());
            }
            anyhow::Ok(tasks)
        };
        let added = try_join_all((0..SENDER_COUNT).map(send)).await?;
        self.tasks.extend(added.into_iter().flatten());
        Ok(())
    }
}

/// Hosts on SQLite with [`SMALL_TASK_COUNT`] and [`LARGE_TASK_COUNT`] tasks, populated once for all sections.
#[derive(Default)]
pub struct PopulatedHosts(Option<[PopulatedHost; 2]>);

impl PopulatedHosts {
    pub async fn get_or_populate(&mut self, bench: &Bench) -> Result<&mut [PopulatedHost; 2]> {
        let fill =
            async |size| PopulatedHost::new(bench.create_directory()?.start_host(json!({}))?, size).await;
        let populated = match self.0.take() {
            Some(populated) => populated,
            None => [fill(SMALL_TASK_COUNT).await?, fill(LARGE_TASK_COUNT).await?],
        };
        Ok(self.0.insert(populated))
    }
}

/// The first `id` whose value is a string. The JSON-RPC id is a number.
fn find_task_id(json: &[u8]) -> Result<&str> {
    const KEY: &[u8] = br#""id":""#;
    let rest = &json[memmem::find(json, KEY).context("no id")? + KEY.len()..];
    Ok(str::from_utf8(&rest[..memchr::memchr(b'"', rest).context("a truncated id")?])?)
}

/// A read of a store with these tasks.
enum Read<'a> {
    Get { tasks: &'a [String], request: String, quoted_text: String },
    List { total: usize },
}

impl<'a> Read<'a> {
    const ID_PLACEHOLDER: &'static str = "TASK_ID";

    fn get(populated: &'a PopulatedHost) -> Self {
        let request = build_rpc_request("GetTask", json!({"id": Self::ID_PLACEHOLDER})).to_string();
        Self::Get {
            tasks: &populated.tasks,
            request,
            quoted_text: json!(generate_text(SHORT_BYTES)).to_string(),
        }
    }

    fn list(populated: &'a PopulatedHost) -> Self {
        Self::List { total: populated.tasks.len() }
    }
}

impl Workload for Read<'_> {
    fn route(&self) -> Route {
        Route::post(JSON_RPC)
    }

    fn request(&self) -> Vec<u8> {
        match self {
            Self::Get { tasks, request, .. } => request
                .replace(Self::ID_PLACEHOLDER, &tasks[next_serial() as usize * STRIDE % tasks.len()])
                .into(),
            Self::List { .. } => {
                build_rpc_request("ListTasks", json!({"pageSize": PAGE_SIZE})).to_string().into()
            }
        }
    }

    fn check(&self, request: &[u8], response: &[u8]) -> Result<()> {
        let count = |text: &str| memmem::find_iter(response, text).count();
        let is_valid = match self {
            // The text is there as the answer, and in the history.
            Self::Get { quoted_text, .. } => {
                find_task_id(response)? == find_task_id(request)?
                    && count(COMPLETED) == 1
                    && count(quoted_text) == 2
            }
            Self::List { total } => {
                check_contains(response, &format!(r#""totalSize":{total}"#))?;
                count(COMPLETED) == PAGE_SIZE
            }
        };
        ensure!(is_valid, "a wrong reply: {}", format_tail(response));
        Ok(())
    }
}

pub async fn compare_with_peer(bench: &Bench, stores: &mut PopulatedHosts) -> Result<()> {
    let (host_directory, [_, sqlite]) = (bench.create_directory()?, &*stores.get_or_populate(bench).await?);
    let memory =
        PopulatedHost::new(host_directory.start_host(Store::Memory.apply_to(json!({})))?, LARGE_TASK_COUNT)
            .await?;
    let peer = PopulatedHost::new(host_directory.start_peer(None, false)?, LARGE_TASK_COUNT).await?;
    comparison::print_header();
    let reads: [(_, fn(_) -> _, _); 2] = [("Get", Read::get, 1.5), ("List", Read::list, 10.0)];
    for (name, read, target_ratio) in reads {
        let round = async |populated| {
            let (workload, PopulatedHost { server, .. }) = (read(populated), populated);
            Round::measure_reads(server, &workload, bench.round_duration()).await
        };
        let (mut in_memory, mut in_sqlite, mut peers) = (Vec::new(), Vec::new(), Vec::new());
        for _ in 0..bench.round_count() {
            in_memory.push(round(&memory).await?.require_no_failures()?);
            in_sqlite.push(round(sqlite).await?.require_no_failures()?);
            peers.push(round(&peer).await?);
        }
        let name = format!("{name} at {LARGE_TASK_COUNT} tasks");
        comparison::print_row(&name, &in_memory, &peers, &[], Target::with_ratio(target_ratio))?;
        comparison::print_row(&format!("{name}, SQLite"), &in_sqlite, &peers, &[], None)?;
    }
    Ok(())
}

/// Grows the larger store further, so this section must run last.
pub async fn measure_million_tasks(bench: &Bench, mut stores: PopulatedHosts) -> Result<()> {
    let print_row = async |populated: &PopulatedHost| {
        let get =
            measure_median_latency(populated.server.address, &Read::get(populated), SAMPLE_COUNT).await?;
        let list =
            measure_median_latency(populated.server.address, &Read::list(populated), SAMPLE_COUNT).await?;
        row![
            populated.tasks.len(),
            format!("{:.0} MB", populated.server.read_memory()?.resident_mb),
            format_ms(get),
            format_ms(list)
        ];
        anyhow::Ok(())
    };
    let [few, many] = stores.get_or_populate(bench).await?;
    print_table_header(&["Tasks in SQLite", "Resident memory", "Get", "First page of list"]);
    print_row(few).await?;
    print_row(many).await?;
    many.grow_to(MAX_TASK_COUNT).await?;
    print_row(many).await?;
    for PopulatedHost { server, tasks } in stores.0.into_iter().flatten() {
        ensure!(server.stop()? == tasks.len(), "the host ran another number of tasks");
    }
    Ok(())
}
