use std::cell::Cell;
use std::net::SocketAddr;

use a2a_host_test_support::{
    MockResponse, TEST_TIMEOUT, Value, build_chat_delta, get_answer, get_state, json, wait_until,
};
use futures::future::join_all;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpSocket, TcpStream};
use tokio::task::JoinHandle;

use super::provider::{MockProvider, REQUEST_LIMIT};
use super::{
    assert_status, build_skill_message, find_row, get_decision, get_health, get_report, send_routed,
    start_host,
};

const WORKER_COUNT: usize = 8;

/// A TCP proxy for a provider. While stopped, it refuses new connections and lets open ones finish.
struct SwitchableProxy {
    /// Bound but never listening, to reserve the port for this test.
    reserved_socket: TcpSocket,
    accept_task: Cell<Option<JoinHandle<()>>>,
}

impl SwitchableProxy {
    fn bind_socket(address: SocketAddr) -> TcpSocket {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseport(true).unwrap();
        socket.bind(address).unwrap();
        socket
    }

    fn new() -> Self {
        Self { reserved_socket: Self::bind_socket(([127, 0, 0, 1], 0).into()), accept_task: Cell::new(None) }
    }

    fn forward_to(&self, provider: SocketAddr) {
        let listener = Self::bind_socket(self.reserved_socket.local_addr().unwrap()).listen(128).unwrap();
        self.accept_task.set(Some(tokio::spawn(async move {
            while let Ok((mut inbound, _)) = listener.accept().await {
                tokio::spawn(async move {
                    copy_bidirectional(&mut inbound, &mut TcpStream::connect(provider).await?).await
                });
            }
        })));
    }

    fn stop_accepting(&self) {
        self.accept_task.take().unwrap().abort();
    }
}

/// If `failure` is `None`, the injected fault is a refused connection.
async fn assert_failover_under_load(failure: Option<MockResponse>) {
    let names = ["a", "b", "c", "flaky"];
    let providers = join_all(names.map(|_| MockProvider::start())).await;
    let (flaky, proxy) = (&providers[3], SwitchableProxy::new());
    proxy.forward_to(flaky.server.address());
    let mut backends: Value =
        names.into_iter().zip(providers.iter().map(MockProvider::build_backend)).collect();
    backends["flaky"]["config"]["baseUrl"] =
        format!("http://{}", proxy.reserved_socket.local_addr().unwrap()).into();
    backends["flaky"]["provider"]["breaker"] = json!({"failures": 3, "resetMs": 100});
    let mut host = start_host(backends, json!({"all": {"strategy": "round-robin"}})).await;
    let client = host.client();

    let (is_finished, requests, fallbacks) = (Cell::new(false), Cell::new(0), Cell::new(0));
    let run_worker = async |_| {
        while !is_finished.get() {
            let task = send_routed(&client, json!({"combo": "all"})).await;
            assert_eq!((get_state(&task), get_answer(&task).as_str()), ("COMPLETED", "Hello"), "{task}");
            requests.update(|count| count + 1);
            fallbacks.update(|count| {
                count + get_decision(&task)["fallbacksTriggered"].as_array().unwrap().len() as u64
            });
        }
    };
    let wait_for_recovery = async || {
        let before = flaky.counts().answered;
        wait_until("responses from the flaky provider", async || {
            (flaky.counts().answered >= before + 4).then_some(())
        })
        .await;
    };
    let inject_fault = async {
        wait_for_recovery().await;
        if failure.is_some() {
            flaky.set_response_override(failure.clone())
        } else {
            proxy.stop_accepting()
        }
        let reopened = wait_until("a probe to fail", async || {
            let report = get_report(&client, "health-report", json!({})).await;
            Some(report).filter(|report| {
                find_row(&report["providers"], "provider", "flaky")["timesOpened"].as_u64() >= Some(2)
            })
        });
        let reopened = reopened.await;
        assert_eq!(reopened["providerSummary"], json!({"total": 4, "healthy": 3, "degradedCount": 1}));
        assert_eq!(reopened["degradedProviders"][0]["provider"], "flaky");
        if failure.is_some() {
            flaky.set_response_override(None)
        } else {
            proxy.forward_to(flaky.server.address())
        }
        wait_for_recovery().await;
        is_finished.set(true);
    };
    tokio::join!(join_all((0..WORKER_COUNT).map(run_worker)), inject_fault);

    assert_eq!(providers.iter().map(|provider| provider.counts().answered).sum::<u64>(), requests.get());
    assert_eq!(flaky.counts().failed, if failure.is_some() { fallbacks.get() } else { 0 });
    // Read the reports after a restart, to check that the counts were persisted.
    assert!(host.stop().await.success());
    host.restart().await;
    let client = host.client();
    let reports = ["health-report", "quota-management", "cost-analysis"]
        .map(|skill| get_report(&client, skill, json!({})));
    let [health, quota, cost] = join_all(reports).await.try_into().unwrap();
    assert_eq!(
        (&health["status"], &health["telemetry"]["count"]),
        (&json!("healthy"), &json!(requests.get()))
    );
    assert_eq!(cost["totalRequests"], requests.get() + fallbacks.get());
    for (name, counts) in names.into_iter().zip(providers.iter().map(MockProvider::counts)) {
        let failures = if name == "flaky" { fallbacks.get() } else { 0 };
        let requests = counts.answered + failures;
        let [health, quota, total, cost] = [
            find_row(&health["providers"], "provider", name),
            find_row(&quota["accounts"], "name", name),
            find_row(&cost["totals"], "backend", name),
            find_row(&cost["providerCosts"], "id", name),
        ];
        assert_eq!(
            json!([health["state"], health["requests"], health["failures"]]),
            json!(["CLOSED", requests, failures])
        );
        assert_eq!(
            json!([quota["quotaUsed"], quota["quotaTotal"]]),
            json!([counts.answered + counts.failed, REQUEST_LIMIT])
        );
        assert_eq!(
            json!([total["inputTokens"], total["outputTokens"]]),
            json!([counts.input, counts.output])
        );
        assert_eq!(
            (cost["requests"].as_u64(), cost["cost"].as_f64()),
            (Some(requests), Some(counts.cost_usd()))
        );
    }
}

