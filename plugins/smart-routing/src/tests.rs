use a2a_host_sdk::routing::Candidate;
use a2a_host_sdk::testing::{Host, Outcome, Task};
use a2a_host_sdk::{Error, ErrorKind, Interaction, ProviderStatus, Result, Resumed, TurnInfo};
use serde_json::{Value, json};

use crate::plugin::SmartRouting;

fn start_host() -> Host<SmartRouting> {
    let combo = json!({ "backends": ["b", { "backend": "a", "model": "big" }], "budget": 2 });
    let mut host = Host::start(json!({ "combos": { "duo": combo } })).unwrap();
    let a = Candidate { model: Some("small".into()), estimate_usd: Some(0.1), ..Candidate::named("a") };
    host.candidates(vec![a, Candidate { estimate_usd: Some(0.4), quality: 1.0, ..Candidate::named("b") }]);
    host
}

fn build_task(metadata: Value) -> Task {
    Task::from("hello").info(TurnInfo { metadata: Some(metadata), ..TurnInfo::default() })
}

fn list_attempts(outcome: &Outcome) -> Vec<&str> {
    outcome.delegated.iter().map(|(backend, _)| backend.as_str()).collect()
}

fn build_failure(kind: ErrorKind, committed: bool) -> Result<a2a_host_sdk::Delegated> {
    Err(Error::new(kind, "at /etc/private").with_details(json!({ "committed": committed, "outcome": {} })))
}

#[test]
fn model_input_selects_pack_combo_backend_or_model() {
    for (model, backend) in
        [("auto/cheap", "a"), ("auto/smart", "b"), ("duo", "b"), ("b", "b"), ("small", "a"), ("a/small", "a")]
    {
        assert_eq!(
            list_attempts(&start_host().run(build_task(json!({ "model": model })))),
            [backend],
            "{model}"
        );
    }
    for (input, expected_text) in [
        (json!({"model": "a/dear"}), "one of: a, b"),
        (json!({"combo": "x"}), "duo"),
        (json!({"budget": "1"}), "schema"),
    ] {
        let error =
            start_host().query_answer([ProviderStatus::default()]).run(build_task(input)).error.unwrap();
        assert!(error.kind == ErrorKind::Rejected && error.message.contains(expected_text), "{error:?}");
    }
}

#[test]
fn fallback_happens_only_before_output_and_hides_operator_errors() {
    let outcome = start_host()
        .delegation(build_failure(ErrorKind::InvalidConfig, false))
        .run(build_task(json!({"combo": "duo", "budget": 5})));
    assert_eq!((list_attempts(&outcome), &outcome.error), (vec!["b", "a"], &None));
    let overrides = &outcome.delegated[1].1;
    assert_eq!((overrides.model.as_deref(), overrides.max_cost_usd), (Some("big"), Some(2.0)));
    assert_eq!(outcome.reports[0]["decision"]["fallbacksTriggered"][0]["provider"], "b");
    assert!(!format!("{outcome:?}").contains("private"));

    let outcome = start_host()
        .delegation(build_failure(ErrorKind::Unavailable, true))
        .run(build_task(json!({"combo": "duo"})));
    assert_eq!(
        (list_attempts(&outcome), &outcome.reports[0]["decision"]["success"]),
        (vec!["b"], &json!(false))
    );
}

#[test]
fn resumed_task_returns_to_the_backend_that_paused() {
    let mut host = start_host();
    host.delegation(build_failure(ErrorKind::Unavailable, false)).run(build_task(json!({"combo": "duo"})));
    let resumed = Resumed {
        interaction: Interaction::Question { prompts: Vec::new() },
        accepted: true,
        text: "yes".into(),
    };
    let info =
        TurnInfo { metadata: Some(json!({"combo": "duo"})), resumed: Some(resumed), ..TurnInfo::default() };
    assert_eq!(list_attempts(&host.run(Task::from("hello").info(info))), ["a"]);
}
