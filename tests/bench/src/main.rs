//! Measures a2a-host beside an echo agent on the official Rust SDK. docs/performance.md has the method.

mod bench;
mod client;
mod comparison;
mod connection;
mod dialect;
mod load;
mod mock;
mod peer;
mod report;
mod sections;
mod server;
mod timing;

use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
enum Command {
    /// Runs the workloads and prints the tables
    Measure(bench::Options),
    /// Serves the peer
    Peer {
        #[arg(long)]
        chunk_bytes: Option<usize>,
        /// Serve gRPC instead of JSON-RPC and REST
        #[arg(long)]
        grpc: bool,
    },
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    match Command::parse() {
        Command::Peer { chunk_bytes, grpc } => peer::serve(chunk_bytes, grpc).await,
        Command::Measure(options) => sections::print(&bench::Bench::new(options)?).await,
    }
}
