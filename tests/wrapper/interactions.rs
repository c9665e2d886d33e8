use a2a_host_test_support::{Value, build_script_message, get_answer, get_state, json};

use super::list_traces;
use crate::start_scripted_host;

fn build_tool_permission_step(tool: &str) -> Value {
    json!({"ask": {"kind": "permission", "tool": tool, "input": {"command": "login --password=hunter2"}}})
}

fn build_question_step(options: &[&str]) -> Value {
    json!({"ask": {"kind": "question", "prompts": [{"text": "Which?", "options": options}]}})
}

fn build_auth_step() -> Value {
    json!({"ask": {"kind": "auth", "text": "Sign in."}})
}

#[tokio::test]
async fn first_matching_rule_answers_and_is_traced() {
    let rules = json!([
        {"match": {"tool": "WebFetch"}, "answer": {"decline": true}},
        {"match": {"tool": ["WebFetch", "Read"]}, "answer": {"kind": "allow_once"}},
    ]);
    let host = start_scripted_host(
        json!({"interactions": {"autoAnswer": rules}, "features": {"autoAnswerQuestions": true}}),
    )
    .await;
    let client = host.client();
    for (index, (step, expected)) in [
        (build_tool_permission_step("WebFetch"), "refused:"),
        (build_tool_permission_step("Read"), "accepted:"),
        (build_question_step(&["red", "blue"]), "accepted:red"),
    ]
    .into_iter()
    .enumerate()
    {
        let task = client.send(build_script_message(json!([step]))).await;
        assert!(get_answer(&task).starts_with(expected), "{task}");
        let [decision] = &list_traces(&task, "trace.decision")[..] else { panic!("{task}") };
        assert_eq!(decision["rule"], format!("interactions.autoAnswer[{index}]"));
        assert_eq!(decision["accepted"], index > 0);
        assert!(!decision.to_string().contains("hunter2"));
    }
    for unmatched in [build_tool_permission_step("Bash"), build_question_step(&[])] {
        assert_eq!(get_state(&client.send(build_script_message(json!([unmatched]))).await), "INPUT_REQUIRED");
    }
}

#[tokio::test]
async fn auto_mode_declines_everything() {
    let host = start_scripted_host(json!({"interactions": {"mode": "auto"}})).await;
    let task = host
        .client()
        .send(build_script_message(json!([
            build_tool_permission_step("Bash"),
            build_question_step(&["red"]),
            build_auth_step()
        ])))
        .await;
    assert_eq!((get_state(&task), get_answer(&task).matches("refused:").count()), ("COMPLETED", 3));
    assert_eq!(list_traces(&task, "trace.decision").len(), 3);
}

#[tokio::test]
async fn timeout_declines_and_auth_has_own_timeout() {
    let host = start_scripted_host(
        json!({"interactions": {"timeoutMs": 1, "authTimeoutMs": 600_000, "onTimeout": "deny"}}),
    )
    .await;
    let client = host.client();
    let auth_task = client.send(build_script_message(json!([build_auth_step()]))).await;
    let task = client
        .submit(build_script_message(json!([
            build_tool_permission_step("Bash"),
            build_tool_permission_step("Edit")
        ])))
        .await;
    let task = client.wait_for_state(&task, "COMPLETED").await;
    assert_eq!(get_answer(&task).matches("refused:No answer came").count(), 2, "{task}");
    assert_eq!(list_traces(&task, "trace.decision")[1]["rule"], "interactions.onTimeout");
    assert_eq!(get_state(&client.get_task(&auth_task).await), "AUTH_REQUIRED");
}

#[tokio::test]
async fn context_allow_list_applies_only_to_builds() {
    let host = start_scripted_host(json!({"context": {"allow": ["Bash"]}})).await;
    let (operator, caller) = (host.client(), host.create_caller("ann").await);
    for (client, tool, expected) in
        [(&operator, "Bash", "accepted:"), (&operator, "Edit", "refused:"), (&caller, "Bash", "refused:")]
    {
        let mut message = build_script_message(json!([build_tool_permission_step(tool)]));
        message["contextId"] = "read-only:one".into();
        assert!(get_answer(&client.send(message).await).starts_with(expected), "{tool}");
    }
    assert_eq!(
        get_state(&operator.send(build_script_message(json!([build_tool_permission_step("Bash")]))).await),
        "INPUT_REQUIRED"
    );
}
