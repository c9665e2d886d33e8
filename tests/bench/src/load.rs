//! One closed-loop round: each connection sends its next request as soon as it has checked the last response.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;

use crate::bench::Bench;
use crate::client::Client;
use crate::connection::Route;
use crate::dialect::{Dialect, Exchange, SHORT_BYTES};
use crate::server::Server;
use crate::timing::percentile;

const CONNECTION_COUNT: usize = 64;
const WARM_UP: Duration = Duration::from_millis(200);

pub trait Workload {
    fn route(&self) -> Route;
    /// The body of the next request.
    fn request(&self) -> Vec<u8>;
    fn check(&self, request: &[u8], response: &[u8]) -> Result<()>;
}

pub struct Round {
    pub per_second: f64,
    pub p99: Duration,
    /// The server's utilization of one core. A value well below 1 means that the server was not the
    /// bottleneck.
    pub server_busy: f64,
    /// The request count, including the warm-up.
    pub sent: usize,
    /// The responses that failed their check. They do not count toward throughput.
    pub failures: Vec<anyhow::Error>,
}

#[derive(Default)]
struct ConnectionStats {
    latencies: Vec<Duration>,
    failures: Vec<anyhow::Error>,
}

impl Round {
    /// Measures a newly started server and then stops it. The server's task count must equal the request
    /// count.
    pub async fn measure_sends(server: Server, exchange: &Exchange, duration: Duration) -> Result<Self> {
        let round = Self::measure(WARM_UP, &server, exchange, duration).await?;
        // Lets the HTTP/2 connections close, so that the server does not wait for them.
        tokio::time::sleep(Duration::from_millis(50)).await;
        let task_count = server.stop()?;
        ensure!(
            task_count == round.sent,
            "{} requests were sent, but the server ran {task_count} tasks",
            round.sent
        );
        Ok(round)
    }

    /// Measures a server without a warm-up, since populating it has warmed it.
    pub async fn measure_reads(
        server: &Server,
        workload: &impl Workload,
        duration: Duration,
    ) -> Result<Self> {
        Self::measure(Duration::ZERO, server, workload, duration).await
    }

    async fn measure(
        warm_up: Duration,
        server: &Server,
        workload: &impl Workload,
        duration: Duration,
    ) -> Result<Self> {
        let route = workload.route();
        let mut clients =
            try_join_all((0..CONNECTION_COUNT).map(|_| Client::open(server.address, &route))).await?;
        let mut run = async |duration| {
            let deadline = Instant::now() + duration;
            try_join_all(clients.iter_mut().map(|client| run_connection(client, workload, deadline))).await
        };
        let _busy_loop = keep_core_busy();
        let warm_up = run(warm_up).await?;
        let (start_time, cpu_before) = (Instant::now(), server.read_cpu_time()?);
        let connection_stats = run(duration).await?;
        let elapsed = start_time.elapsed().as_secs_f64();
        let server_busy = (server.read_cpu_time()? - cpu_before).as_secs_f64() / elapsed;

        let latencies: Vec<_> = connection_stats.iter().flat_map(|stats| &stats.latencies).copied().collect();
        let all: Vec<_> = connection_stats.into_iter().chain(warm_up).collect();
        Ok(Self {
            per_second: latencies.len() as f64 / elapsed,
            p99: percentile(&latencies, 99),
            server_busy,
            sent: all.iter().map(|stats| stats.latencies.len() + stats.failures.len()).sum(),
            failures: all.into_iter().flat_map(|stats| stats.failures).collect(),
        })
    }

    /// Fails if any response failed its check. Only the peer may have failures.
    pub fn require_no_failures(mut self) -> Result<Self> {
        self.failures.pop().map_or(Ok(self), Err)
    }

    pub fn median(rounds: &[Self]) -> Option<&Self> {
        let mut rounds: Vec<_> = rounds.iter().collect();
        rounds.sort_by(|a, b| a.per_second.total_cmp(&b.per_second));
        rounds.get(rounds.len() / 2).copied()
    }
}

/// The median round's short sends per second, with a new host for each round.
pub async fn measure_short_send_rate(bench: &Bench, start: impl Fn() -> Result<Server>) -> Result<String> {
    let (exchange, mut rounds) = (Exchange::send(Dialect::JsonRpc, SHORT_BYTES)?, Vec::new());
    for _ in 0..bench.round_count() {
        rounds.push(
            Round::measure_sends(start()?, &exchange, bench.round_duration()).await?.require_no_failures()?,
        );
    }
    Ok(format!("{:.0}", Round::median(&rounds).context("no rounds")?.per_second))
}

/// Keeps this core busy until the result is dropped. If the load generator slept between responses, the
/// server would pay for waking its core, which in a virtual machine can cost as much as the request. A remote
/// client causes no such cost.
pub fn keep_core_busy() -> tokio::task::JoinSet<()> {
    let mut spinning = tokio::task::JoinSet::new();
    spinning.spawn(async {
        loop {
            tokio::task::yield_now().await;
        }
    });
    spinning
}

async fn run_connection(
    client: &mut Client,
    workload: &impl Workload,
    deadline: Instant,
) -> Result<ConnectionStats> {
    let mut stats = ConnectionStats::default();
    while Instant::now() < deadline {
        let request = workload.request();
        let (response, latency) = client.exchange(&request).await.context("a request was interrupted")?;
        match workload.check(&request, response) {
            Ok(()) => stats.latencies.push(latency),
            Err(failure) => stats.failures.push(failure),
        }
    }
    Ok(stats)
}
