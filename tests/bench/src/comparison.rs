//! The table that compares the host's rounds with the peer's.

use anyhow::{Context, Result};

use crate::load::Round;
use crate::report::{format_ms, format_verdict, print_table_header, row};

/// A throughput target, as a ratio to the peer in the same run.
#[derive(Clone, Copy)]
pub struct Target {
    ratio: f64,
    /// The host's p99 must be at most the peer's p99 divided by this.
    p99_divisor: Option<u32>,
}

impl Target {
    pub const fn with_ratio(ratio: f64) -> Option<Self> {
        Some(Self { ratio, p99_divisor: None })
    }

    pub const fn with_p99(ratio: f64, p99_divisor: u32) -> Option<Self> {
        Some(Self { ratio, p99_divisor: Some(p99_divisor) })
    }

    fn format_result(self, host: &Round, peer: &Round) -> String {
        let throughput =
            format_verdict(&format!("{}x", self.ratio), host.per_second >= self.ratio * peer.per_second);
        let Some(divisor) = self.p99_divisor else { return throughput };
        format!(
            "{throughput}; {}",
            format_verdict(&format!("1/{divisor} of its p99"), host.p99 * divisor <= peer.p99)
        )
    }
}

pub fn print_header() {
    print_table_header(&[
        "Workload",
        "A second",
        "p99",
        "Core used",
        "Peer, a second",
        "Peer's p99",
        "To the peer",
        "To our JSON-RPC 1.0",
        "Target",
    ]);
}

pub fn print_row(
    name: &str,
    host_rounds: &[Round],
    peer: &[Round],
    own_json_rpc: &[Round],
    target: Option<Target>,
) -> Result<()> {
    let host = Round::median(host_rounds).context("no rounds")?;
    let (peer, own_json_rpc) = (Round::median(peer), Round::median(own_json_rpc));
    let format_rate =
        |round: &Round| format!("{:.*}", usize::from(round.per_second < 100.0), round.per_second);
    let format_ratio = |other: &Round| {
        let text = format!("{:.2}x", host.per_second / other.per_second);
        match other.failures.len() as f64 / other.sent as f64 {
            0.0 => text,
            failed => format!("{text} ({:.1}% of its replies failed)", failed * 100.0),
        }
    };
    row![
        name,
        format_rate(host),
        format_ms(host.p99),
        format!("{:.0}%", host.server_busy * 100.0),
        peer.map(format_rate).unwrap_or_default(),
        peer.map(|peer| format_ms(peer.p99)).unwrap_or_default(),
        peer.map(format_ratio).unwrap_or_default(),
        own_json_rpc.map(format_ratio).unwrap_or_default(),
        target.zip(peer).map(|(target, peer)| target.format_result(host, peer)).unwrap_or_default(),
    ];
    Ok(())
}
