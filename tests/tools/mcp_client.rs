//! Acts as a backend's program. Without confinement, the MCP proxy endpoints are on the test's loopback
//! interface.

use a2a_host_test_support::{
    Client, Host, HostBuilder, HttpResponse, Value, build_action_message, get_answer, get_state, host, json,
    wait_until, with_context,
};

pub const HOST_TOOLS_SERVER: &str = "a2a-subagents";

/// Configures the probe as the backend, and grants it a shell, memory and every MCP server in `settings`.
pub fn build_agent_config(mut settings: Value) -> Value {
    let servers = settings["mcp"].as_object().into_iter().flat_map(|servers| servers.keys().cloned());
    let servers: Vec<_> = servers.chain([HOST_TOOLS_SERVER.into()]).collect();
    settings["backend"] = json!("probe");
    settings["children"] = json!({"confinement": "none"});
    settings["backends"]["probe"] = json!({
        "lifetime": "session",
        "config": {"needs": {"programs": [{"name": "sh"}]}},
        "grants": {"programs": ["sh"], "mcp": servers, "memory": true},
    });
    settings
}

pub fn build_probe_host(settings: Value) -> HostBuilder {
    host!(settings).plugin("probe").env("PATH", "/usr/bin:/bin")
}

/// Gives the probe a writable in-place workspace at `directory`.
pub fn set_workspace(config: &mut Value, directory: &str) {
    config["backends"]["probe"]["config"]["needs"]["workspace"] =
        json!({"path": directory, "access": "write"});
    config["backends"]["probe"]["grants"]["folders"] = json!({"write": [directory]});
    config["workspace"]["mode"] = "in-place".into();
}

pub fn build_context_action(context: &str, action: Value) -> Value {
    with_context(context, build_action_message(action))
}

/// The `Environment` of a conversation's instance.
pub async fn get_environment(client: &Client, context: &str) -> Value {
    let task = client.send(build_context_action(context, json!("know"))).await;
    assert_eq!(get_state(&task), "COMPLETED", "{task}");
    serde_json::from_str::<Value>(&get_answer(&task)).unwrap()["own"]["environment"].take()
}

/// A client for one MCP server of the `Environment`, and that server's path.
#[derive(Clone)]
pub struct McpClient(pub Client, pub String);

impl McpClient {
    pub fn from_environment(environment: &Value, name: &str) -> Self {
        let transport = &environment["mcpServers"][name]["transport"];
        let url = transport["url"].as_str().unwrap();
        let (origin, path) = url.split_at(url.match_indices('/').nth(2).unwrap().0);
        let client = Client::new(origin)
            .header("authorization", transport["headers"]["Authorization"].as_str().unwrap())
            .header("content-type", "application/json")
            .header("accept", "application/json, text/event-stream");
        Self(client, path.into())
    }

    pub async fn post(&self, method: &str, params: Value) -> HttpResponse {
        self.0.post(&self.1, &json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})).await
    }

    pub async fn call_method(&self, method: &str, params: Value) -> Value {
        let text = self.post(method, params).await.text();
        let data = text.lines().filter_map(|line| line.strip_prefix("data:")).next_back();
        let mut response: Value = serde_json::from_str(data.unwrap_or(&text)).unwrap();
        assert!(response["result"].is_object(), "{text}");
        response["result"].take()
    }

    pub async fn list_tools(&self) -> Vec<String> {
        let listed = self.call_method("tools/list", json!({})).await;
        listed["tools"].as_array().unwrap().iter().map(|tool| tool["name"].as_str().unwrap().into()).collect()
    }

    /// Returns the text of the tool result, prefixed with "error: " if `isError` is set.
    pub async fn call(&self, tool: &str, arguments: Value) -> String {
        let result = self.call_method("tools/call", json!({"name": tool, "arguments": arguments})).await;
        let blocks = result["content"].as_array().unwrap().iter().filter_map(|block| block["text"].as_str());
        let prefix = if result["isError"] == true { "error: " } else { "" };
        format!("{prefix}{}", blocks.collect::<Vec<_>>().join("\n"))
    }

    /// Makes the scripted plugin behind `tool` run `steps`.
    pub async fn run_steps(&self, tool: &str, steps: Value) -> String {
        self.call(tool, json!({"message": "Go", "data": {"steps": steps}})).await
    }
}

/// A turn that runs until `finish` is called, and its instance's client for the host's tools.
pub struct RunningTurn {
    pub task: Value,
    pub tools: McpClient,
    client: Client,
    marker_file: std::path::PathBuf,
}

impl RunningTurn {
    pub async fn start(host: &Host, client: Client, context: &str) -> Self {
        let tools = McpClient::from_environment(&get_environment(&client, context).await, HOST_TOOLS_SERVER);
        let marker_file = host.path(format!("{context}.running"));
        let script = format!("touch {0}; while [ -e {0} ]; do sleep 0.1; done", marker_file.display());
        let task = client
            .submit(build_context_action(context, json!({"run": {"program": "sh", "args": ["-c", script]}})))
            .await;
        wait_until("the turn to begin", async || marker_file.exists().then_some(())).await;
        Self { task, tools, client, marker_file }
    }

    pub async fn finish(&self) {
        std::fs::remove_file(&self.marker_file).unwrap();
        self.client.wait_for_state(&self.task, "COMPLETED").await;
    }
}

/// The id that follows a label such as `taskId` in a result.
pub fn extract_id(result: &str, label: &str) -> String {
    let (_, rest) = result.split_once(&format!("{label}: ")).unwrap_or((result, ""));
    assert!(!rest.is_empty(), "no {label} in {result}");
    rest.split_whitespace().next().unwrap().into()
}
