//! A mock chat completions provider that counts requests and tokens.

use std::sync::{Arc, Mutex};

use a2a_host_test_support::{MockResponse, MockServer, RecordedRequest, Value, build_chat_delta, json};

pub const REQUEST_LIMIT: u64 = 100_000;
const CACHED_TOKENS: u64 = 4;

#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    pub answered: u64,
    pub failed: u64,
    pub input: u64,
    pub output: u64,
}

impl Counts {
    /// The total cost at the prices in [`MockProvider::build_backend`].
    pub fn cost_usd(&self) -> f64 {
        let cached = self.answered * CACHED_TOKENS;
        ((self.input - cached) * 2 + cached + self.output * 10) as f64 / 1e6
    }
}

#[derive(Default)]
struct ProviderState {
    counts: Counts,
    response_override: Option<MockResponse>,
}

pub struct MockProvider {
    pub server: MockServer,
    state: Arc<Mutex<ProviderState>>,
}

impl MockProvider {
    pub async fn start() -> Self {
        let state = Arc::<Mutex<ProviderState>>::default();
        let shared = state.clone();
        Self { server: MockServer::start(move |request| shared.lock().unwrap().serve(request)).await, state }
    }

    /// The provider's entry in `backends`.
    pub fn build_backend(&self) -> Value {
        json!({
            "plugin": "model",
            "config": {"baseUrl": self.server.url(), "model": "home-made"},
            "provider": {"prices": {"input": 2, "cacheRead": 1, "output": 10}},
        })
    }

    /// Sends `response_override` for every later request. `None` restores normal responses.
    pub fn set_response_override(&self, response_override: Option<MockResponse>) {
        self.state.lock().unwrap().response_override = response_override;
    }

    pub fn counts(&self) -> Counts {
        self.state.lock().unwrap().counts
    }
}

impl ProviderState {
    /// If the request sets `max_tokens`, the response reports exactly that many output tokens.
    fn serve(&mut self, request: &RecordedRequest) -> MockResponse {
        let counts = &mut self.counts;
        let response = self.response_override.clone().inspect(|_| counts.failed += 1).unwrap_or_else(|| {
            let input = 10 + counts.answered % 7;
            let output = request.json()["max_tokens"].as_u64().unwrap_or(3 + counts.answered % 5);
            (counts.answered, counts.input, counts.output) = (counts.answered + 1, counts.input + input, counts.output + output);
            let details = json!({"cached_tokens": CACHED_TOKENS});
            let usage = json!({"usage": {"prompt_tokens": input, "completion_tokens": output, "prompt_tokens_details": details}});
            MockResponse::from_events([build_chat_delta("Hel"), build_chat_delta("lo"), usage.to_string(), "[DONE]".into()])
        });
        response
            .header("x-ratelimit-limit-requests", &REQUEST_LIMIT.to_string())
            .header(
                "x-ratelimit-remaining-requests",
                &(REQUEST_LIMIT - counts.answered - counts.failed).to_string(),
            )
            .header("x-ratelimit-reset-requests", "1h0m0s")
            .header("connection", "close")
    }
}