#[tokio::test]
async fn fails_over_on_429() {
    assert_failover_under_load(Some(MockResponse::from_status(429).header("retry-after-ms", "100"))).await;
}

#[tokio::test]
async fn fails_over_on_500() {
    assert_failover_under_load(Some(MockResponse::from_status(500))).await;
}

#[tokio::test]
async fn fails_over_on_connection_refused() {
    assert_failover_under_load(None).await;
}

#[tokio::test]
async fn breaker_retry_after_and_allowance_survive_restart() {
    let providers @ [broken, limited, rationed] =
        &[MockProvider::start().await, MockProvider::start().await, MockProvider::start().await];
    broken.set_response_override(Some(MockResponse::from_status(500)));
    limited.set_response_override(Some(MockResponse::from_status(429).header("retry-after", "3600")));
    let mut backends = json!({"broken": broken.build_backend(), "limited": limited.build_backend(), "rationed": rationed.build_backend()});
    backends["broken"]["provider"]["breaker"] = json!({"failures": 3, "resetMs": 7_200_000});
    backends["rationed"]["provider"]["allowance"] = json!({"requests": 5, "period": "month"});
    let mut host =
        start_host(backends, json!({"all": {"backends": ["broken", "limited", "rationed"]}})).await;
    for _ in 0..5 {
        assert_eq!(get_answer(&send_routed(&host.client(), json!({"combo": "all"})).await), "Hello");
    }
    host.stop().await;
    host.restart().await;
    let client = host.client();
    let expected_text = "broken: its circuit breaker is open. limited: its provider requested a retry delay. rationed: its quota is exhausted.";
    assert_status(&send_routed(&client, json!({"combo": "all"})).await, "FAILED", expected_text);
    assert_eq!(providers.each_ref().map(|provider| provider.server.list_requests().len()), [3, 1, 5]);
    let wait = get_health(&client, "limited").await["retryAfterMs"].as_u64().unwrap();
    assert!((3_000_000..=3_600_000).contains(&wait), "{wait}");
    let quota = get_report(&client, "quota-management", json!({})).await;
    let rationed = find_row(&quota["accounts"], "name", "rationed");
    assert_eq!(json!([quota["warnings"], rationed["quotaUsed"], rationed["quotaTotal"]]), json!([2, 5, 5]));
}

