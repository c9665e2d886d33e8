use std::time::Duration;

use a2a_host_test_support::{
    build_endless_script, build_script_message, build_text_message, get_answer, get_state, json, wait_until,
    with_context,
};

use crate::start_scripted_host;

#[tokio::test]
async fn tasks_in_one_context_run_in_order() {
    let host = start_scripted_host(json!({})).await;
    let client = host.client();
    let first = client.submit(with_context("c", build_script_message(build_endless_script()))).await;
    let mut queued = Vec::new();
    for _ in 0..3 {
        queued.push(client.submit(with_context("c", build_script_message(json!([{"count": true}])))).await);
    }
    assert_eq!(get_answer(&client.send(build_text_message("another context")).await), "another context");
    assert_eq!(get_state(&client.get_task(&queued[0]).await), "SUBMITTED");
    assert_eq!(get_state(&client.cancel(&queued.remove(1)).await), "CANCELED");
    client.cancel(&first).await;
    // Cancellation discards the instance, so the turn count restarts at 1.
    for (task, turn) in queued.iter().zip(["1", "2"]) {
        assert_eq!(get_answer(&client.wait_for_state(task, "COMPLETED").await), turn);
    }
}

#[tokio::test]
async fn conversation_survives_idle_eviction() {
    let host = start_scripted_host(json!({"session": {"idleTtl": 100}})).await;
    let send_turn =
        async |script| get_answer(&host.client().send(with_context("c", build_script_message(script))).await);
    send_turn(json!([{"save": "session-7"}])).await;
    let has_new_instance = async || {
        tokio::time::sleep(Duration::from_millis(300)).await;
        (send_turn(json!([{"count": true}])).await == "1").then_some(())
    };
    wait_until("a new instance", has_new_instance).await;
    assert_eq!(send_turn(json!([{"saved": true}])).await, "session-7");
}

#[tokio::test]
async fn least_recently_used_instance_is_evicted() {
    let host = start_scripted_host(json!({"session": {"maxWarm": 2}})).await;
    let count_turns = async |context: &str| {
        get_answer(
            &host.client().send(with_context(context, build_script_message(json!([{"count": true}])))).await,
        )
    };
    for context in ["a", "b", "c"] {
        assert_eq!(count_turns(context).await, "1");
    }
    assert_eq!([count_turns("b").await, count_turns("c").await, count_turns("a").await], ["2", "2", "1"]);
}

#[tokio::test]
async fn unseen_history_starts_after_last_save() {
    let host = start_scripted_host(json!({})).await;
    let send_turn = async |message| get_answer(&host.client().send(with_context("c", message)).await);
    send_turn(build_text_message("one")).await;
    send_turn(build_script_message(json!([{"fail": {"kind": "unavailable", "message": "down"}}]))).await;
    assert_eq!(
        send_turn(build_script_message(json!([{"history": "all"}, {"save": "s"}]))).await,
        "user: one\nagent: one\n"
    );
    send_turn(build_text_message("two")).await;
    assert_eq!(
        send_turn(build_script_message(json!([{"history": "unseen"}]))).await,
        "user: two\nagent: two\n"
    );
}
