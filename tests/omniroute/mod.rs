//! Skill dispatch, routing, OmniRoute's dialect and its management routes, on the built binary.

mod calls;
mod documented_requests;
mod management;
mod routing;
mod skills;

use a2a_host_test_support::{Client, EventStream, Host, HttpResponse, Value, host, json};

/// Like OmniRoute's clients, this client sends no `A2A-Version` header.
struct OmniRouteClient(Client);

impl OmniRouteClient {
    fn new(client: Client) -> Self {
        Self(client.without_header("a2a-version"))
    }

    async fn send_rpc(&self, method: &str, params: Value) -> HttpResponse {
        self.0.post("/a2a", &build_rpc_request(method, params)).await
    }

    async fn call(&self, method: &str, params: Value) -> Value {
        let response = self.send_rpc(method, params).await;
        assert!(response.status == 200 && response.json()["id"] == "1", "{response:?}");
        response.json().get("result").unwrap_or_else(|| panic!("{response:?}")).clone()
    }

    async fn stream(&self, params: Value) -> EventStream {
        EventStream::from_response(
            self.0.open("POST", "/a2a", build_rpc_request("message/stream", params).to_string()).await,
        )
        .await
    }
}

fn build_rpc_request(method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": "1", "method": method, "params": params})
}

/// Returns the `params` of the next frame, and asserts that the frame has OmniRoute's format.
async fn read_frame(events: &mut EventStream) -> Option<Value> {
    let event = events.next().await?;
    let params = event.data["params"].clone();
    assert_eq!(event.data, json!({"jsonrpc": "2.0", "method": "message/stream", "params": params}));
    assert_eq!((event.id, event.name), (None, None));
    Some(params)
}

async fn read_frames(events: &mut EventStream) -> Vec<Value> {
    let mut frames = Vec::new();
    while let Some(frame) = read_frame(events).await {
        frames.push(frame);
    }
    frames
}

/// Makes the `scripted` plugin serve the skill `script`.
fn build_scripted_config(mut config: Value) -> Value {
    config["backend"] = "scripted".into();
    config["agentCard"] =
        json!({"skills": [{"id": "script", "name": "Script", "description": "Runs steps"}]});
    config
}

async fn start_host(config: Value) -> Host {
    host!(build_scripted_config(config)).plugin("scripted").start().await
}

fn build_script_params(steps: Value) -> Value {
    json!({"skill": "script", "messages": [{"role": "user", "content": json!({"steps": steps}).to_string()}]})
}

#[track_caller]
fn assert_rpc_error(response: &HttpResponse, status: u16, code: i32, expected_prefix: &str) {
    let error = &response.json()["error"];
    let is_match = error["code"] == code
        && error["message"].as_str().is_some_and(|item| item.starts_with(expected_prefix));
    assert!(response.status == status && is_match, "{response:?}");
}
