//! The A2A client, for the `send` command and for sub-agents.

mod connection;
mod error;
mod limits;
mod remote;
mod report;
mod sse;

pub use connection::{Connection, ResponseStream};
pub use error::CallError;
pub use remote::{RemoteAgent, RemoteAgentAddress};
pub use report::TaskReport;