#[tokio::test]
async fn fallback_needs_no_output_or_side_effect() {
    let (first, fallback) = (MockProvider::start().await, MockProvider::start().await);
    let mut backends = json!({"first": first.build_backend(), "spare": fallback.build_backend(), "tools": {"plugin": "scripted"}});
    backends["first"]["provider"]["firstOutputMs"] = 1000.into();
    let combos =
        json!({"models": {"backends": ["first", "spare"]}, "tools": {"backends": ["tools", "spare"]}});
    let host = start_host(backends, combos).await;
    let client = host.client();
    let error = json!({"error": {"message": "Overloaded"}}).to_string();
    let stalled = MockResponse::from_events([""; 0]).body_after(TEST_TIMEOUT, "data: [DONE]\n\n");
    for failure in [
        MockResponse::from_events([&error]),
        MockResponse::from_events(["[DONE]"]),
        MockResponse::from_status(402),
        stalled,
    ] {
        first.set_response_override(Some(failure.header("retry-after", "0")));
        let task = send_routed(&client, json!({"combo": "models"})).await;
        assert_eq!(
            (get_answer(&task).as_str(), &get_decision(&task)["fallbacksTriggered"][0]["provider"]),
            ("Hello", &json!("first"))
        );
    }

    let run_steps = async |script: Value| {
        client
            .send(build_skill_message(
                "smart-routing",
                &json!({"steps": script}).to_string(),
                json!({"combo": "tools"}),
            ))
            .await
    };
    let fail = json!({"fail": {"kind": "unavailable", "message": "Down"}});
    assert_eq!(get_answer(&run_steps(json!([{"progress": "Starting"}, fail])).await), "Hello");
    assert_eq!(get_answer(&run_steps(json!([{"trap": true}])).await), "Hello");
    assert_eq!(fallback.counts().answered, 6);
    let tool_call = json!({"kind": "tool_start", "toolCallId": "1", "toolName": "deploy", "arguments": {}});
    assert_status(&run_steps(json!([{"trace": tool_call}, fail])).await, "FAILED", "Down");
    let interrupted = run_steps(json!([{"text": "Half"}, fail])).await;
    assert_eq!(
        (get_state(&interrupted), get_answer(&interrupted).as_str(), &get_decision(&interrupted)["success"]),
        ("FAILED", "Half", &json!(false))
    );
    assert_eq!(fallback.counts().answered, 6);
}

#[tokio::test]
async fn cancel_is_logged_without_fallback() {
    let (first, fallback) = (MockProvider::start().await, MockProvider::start().await);
    first.set_response_override(Some(
        MockResponse::from_events([build_chat_delta("So far")]).body_after(TEST_TIMEOUT, "data: [DONE]\n\n"),
    ));
    let host = start_host(
        json!({"first": first.build_backend(), "spare": fallback.build_backend()}),
        json!({"both": {}}),
    )
    .await;
    let client = host.client();
    let mut events =
        client.stream(build_skill_message("smart-routing", "hello", json!({"combo": "both"}))).await;
    let task = events.next().await.unwrap().result()["task"].clone();
    while events.next().await.unwrap().answer() != "So far" {}
    assert_eq!(get_state(&client.cancel(&task).await), "CANCELED");

    let log = get_report(&client, "smart-routing", json!({"decisions": {"taskId": task["id"]}})).await;
    let record = &log["decisions"][0]["record"];
    assert_eq!(
        json!([record["providerSelected"], record["success"], record["cost"]]),
        json!(["first", false, null]),
        "{log}"
    );
    assert_eq!(
        (get_health(&client, "first").await["failures"].as_u64(), fallback.counts().answered),
        (Some(0), 0)
    );
}
