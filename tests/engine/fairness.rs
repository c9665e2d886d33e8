//! One caller's load does not starve another caller.

use a2a_host_test_support::{
    build_endless_script, build_message, build_script_message, build_text_message, get_answer, get_state,
    json,
};

use crate::start_scripted_host;

#[tokio::test]
async fn long_tasks_leave_permit_for_other_caller() {
    let host =
        start_scripted_host(json!({"backends": {"scripted": {"limits": {"concurrentTasks": 8}}}})).await;
    for _ in 0..10 {
        host.client().submit(build_script_message(build_endless_script())).await;
    }
    assert_eq!(
        get_answer(&host.create_caller("other").await.send(build_text_message("short")).await),
        "short"
    );
}

#[tokio::test]
async fn permit_goes_to_caller_with_fewest() {
    let host =
        start_scripted_host(json!({"backends": {"scripted": {"limits": {"concurrentTasks": 2}}}})).await;
    let (busy, other) = (host.client(), host.create_caller("other").await);
    let first = busy.submit(build_script_message(build_endless_script())).await;
    for _ in 0..4 {
        busy.submit(build_script_message(build_endless_script())).await;
    }
    let short = other.submit(build_text_message("short")).await;
    assert_eq!(get_state(&short), "SUBMITTED");
    busy.cancel(&first).await;
    other.wait_for_state(&short, "COMPLETED").await;
}

#[tokio::test]
async fn large_messages_leave_capacity_for_other_caller() {
    let host = start_scripted_host(json!({"server": {"maxInFlightMb": 1}})).await;
    let (busy, other) = (host.client(), host.create_caller("other").await);
    let padding = "x".repeat(500_000);
    let create_message =
        |steps| build_message(json!({"parts": [{"data": {"steps": steps}}, {"text": padding}]}));
    let running = busy.submit(create_message(build_endless_script())).await;
    let queued = busy.send(create_message(json!([])));
    tokio::pin!(queued);
    tokio::select! {
        biased;
        task = &mut queued => panic!("the request did not wait: {}", get_state(&task)),
        task = other.send(create_message(json!([{"sleepMs": 500}]))) => assert_eq!(get_state(&task), "COMPLETED"),
    }
    busy.cancel(&running).await;
    assert_eq!(get_state(&queued.await), "COMPLETED");
}
