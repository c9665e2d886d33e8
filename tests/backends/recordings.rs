//! Replays the bundled backends' recordings of the real programs. `tests/interop/run --record` creates the
//! cases.

use std::fs;
use std::path::Path;

use a2a_host_test_support::host;

const MAX_CASE_BYTES: usize = 64 << 10;
const MODEL_SCENARIOS: &[&str] = &[
    "anthropic-cancel",
    "anthropic-failures",
    "anthropic-two-turns",
    "openai-cancel",
    "openai-failures",
    "openai-two-turns",
];
const AGENT_SCENARIOS: &[&str] =
    &["approved", "cancel", "denied", "failures", "mcp", "resume", "timeout", "two-turns"];

async fn replay_cases(plugin: &str, scenarios: &[&str]) {
    let cases = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../plugins").join(plugin).join("cases");
    let output = host!().run(&["plugin", "test", plugin, cases.to_str().unwrap()]).await;
    assert!(
        output.status.success(),
        "{}{}\nSee docs/testing.md to record again.",
        output.stdout,
        output.stderr
    );
    for scenario in scenarios {
        assert!(
            output.stdout.contains(&format!("/{scenario}-1.jsonl")),
            "{plugin} has no case of {scenario}"
        );
    }
    for file in fs::read_dir(cases).unwrap().map(|entry| entry.unwrap().path()) {
        assert!(fs::read(&file).unwrap().len() <= MAX_CASE_BYTES, "{} is too large", file.display());
    }
}

macro_rules! define_replay_tests {
    ($($plugin:ident: $scenarios:expr),*) => {$(
        #[tokio::test]
        async fn $plugin() {
            replay_cases(stringify!($plugin), $scenarios).await;
        }
    )*};
}

define_replay_tests!(
    model: MODEL_SCENARIOS,
    claude: AGENT_SCENARIOS,
    codex: AGENT_SCENARIOS,
    copilot: AGENT_SCENARIOS,
    opencode: AGENT_SCENARIOS,
    antigravity: AGENT_SCENARIOS,
    acp: AGENT_SCENARIOS
);
