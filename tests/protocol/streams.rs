use std::time::{Duration, Instant};

use a2a_host_test_support::{
    Event, EventStream, Value, build_reply, build_script_message, build_text_message, get_answer, get_state,
    json, wait_until, with_timeout,
};
use http_body_util::BodyExt;

use super::binding::{BINDINGS, Binding, get_entries};
use super::operations::build_question_message;
use super::start_echo_host;
use crate::start_scripted_host;

const SSE_BINDINGS: [Binding; 4] = [Binding::Rpc, Binding::Rest, Binding::LegacyRpc, Binding::LegacyRest];

fn collect_streamed_text(events: &[Value]) -> String {
    let parts = events.iter().flat_map(|event| get_entries(&event["artifactUpdate"]["artifact"]["parts"]));
    get_answer(&events[0]["task"]) + &parts.filter_map(|part| part["text"].as_str()).collect::<String>()
}

#[tokio::test]
async fn stream_sends_task_then_updates() {
    let host = start_scripted_host(json!({})).await;
    for binding in BINDINGS {
        let script = json!([{"text": "a\n\n"}, {"text": "data: \"b\""}, {"artifact": {"name": "notes", "text": "!", "last": true}}]);
        let (_, events) = binding.stream(&host.client(), build_script_message(script)).await;
        let (task, last) = (&events[0]["task"], &events.last().unwrap()["statusUpdate"]);
        assert_eq!(
            (get_state(last), &last["taskId"], &last["contextId"]),
            ("COMPLETED", &task["id"], &task["contextId"])
        );
        assert_eq!(collect_streamed_text(&events), "a\n\ndata: \"b\"!", "{binding:?}");

        let chunks = events.iter().filter_map(|event| event.get("artifactUpdate"));
        let flags: Vec<_> =
            chunks.map(|chunk| (chunk["append"] == true, chunk["lastChunk"] == true)).collect();
        assert_eq!(flags[..3], [(false, false), (true, false), (false, true)], "{binding:?}");
    }
}

#[tokio::test]
async fn only_last_legacy_event_is_final() {
    let host = start_scripted_host(json!({})).await;
    for binding in [Binding::LegacyRpc, Binding::LegacyRest] {
        for message in [build_script_message(json!([{"progress": "half"}])), build_question_message()] {
            let (_, events) = binding.stream(&host.client(), message).await;
            for (index, event) in
                events.iter().enumerate().filter(|(_, event)| event.get("statusUpdate").is_some())
            {
                assert_eq!(event["statusUpdate"]["final"], index == events.len() - 1);
            }
            assert_eq!(events.last().unwrap()["statusUpdate"]["final"], true);
        }
    }
}

#[tokio::test]
async fn direct_reply_streams_one_message() {
    let host = start_scripted_host(json!({})).await;
    for binding in BINDINGS {
        let events = wait_until("a reply within its window", async || {
            let start_time = Instant::now();
            let (_, events) =
                binding.stream(&host.client(), build_script_message(json!([{"reply": "hi"}]))).await;
            // A reply that misses the 500 ms window is correctly sent as a task.
            let is_late =
                events[0].get("task").is_some() && start_time.elapsed() >= Duration::from_millis(500);
            (!is_late).then_some(events)
        })
        .await;
        assert_eq!(
            (events.len(), &events[0]["message"]["parts"]),
            (1, &json!([{"text": "hi"}])),
            "{binding:?}"
        );
    }
}

#[tokio::test]
async fn subscription_follows_paused_task() {
    let host = start_scripted_host(json!({})).await;
    let client = host.client();
    for binding in BINDINGS {
        let task = client.send(build_question_message()).await;
        let subscription = binding.open(&client, "SubscribeToTask", json!({"id": task["id"]})).await;
        client.send(build_reply(&task, "red")).await;
        let (_, events) = binding.read_events(subscription).await;
        assert_eq!(
            (get_state(&events[0]["task"]), collect_streamed_text(&events).as_str()),
            ("INPUT_REQUIRED", "accepted:red")
        );
        assert_eq!(get_state(&events.last().unwrap()["statusUpdate"]), "COMPLETED");
    }
}

