//! Sends and streams under load, in each dialect, compared with the peer.

use std::time::UNIX_EPOCH;

use anyhow::Result;
use serde_json::{Value, json};

use crate::bench::Bench;
use crate::comparison::{self, Target};
use crate::dialect::Dialect::{self, Grpc, JsonRpc, JsonRpc03, OmniRoute, Rest, Rest03};
use crate::dialect::{CHUNK_BYTES, ECHO_SKILL, Exchange, SHORT_BYTES};
use crate::load::Round;
use crate::server::Store;

pub const NAME: &str = "Throughput";

#[derive(Clone, Copy, PartialEq)]
enum Work {
    Send { bytes: usize },
    Stream { chunks: usize },
}

#[derive(Clone, Copy, PartialEq)]
enum Host {
    Memory,
    FreshSandbox,
    Sqlite,
    Postgres,
}

const SHORT: Work = Work::Send { bytes: SHORT_BYTES };
const LARGE: Work = Work::Send { bytes: 64 << 10 };
const STREAM: Work = Work::Stream { chunks: 100 };

const WORKLOADS: &[(&str, Dialect, Work, Host, Option<Target>)] = &[
    ("96-byte send", JsonRpc, SHORT, Host::Memory, Target::with_p99(2.0, 10)),
    ("96-byte send, a fresh sandbox each", JsonRpc, SHORT, Host::FreshSandbox, Target::with_ratio(1.2)),
    ("96-byte send, synced SQLite", JsonRpc, SHORT, Host::Sqlite, Target::with_p99(1.0, 5)),
    ("96-byte send, PostgreSQL", JsonRpc, SHORT, Host::Postgres, None),
    ("64 KB send", JsonRpc, LARGE, Host::Memory, Target::with_ratio(2.5)),
    ("64 KB send, a fresh sandbox each", JsonRpc, LARGE, Host::FreshSandbox, None),
    ("100-chunk stream", JsonRpc, STREAM, Host::Memory, Target::with_ratio(10.0)),
    ("100-chunk stream, synced SQLite", JsonRpc, STREAM, Host::Sqlite, Target::with_ratio(5.0)),
    ("100-chunk stream, PostgreSQL", JsonRpc, STREAM, Host::Postgres, None),
    ("1,000-chunk stream", JsonRpc, Work::Stream { chunks: 1000 }, Host::Memory, None),
    ("REST, 96-byte send", Rest, SHORT, Host::Memory, Target::with_ratio(2.0)),
    ("REST, 100-chunk stream", Rest, STREAM, Host::Memory, Target::with_ratio(2.0)),
    ("gRPC, 96-byte send", Grpc, SHORT, Host::Memory, Target::with_ratio(2.0)),
    ("gRPC, 100-chunk stream", Grpc, STREAM, Host::Memory, Target::with_ratio(2.0)),
    ("0.3 JSON-RPC, 96-byte send", JsonRpc03, SHORT, Host::Memory, None),
    ("0.3 JSON-RPC, 100-chunk stream", JsonRpc03, STREAM, Host::Memory, None),
    ("0.3 REST, 96-byte send", Rest03, SHORT, Host::Memory, None),
    ("0.3 REST, 100-chunk stream", Rest03, STREAM, Host::Memory, None),
    ("OmniRoute's dialect, 96-byte send", OmniRoute, SHORT, Host::Memory, None),
];

impl Work {
    fn chunk_bytes(self) -> Option<usize> {
        matches!(self, Self::Stream { .. }).then_some(CHUNK_BYTES)
    }

    fn exchange(self, dialect: Dialect) -> Result<Exchange> {
        match self {
            Self::Send { bytes } => Exchange::send(dialect, bytes),
            Self::Stream { chunks } => Exchange::stream(dialect, chunks),
        }
    }
}

impl Host {
    fn build_config(self, work: Work, bench: &Bench) -> Value {
        let skills = json!([{"id": ECHO_SKILL, "name": "Say", "description": "Says it back."}]);
        let mut config = json!({"agentCard": {"skills": skills}, "backends": {"echo": {"config": {}}}});
        if let Some(bytes) = work.chunk_bytes() {
            config["backends"]["echo"]["config"]["chunkBytes"] = bytes.into();
        }
        if self == Self::FreshSandbox {
            config["backends"]["echo"]["lifetime"] = "task".into();
        }
        match self {
            Self::Memory | Self::FreshSandbox => config = Store::Memory.apply_to(config),
            Self::Sqlite => {}
            Self::Postgres => {
                config["store"] = json!({"url": bench.options.postgres});
                // The database outlasts the round, and would treat the next round's messages as duplicates.
                config["name"] =
                    format!("round-{}", UNIX_EPOCH.elapsed().unwrap_or_default().as_millis()).into();
            }
        }
        config
    }
}

fn is_row_selected(bench: &Bench, row: &str) -> bool {
    bench.is_selected(NAME) || bench.is_selected(row)
}

pub fn is_selected(bench: &Bench) -> bool {
    WORKLOADS.iter().any(|row| is_row_selected(bench, row.0))
}

pub async fn print(bench: &Bench) -> Result<()> {
    let (shared, duration) = (bench.create_directory()?, bench.round_duration());
    let on_host = async |dialect, work: Work, host: Host| {
        // Each round starts with an empty store.
        let host_directory = if host == Host::Sqlite { bench.create_directory()? } else { shared.clone() };
        Round::measure_sends(
            host_directory.start_host(host.build_config(work, bench))?,
            &work.exchange(dialect)?,
            duration,
        )
        .await?
        .require_no_failures()
    };
    let on_peer = async |dialect, work: Work| {
        Round::measure_sends(
            shared.start_peer(work.chunk_bytes(), dialect == Grpc)?,
            &work.exchange(dialect)?,
            duration,
        )
        .await
    };

    comparison::print_header();
    for &(name, dialect, work, host, target) in WORKLOADS.iter().filter(|row| is_row_selected(bench, row.0)) {
        if host == Host::Postgres && bench.options.postgres.is_none() {
            println!("| {name} | needs --postgres |");
            continue;
        }
        let (mut host_rounds, mut peer, mut own_json_rpc) = (Vec::new(), Vec::new(), Vec::new());
        for _ in 0..bench.round_count() {
            host_rounds.push(on_host(dialect, work, host).await?);
            if dialect != JsonRpc {
                own_json_rpc.push(on_host(JsonRpc, work, host).await?);
            }
            // The peer has only A2A 1.0.
            if matches!(dialect, JsonRpc | Rest | Grpc) {
                peer.push(on_peer(dialect, work).await?);
            }
        }
        comparison::print_row(name, &host_rounds, &peer, &own_json_rpc, target)?;
    }
    Ok(())
}
