use std::fs;
use std::os::unix::fs::PermissionsExt;

use a2a_host_test_support::{build_text_message, get_answer, host, json, wait_until};

use super::get_call_status;

#[tokio::test]
async fn default_key_is_private_and_persistent() {
    let mut host = host!(json!({})).start().await;
    let file = host.data_dir().join("default.key");
    let key = fs::read_to_string(&file).unwrap().trim().to_owned();
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    let task = host.client_with_key(&key).send(build_text_message("hello")).await;
    assert!(!host.log().contains(&key) && !host.stdout().contains(&key));

    host.restart().await;
    assert_eq!(get_answer(&host.client_with_key(&key).get_task(&task).await), "hello");
}

#[tokio::test]
async fn every_binding_requires_key() {
    let host = host!(json!({"auth": {"keys": {"ada": "key-of-ada"}}})).start().await;
    let basic = host.anonymous_client().header("authorization", "Basic key-of-ada");
    for unauthenticated in
        [host.anonymous_client(), host.client_with_key("key-of-ad"), host.client_with_key(""), basic]
    {
        for response in [
            unauthenticated.send_rpc("ListTasks", json!({})).await,
            unauthenticated.get("/a2a/rest/tasks").await,
        ] {
            assert_eq!(response.status, 401);
            assert!(response.header("www-authenticate").starts_with("Bearer"));
        }
        let grpc = unauthenticated.http2().header("content-type", "application/grpc");
        let response = grpc.request("POST", "/lf.a2a.v1.A2AService/ListTasks", vec![0; 5]).await;
        assert_eq!(response.header("grpc-status"), "16");
    }
    assert_eq!(
        get_call_status(&host.anonymous_client().header("authorization", "bearer  key-of-ada")).await,
        200
    );
    for public in ["/health", "/ready", "/.well-known/agent-card.json", "/.well-known/agent.json"] {
        assert_eq!(host.anonymous_client().get(public).await.status, 200, "{public}");
    }
}

#[tokio::test]
async fn named_key_is_hashed_and_revocable() {
    let host = host!(json!({})).start().await;
    let key = host.create_key(&["ada"]).await;
    let (ada, bob) = (host.client_with_key(&key), host.create_caller("bob").await);
    let task = ada.send(build_text_message("mine")).await;
    assert_eq!(bob.expect_error("GetTask", json!({"id": task["id"]})).await["code"], -32001);
    assert!(!fs::read_to_string(host.data_dir().join("keys.json")).unwrap().contains(&key[4..]));

    host.run(&["key", "revoke", "ada"]).await.expect_success();
    wait_until("the key to stop working", async || (get_call_status(&ada).await == 401).then_some(())).await;
    assert_eq!(get_call_status(&bob).await, 200);
    assert_eq!(get_answer(&host.create_caller("ada").await.get_task(&task).await), "mine");
}

#[tokio::test]
async fn corrupt_key_file_fails_closed() {
    let host = host!(json!({})).start().await;
    let ada = host.create_caller("ada").await;
    assert_eq!(get_call_status(&ada).await, 200);
    let valid_content = fs::read(host.data_dir().join("keys.json")).unwrap();

    host.write("data/keys.json", "{");
    host.wait_for_log("keys.json is damaged").await;
    assert_eq!(get_call_status(&ada).await, 401);
    host.write("data/keys.json", valid_content);
    assert_eq!(get_call_status(&ada).await, 200);
}

#[tokio::test]
async fn configured_keys_replace_default_key() {
    let host = host!(json!({})).start().await;
    let (first, ada) = (host.client(), host.client_with_key("key-of-ada"));
    assert_eq!((get_call_status(&first).await, get_call_status(&ada).await), (200, 401));

    host.write_config(json!({"auth": {"keys": {"ada": "key-of-ada"}}}));
    wait_until("the new key", async || (get_call_status(&ada).await == 200).then_some(())).await;
    assert_eq!(get_call_status(&first).await, 401);
}

#[tokio::test]
async fn no_auth_grants_no_operator_role() {
    let host = host!(json!({})).arg("--no-auth").start().await;
    let task = host.anonymous_client().send(build_text_message("hello")).await;
    assert_eq!(get_answer(&host.client_with_key("a-dummy-key").get_task(&task).await), "hello");
    assert_eq!(host.anonymous_client().get("/status").await.status, 403);
    assert!(host.anonymous_client().get_card().await.get("securitySchemes").is_none());
    let operator = host.client_with_key(&host.create_key(&["root", "--operator"]).await);
    assert_eq!(operator.get("/status").await.status, 200);
}

#[tokio::test]
async fn operator_reads_status_but_not_foreign_tasks() {
    let auth = json!({"keys": {"ada": "key-of-ada", "ops": "key-of-ops"}, "operators": ["ops"]});
    let host = host!(json!({"auth": auth})).start().await;
    let (ada, ops) = (host.client_with_key("key-of-ada"), host.client_with_key("key-of-ops"));
    assert_eq!(host.anonymous_client().get("/status").await.status, 401);
    assert_eq!(ada.get("/status").await.status, 403);
    assert_eq!(host.create_caller("bob").await.get("/status").await.status, 403);

    let agent = &ops.get("/status").await.json()["agents"]["agent"];
    assert_eq!((&agent["ready"], &agent["backends"]["echo"]["plugin"]), (&json!(true), &json!("echo")));
    let task = ada.send(build_text_message("mine")).await;
    assert_eq!(ops.expect_error("GetTask", json!({"id": task["id"]})).await["code"], -32001);
}

#[tokio::test]
async fn jwt_prefix_is_reserved_in_key_names() {
    let builder = host!(json!({"auth": {"keys": {"jwt:ada": "key-of-ada"}}}));
    assert!(builder.expect_start_failure().await.contains("reserved"));
    assert!(builder.run(&["key", "new", "jwt:ada"]).await.expect_failure().contains("cannot be a name"));
}