#[tokio::test]
async fn answer_is_delivered_once() {
    let host = start_scripted_host(
        json!({"backends": {"scripted": {"plugin": "scripted", "config": {"prefix": "ANSWER"}}}}),
    )
    .await;
    for binding in BINDINGS {
        let (_, events) = binding.stream(&host.client(), build_text_message("x")).await;
        assert_eq!(collect_streamed_text(&events), "ANSWERx");
        assert_eq!(Value::from(events).to_string().matches("ANSWER").count(), 1, "{binding:?}");
        assert_eq!(
            binding.send(&host.client(), build_text_message("x")).await.to_string().matches("ANSWER").count(),
            1
        );
    }
}

#[tokio::test]
async fn active_extensions_are_reported() {
    let host =
        start_echo_host(json!({"agentCard": {"extensions": [{"uri": "urn:a"}, {"uri": "urn:b"}]}})).await;
    for binding in BINDINGS {
        let header = if binding.is_legacy() { "x-a2a-extensions" } else { "a2a-extensions" };
        let client = host.client().header(header, "urn:unknown, urn:a,urn:x-a2a:trace:v1,urn:a");
        let sent = binding.open(&client, "SendMessage", json!({"message": build_text_message("x")})).await;
        let (streamed, _) = binding.stream(&client, build_text_message("x")).await;
        for headers in [sent.headers(), &streamed] {
            assert_eq!(headers[header], "urn:a, urn:x-a2a:trace:v1", "{binding:?}");
        }
    }
}

#[tokio::test]
async fn idle_stream_sends_heartbeats() {
    const THREE_HEARTBEATS: &str = "\n\n: heartbeat\n: heartbeat\n: heartbeat\n";

    let host = start_scripted_host(json!({"server": {"heartbeatMs": 20}})).await;
    let task = host.client().send(build_question_message()).await;
    for binding in SSE_BINDINGS {
        let mut body =
            binding.open(&host.client(), "SubscribeToTask", json!({"id": task["id"]})).await.into_body();
        let mut seen = String::new();
        while seen.matches(": heartbeat\n").count() < 3 {
            let frame = with_timeout("a heartbeat", body.frame()).await.unwrap().unwrap();
            seen += str::from_utf8(frame.data_ref().unwrap()).unwrap();
        }
        assert!(seen.contains(THREE_HEARTBEATS), "{seen}");
    }
}

#[tokio::test]
async fn stream_resumes_exactly() {
    let host = start_scripted_host(json!({})).await;
    let client = host.client();
    let filter_with_id =
        |events: Vec<Event>| events.into_iter().filter(|event| event.id.is_some()).collect::<Vec<_>>();
    for binding in SSE_BINDINGS {
        let script: Value = (0..8).map(|number| json!({"text": number.to_string()})).collect();
        let params = json!({"message": build_script_message(script)});
        let all_events =
            EventStream::from_response(binding.open(&client, "SendStreamingMessage", params.clone()).await)
                .await
                .read_remaining()
                .await;
        assert!(all_events.len() > 8 && all_events.iter().all(|event| event.id.is_some()), "{all_events:?}");
        let first_event = all_events[0].result();
        let selector = json!({"id": first_event.get("task").unwrap_or(first_event)["id"]});
        for seen in 1..all_events.len() {
            let resuming = client.header("last-event-id", all_events[seen - 1].id.as_ref().unwrap());
            for (method, params) in [("SubscribeToTask", &selector), ("SendStreamingMessage", &params)] {
                let rest = EventStream::from_response(binding.open(&resuming, method, params.clone()).await)
                    .await
                    .read_remaining()
                    .await;
                assert_eq!(filter_with_id(rest), all_events[seen..], "{binding:?} {method} after {seen}");
            }
        }
    }
}
