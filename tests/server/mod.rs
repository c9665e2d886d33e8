//! The listener, authentication and routes of the built binary.

mod agents;
mod browsers;
mod cards;
mod connections;
mod jwt;
mod keys;
mod limits;
mod raw_connection;
mod revocation;
mod tls;

use a2a_host_test_support::{Client, json};

/// The HTTP status of a `ListTasks` call.
async fn get_call_status(client: &Client) -> u16 {
    client.send_rpc("ListTasks", json!({})).await.status
}

/// The JSON-RPC URL in the agent card that `client` receives.
async fn get_advertised_url(client: &Client) -> String {
    client.get_card().await["supportedInterfaces"][0]["url"].as_str().unwrap().into()
}
