use a2a_host_test_support::{Client, Value, build_script_message, build_text_message, json, wait_until};

use super::{OmniRouteClient, build_script_params, read_frame, start_host};

async fn list_task_ids(client: &Client, suffix: &str) -> (Vec<Value>, Value) {
    let mut page = client.get(&format!("/api/a2a/tasks{suffix}")).await.json();
    (page["tasks"].as_array().unwrap().iter().map(|task| task["id"].clone()).collect(), page["total"].take())
}

fn build_task_path(task: &Value) -> String {
    format!("/api/a2a/tasks/{}", task["id"].as_str().unwrap())
}

#[tokio::test]
async fn task_visibility_depends_on_role() {
    let host = start_host(json!({})).await;
    let (operator, ada, bob) =
        (host.client(), host.create_caller("ada").await, host.create_caller("bob").await);
    let done = ada.send(build_text_message("hi")).await;
    let paused = ada.send(build_script_message(json!([{"ask": {"kind": "auth", "text": "Sign in"}}]))).await;
    let mut stream = OmniRouteClient::new(bob.clone())
        .stream(build_script_params(json!([{"text": "on"}, {"sleepMs": 600_000}])))
        .await;
    let running = read_frame(&mut stream).await.unwrap()["task"].take();
    wait_until("the store to have it working", async || {
        (list_task_ids(&bob, "?state=working").await.1 == 1).then_some(())
    })
    .await;

    for (client, [completed, waiting, working]) in
        [(&operator, [1, 1, 1]), (&ada, [1, 1, 0]), (&bob, [0, 0, 1])]
    {
        let tasks = client.get("/api/a2a/status").await.json()["tasks"].take();
        let counts = json!({"submitted": 0, "working": working, "input-required": 0, "auth-required": waiting,
            "completed": completed, "failed": 0, "cancelled": 0, "rejected": 0});
        assert_eq!((&tasks["counts"], &tasks["activeStreams"]), (&counts, &json!(working)));
        assert_eq!(tasks["total"], completed + waiting + working);
        let page = client.get("/api/a2a/tasks").await.json();
        assert_eq!((&page["total"], &page["tasks"][0]["updatedAt"]), (&tasks["total"], &tasks["lastTaskAt"]));
    }
    let details = operator.get(&build_task_path(&paused)).await.json()["task"].take();
    let fields = ["state", "caller", "backend", "contextId"].map(|key| details[key].clone());
    assert_eq!(json!(fields), json!(["auth-required", "ada", "scripted", paused["contextId"]]));

    let cancel = async |client: &Client, task| {
        client.request("POST", &format!("{}/cancel", build_task_path(task)), "").await
    };
    assert_eq!(
        (ada.get(&build_task_path(&running)).await.status, cancel(&ada, &running).await.status),
        (404, 404)
    );
    let cancelled = json!({"task": {"id": running["id"], "state": "cancelled"}});
    assert_eq!(cancel(&operator, &running).await.json(), cancelled);
    assert_eq!(list_task_ids(&operator, "?state=cancelled").await.0, [running["id"].clone()]);
    let late = cancel(&ada, &done).await;
    assert!(late.status == 400 && late.json()["error"].is_string(), "{late:?}");
    assert_eq!(operator.get(&format!("{}/cancel", build_task_path(&paused))).await.status, 405);
    for path in ["/api/a2a/status", "/api/a2a/tasks", &build_task_path(&done)] {
        assert_eq!(host.anonymous_client().get(path).await.status, 401);
    }
    // Over A2A, an operator sees only its own tasks.
    assert_eq!(
        OmniRouteClient::new(operator).send_rpc("tasks/get", json!({"taskId": done["id"]})).await.status,
        404
    );
}

#[tokio::test]
async fn lists_are_filtered_and_paginated() {
    let host = start_host(json!({})).await;
    let (client, omniroute) = (host.client(), OmniRouteClient::new(host.client()));
    client.send(build_text_message("no skill")).await;
    let mut sent = Vec::new();
    for _ in 0..3 {
        // The sleep gives each task a distinct timestamp.
        sent.push(
            omniroute.call("message/send", build_script_params(json!([{"sleepMs": 2}]))).await["task"]["id"]
                .take(),
        );
    }
    sent.reverse();
    assert_eq!(list_task_ids(&client, "?skill=script&state=all").await, (sent.clone(), json!(3)));
    assert_eq!(list_task_ids(&client, "?limit=0&offset=1").await, (sent[1..2].to_vec(), json!(4)));
    assert_eq!(client.get("/api/a2a/tasks?limit=999").await.json()["limit"], 200);
    assert_eq!(
        client.get("/api/a2a/tasks?limit=many").await.json()["error"],
        "limit: must be a whole number"
    );

    let rows = client.get("/api/a2a/tasks/history").await.json()["tasks"].take();
    let [to, from] = [1, 2].map(|row| rows[row]["completedAt"].as_str().unwrap());
    assert_eq!(
        list_task_ids(&client, &format!("/history?from={from}&to={to}")).await,
        (sent[1..].to_vec(), json!(2))
    );
}
