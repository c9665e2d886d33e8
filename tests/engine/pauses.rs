use a2a_host_test_support::{
    Event, build_message, build_permission_step, build_reply, build_script_message, build_text_message,
    get_answer, get_state, get_status_text, json, with_context,
};
use futures::StreamExt;

use super::{INVALID_PARAMS, UNSUPPORTED_OPERATION};
use crate::start_scripted_host;

#[tokio::test]
async fn permission_requires_unambiguous_approval() {
    let host = start_scripted_host(json!({})).await;
    let client = host.client();
    for (reply_text, decision) in
        [("Yes.", "accepted"), ("no", "refused"), ("yes, but not that file", "refused")]
    {
        let paused = client.send(build_script_message(json!([build_permission_step("rm -r build")]))).await;
        assert_eq!(get_state(&paused), "INPUT_REQUIRED");
        assert!(get_status_text(&paused).contains("rm -r build"));
        let done = client.send(build_reply(&paused, reply_text)).await;
        assert_eq!((&done["id"], get_answer(&done)), (&paused["id"], format!("{decision}:{reply_text}")));
        assert_eq!(done["history"].as_array().unwrap().len(), 3);
    }
}

#[tokio::test]
async fn reply_to_wrong_interaction_or_context_is_rejected() {
    let host = start_scripted_host(json!({})).await;
    let client = host.client();
    let first = client
        .send(build_script_message(json!([build_permission_step("ls"), build_permission_step("rm")])))
        .await;
    let id = &first["status"]["message"]["parts"][1]["data"]["interactionId"];
    let build_approval = || {
        build_message(
            json!({"taskId": first["id"], "parts": [{"data": {"interactionId": id, "optionId": "allow"}}]}),
        )
    };
    assert_eq!(
        client.expect_error("SendMessage", json!({"message": with_context("other", build_approval())})).await
            ["code"],
        INVALID_PARAMS
    );
    assert!(get_status_text(&client.send(build_approval()).await).contains("\"rm\""));
    assert_eq!(
        client.expect_error("SendMessage", json!({"message": build_approval()})).await["code"],
        INVALID_PARAMS
    );
    assert_eq!(get_state(&client.get_task(&first).await), "INPUT_REQUIRED");
}

#[tokio::test]
async fn auth_request_pauses_as_auth_required() {
    let host = start_scripted_host(json!({})).await;
    let auth_script =
        json!([{"ask": {"kind": "auth", "text": "Sign in", "url": "https://example.com/login"}}]);
    let paused = host.client().send(build_script_message(auth_script)).await;
    assert_eq!(
        (get_state(&paused), get_status_text(&paused)),
        ("AUTH_REQUIRED", "Sign in\nhttps://example.com/login")
    );
    assert_eq!(get_answer(&host.client().send(build_reply(&paused, "done")).await), "accepted:done");
}

#[tokio::test]
async fn paused_task_accepts_subscription() {
    let host = start_scripted_host(json!({})).await;
    let client = host.client();
    let paused = client.send(build_script_message(json!([build_permission_step("ls")]))).await;
    let mut stream = client.subscribe(&paused).await;
    assert_eq!(stream.next().await.unwrap().state(), Some("INPUT_REQUIRED"));
    client.send(build_reply(&paused, "yes")).await;
    let events = stream.read_remaining().await;
    assert_eq!(events.iter().filter_map(Event::state).collect::<Vec<_>>(), ["WORKING", "COMPLETED"]);
    assert_eq!(events.iter().map(Event::answer).collect::<String>(), "accepted:yes");
}

#[tokio::test]
async fn paused_tasks_can_exceed_instance_limit() {
    let host =
        start_scripted_host(json!({"backends": {"scripted": {"limits": {"concurrentTasks": 8}}}})).await;
    let client = &host.client();
    let pause = async |_| {
        let events = client
            .stream(build_script_message(json!([build_permission_step("ls")])))
            .await
            .read_remaining()
            .await;
        assert_eq!(events.last().unwrap().state(), Some("INPUT_REQUIRED"));
        events[0].result()["task"].clone()
    };
    let paused: Vec<_> = futures::stream::iter(0..500).map(pause).buffered(16).collect().await;
    for task in paused.iter().step_by(50) {
        assert_eq!(get_answer(&client.send(build_reply(task, "yes")).await), "accepted:yes");
    }
}

#[tokio::test]
async fn concurrent_second_reply_is_rejected() {
    let host = start_scripted_host(json!({})).await;
    let client = host.client();
    let paused = client
        .send(build_script_message(json!([build_permission_step("ls"), {"sleepMs": 200}, {"count": true}])))
        .await;
    let send =
        async || client.send_rpc("SendMessage", json!({"message": build_reply(&paused, "yes")})).await.json();
    let (a, b) = tokio::join!(send(), send());
    let (accepted, rejected) = if a.get("result").is_some() { (a, b) } else { (b, a) };
    assert_eq!(get_answer(&accepted["result"]["task"]), "accepted:yes1");
    assert_eq!(rejected["error"]["code"], UNSUPPORTED_OPERATION);
}

#[tokio::test]
async fn paused_task_does_not_block_conversation() {
    let host = start_scripted_host(json!({})).await;
    let client = host.client();
    let paused = client
        .send(with_context("c", build_script_message(json!([build_permission_step("ls"), {"info": true}]))))
        .await;
    assert_eq!(
        get_answer(&client.send(with_context("c", build_text_message("never mind"))).await),
        "never mind"
    );
    let late = get_answer(&client.send(build_reply(&paused, "yes")).await);
    assert!(late.starts_with("accepted:yes") && late.contains(r#""resumed":{"#), "{late}");
}

#[tokio::test]
async fn unanswered_pause_times_out() {
    let host = start_scripted_host(json!({"interactions": {"timeoutMs": 300}})).await;
    let paused = host.client().submit(build_script_message(json!([build_permission_step("ls")]))).await;
    assert_eq!(
        get_status_text(&host.client().wait_for_state(&paused, "FAILED").await),
        "No answer came within 0.3 s."
    );
}
