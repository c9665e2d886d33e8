use a2a_host_test_support::{Host, build_message, build_text_message, get_answer, host, json};

use super::{get_advertised_url, get_call_status};

async fn start_two_agents() -> Host {
    let north = json!({"agentCard": {"name": "North"}, "auth": {"keys": {"ada": "key-for-north"}}});
    let south = json!({"agentCard": {"name": "South"}, "auth": {"keys": {"ada": "key-for-south"}}});
    host!().agent("north", north).agent("south", south).start().await
}

#[tokio::test]
async fn routes_accept_trailing_slash_and_agent_prefix() {
    let host = host!(json!({"agentCard": {"name": "Only"}})).start().await;
    let call = json!({"jsonrpc": "2.0", "id": 1, "method": "ListTasks", "params": {}});
    for client in [host.client(), host.client().agent("agent"), host.client().http2()] {
        for suffix in ["", "/"] {
            for path in ["/a2a", "/a2a/jsonrpc"] {
                assert_eq!(
                    client.post(&format!("{path}{suffix}"), &call).await.json()["result"]["totalSize"],
                    0
                );
            }
            assert_eq!(
                client.get(&format!("/a2a/rest/tasks{suffix}?pageSize=3")).await.json()["pageSize"],
                3
            );
            let health = client.get(&format!("/health{suffix}")).await;
            assert_eq!(health.json(), json!({"status": "healthy", "agent": "Only"}));
        }
        for unknown in ["/", "/a2a/restless", "/agents/other/health", "/.well-known/jwks.json"] {
            assert_eq!(client.get(unknown).await.json()["error"]["code"], 404, "{unknown}");
        }
        assert_eq!(client.post("/health", &call).await.status, 405);
    }
}

#[tokio::test]
async fn card_and_keys_are_per_agent() {
    let host = start_two_agents().await;
    for (name, title) in [("north", "North"), ("south", "South")] {
        let public = host.anonymous_client().agent(name);
        assert_eq!(public.get_card().await["name"], title);
        assert_eq!(get_advertised_url(&public).await, format!("{}/agents/{name}/a2a/jsonrpc", host.url()));
    }
    let for_south = host.client_with_key(&host.create_key(&["bob", "--agent", "south"]).await);
    let for_all = host.create_caller("eve").await;
    for (client, expected) in
        [(host.client_with_key("key-for-north"), [200, 401]), (for_south, [401, 200]), (for_all, [200, 200])]
    {
        let by_path =
            [get_call_status(&client.agent("north")).await, get_call_status(&client.agent("south")).await];
        assert_eq!(by_path, expected);
        for (tenant, expected) in ["north", "south"].into_iter().zip(expected) {
            assert_eq!(client.send_rpc("ListTasks", json!({"tenant": tenant})).await.status, expected);
            assert_eq!(client.get(&format!("/a2a/rest/{tenant}/tasks")).await.status, expected);
            // A frame of 7 bytes, holding the tenant as field 1.
            let frame = [b"\0\0\0\0\x07\x0a\x05", tenant.as_bytes()].concat();
            let grpc = client.http2().header("content-type", "application/grpc");
            let response = grpc.request("POST", "/lf.a2a.v1.A2AService/ListTasks", frame).await;
            assert_eq!(response.header("grpc-status"), if expected == 200 { "0" } else { "16" });
        }
    }
}

#[tokio::test]
async fn tasks_are_isolated_between_agents() {
    let host = start_two_agents().await;
    let eve = host.create_caller("eve").await;
    let task = eve.agent("north").send(build_text_message("for north")).await;
    assert_eq!(
        get_answer(&eve.call("GetTask", json!({"id": task["id"], "tenant": "north"})).await),
        "for north"
    );

    let south = eve.agent("south");
    for method in ["GetTask", "CancelTask", "SubscribeToTask"] {
        assert_eq!(south.expect_error(method, json!({"id": task["id"]})).await["code"], -32001);
    }
    let follow_up = build_message(json!({"taskId": task["id"], "parts": [{"text": "more"}]}));
    assert_eq!(south.expect_error("SendMessage", json!({"message": follow_up})).await["code"], -32001);
    assert_eq!(south.call("ListTasks", json!({"contextId": task["contextId"]})).await["totalSize"], 0);
}

#[tokio::test]
async fn ambiguous_address_error_hides_agent_names() {
    let host = start_two_agents().await;
    let ada = host.client_with_key("key-for-north");
    for (response, hint) in [
        (ada.send_rpc("ListTasks", json!({})).await, "/agents/NAME"),
        (ada.get("/.well-known/agent-card.json").await, "/agents/NAME"),
        (ada.send_rpc("ListTasks", json!({"tenant": "west"})).await, "names no agent"),
        (ada.agent("north").send_rpc("ListTasks", json!({"tenant": "south"})).await, "names no agent"),
        (ada.agent("west").send_rpc("ListTasks", json!({})).await, "No agent has this name"),
    ] {
        let error = response.json()["error"].to_string().to_lowercase();
        assert!(error.contains(&hint.to_lowercase()), "{error}");
        assert!(!error.contains("north") && !error.contains("south"), "{error}");
    }
    assert_eq!(ada.get("/health").await.json(), json!({"status": "healthy"}));
}

#[tokio::test]
async fn agent_operator_sees_only_own_agent() {
    let host = start_two_agents().await;
    let operator = host.client_with_key(&host.create_key(&["ops", "--agent", "south", "--operator"]).await);
    let status = operator.get("/status").await.json();
    assert_eq!(status["agents"].as_object().unwrap().keys().collect::<Vec<_>>(), ["south"]);
    assert_eq!(operator.agent("north").get("/status").await.status, 401);
}

#[tokio::test]
async fn large_body_is_authenticated_by_tenant() {
    let host = start_two_agents().await;
    let (ada, long_text) = (host.client_with_key("key-for-south"), "word ".repeat(20_000));
    let sent =
        ada.call("SendMessage", json!({"tenant": "south", "message": build_text_message(&long_text)})).await;
    assert_eq!(get_answer(&sent["task"]), long_text);
    assert_eq!(
        ada.send_rpc("SendMessage", json!({"tenant": "north", "message": build_text_message(&long_text)}))
            .await
            .status,
        401
    );
}
