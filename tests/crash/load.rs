//! A seeded, mixed workload: sends, resumed streams, queued tasks, pauses, cancellations and webhooks.

use std::time::Duration;

use a2a_host_test_support::{MockServer, Value, build_message, build_script_message, get_state, json};
use futures::future::join_all;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::history::is_terminal;
use super::retrying_client::{KEY, RetryingClient};

const WORKER_COUNT: u64 = 8;
const SHARED_CONVERSATION_COUNT: u8 = 3;

pub fn build_config(store: Value) -> Value {
    json!({
        "backend": "scripted",
        "store": store,
        "auth": {"keys": {"caller": KEY}},
        "push": {"allow": ["127.0.0.1"], "retryMs": 50},
        "server": {"heartbeatMs": 1000},
    })
}

/// Runs the workload until `inject_faults` completes, lets each worker finish its operation, and verifies the
/// store against the observed history.
pub async fn run_with_faults(
    client: &RetryingClient,
    seed: u64,
    resumes_exactly: bool,
    inject_faults: impl Future<Output = ()>,
) {
    let (webhook, shutdown) = (MockServer::start_ok().await, CancellationToken::new());
    let run_worker = async |worker_index| {
        let mut rng = StdRng::seed_from_u64(seed * WORKER_COUNT + worker_index);
        while !shutdown.is_cancelled() {
            run_random_operation(client, &mut rng, &webhook).await;
        }
    };
    let inject_faults = async {
        inject_faults.await;
        shutdown.cancel();
    };
    tokio::join!(inject_faults, join_all((0..WORKER_COUNT).map(run_worker)));
    let history = std::mem::take(&mut *client.history.lock().unwrap());
    history.verify(client, &webhook, resumes_exactly).await;
}

/// A script that outputs `<`, then numbered chunks with delays between them, then `>`.
fn generate_script(rng: &mut StdRng) -> Vec<Value> {
    let chunks = (0..rng.random_range(0..6)).flat_map(|index| {
        [json!({"sleepMs": rng.random_range(0..60)}), json!({"text": format!("{index},")})]
    });
    [json!({"text": "<"})].into_iter().chain(chunks).chain([json!({"text": ">"})]).collect()
}

async fn run_random_operation(client: &RetryingClient, rng: &mut StdRng, webhook: &MockServer) {
    let script = generate_script(rng);
    let send = async |message: Value, configuration: Value| {
        client.call_for_task("SendMessage", json!({"message": message, "configuration": configuration})).await
    };
    let non_blocking = json!({"returnImmediately": true});
    match rng.random_range(0..7) {
        0 => drop(send(build_script_message(script.into()), json!({})).await.unwrap()),
        1 | 2 => follow_stream(client, build_script_message(script.into())).await,
        3 => {
            // Each turn outputs the state that the previous turn saved, so concurrent writers would output
            // the same.
            let (context, token) =
                (format!("shared-{}", rng.random_range(0..SHARED_CONVERSATION_COUNT)), rng.random::<u64>());
            for (turn, configuration) in [non_blocking, json!({})].into_iter().enumerate() {
                let mut message = build_script_message(
                    json!([{"text": "<"}, {"saved": true}, {"sleepMs": 20}, {"save": format!("{token}.{turn}")}, {"text": ">"}]),
                );
                message["contextId"] = context.as_str().into();
                send(message, configuration).await.unwrap();
            }
        }
        4 => {
            let ask = json!({"ask": {"kind": "permission", "tool": "go-on", "input": {}}});
            let sent = send(build_script_message([ask].into_iter().chain(script).collect()), json!({}))
                .await
                .unwrap();
            let paused = poll_until_settled(client, sent).await;
            if get_state(&paused) == "INPUT_REQUIRED" {
                sleep(Duration::from_millis(rng.random_range(0..400))).await;
                let answered = send(
                    build_message(json!({"taskId": paused["id"], "parts": [{"text": "yes"}]})),
                    json!({}),
                )
                .await;
                answered.unwrap_or_else(|error| panic!("a paused task could not be answered: {error}"));
            }
        }
        5 => {
            let task = send(build_script_message(json!([{"text": "<"}, {"sleepMs": 600_000}])), non_blocking)
                .await
                .unwrap();
            sleep(Duration::from_millis(rng.random_range(0..100))).await;
            if let Err(error) = client.call_for_task("CancelTask", json!({"id": task["id"]})).await {
                assert_eq!(error["code"], -32002, "{error}");
            }
        }
        _ => {
            let configuration =
                json!({"returnImmediately": true, "taskPushNotificationConfig": {"url": webhook.url()}});
            let task = send(build_script_message(script.into()), configuration).await.unwrap();
            client.history.lock().unwrap().expect_webhook(&task);
        }
    }
}

/// After a long store outage, a blocking send returns a task that has neither ended nor paused.
async fn poll_until_settled(client: &RetryingClient, mut task: Value) -> Value {
    let poll = async || {
        if is_terminal(&task) || get_state(&task) == "INPUT_REQUIRED" {
            return Some(task.take());
        }
        task = client.call_for_task("GetTask", json!({"id": task["id"]})).await.unwrap();
        None
    };
    a2a_host_test_support::wait_until("a task to end or pause", poll).await
}

/// Reads a stream to its terminal event, reconnecting as often as needed.
async fn follow_stream(client: &RetryingClient, message: Value) {
    let (mut task, mut last_event_id) = (None::<Value>, None);
    let attempt = async || {
        let events = match &task {
            None => client.stream("SendStreamingMessage", &json!({"message": message}), None).await,
            Some(task) => client.stream("SubscribeToTask", &json!({"id": task["id"]}), last_event_id).await,
        };
        let mut has_ended = false;
        for (event_id, event) in events {
            let task = task.get_or_insert_with(|| event["task"].clone());
            client.history.lock().unwrap().record_event(
                task,
                message["messageId"].as_str(),
                event_id,
                &event,
            );
            last_event_id = event_id.or(last_event_id);
            has_ended = event.get("task").or(event.get("statusUpdate")).is_some_and(is_terminal);
        }
        has_ended.then_some(())
    };
    a2a_host_test_support::wait_until("a stream to end", attempt).await;
}
