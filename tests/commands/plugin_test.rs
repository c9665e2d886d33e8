//! `plugin test`: contract checks, handwritten cases and recording.

use std::fs;
use std::path::PathBuf;

use a2a_host_test_support::{
    HostBuilder, MockResponse, MockServer, Value, build_chat_delta, build_message, get_answer,
    get_plugin_path, get_state, host, json,
};

use super::{assert_contains, encode_script, parse_json};

const KEY: &str = "made-up-provider-key";

fn get_component_path(plugin: &str) -> String {
    get_plugin_path(plugin).display().to_string()
}

fn encode_case(events: &[Value]) -> String {
    events.iter().map(|event| format!("{event}\n")).collect()
}

/// The problems that `plugin test` reports, one per line, prefixed with the name of the check or case.
async fn collect_problems(builder: &HostBuilder, arguments: &[&str]) -> String {
    let output = builder.run(&[&["plugin", "test", "--json"], arguments].concat()).await;
    let results = parse_json(&output.stdout);
    let describe =
        |entry: &Value| Some(format!("{}: {}\n", entry["name"].as_str()?, entry["problem"].as_str()?));
    let problems: String = results.as_array().unwrap().iter().filter_map(describe).collect();
    assert_eq!(output.status.success(), problems.is_empty(), "{output:#?}");
    problems
}

fn read_recordings(builder: &HostBuilder) -> Vec<(PathBuf, String)> {
    let mut files: Vec<_> =
        fs::read_dir(builder.path("cases")).unwrap().map(|entry| entry.unwrap().path()).collect();
    files.sort();
    files.into_iter().map(|file| (file.clone(), fs::read_to_string(file).unwrap())).collect()
}

#[tokio::test]
async fn reports_each_contract_violation() {
    let (unused_server, probe) =
        (MockServer::start_with([MockResponse::from_status(200)]).await, get_component_path("probe"));
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("note.txt");
    for (action, limits, expected) in [
        (json!("version"), json!({}), String::new()),
        (json!("trap"), json!({}), "no crash: The plugin crashed".into()),
        (json!("allocate"), json!({"memoryMb": 8}), "limits.memoryMb".into()),
        (json!("spin"), json!({"cpuMs": 500}), "limits.cpuMs".into()),
        (json!("floodOutput"), json!({"outputMb": 1}), "limits.outputMb".into()),
        (json!("floodTimers"), json!({}), "limits.handles".into()),
        (json!("linger"), json!({}), "a canceled turn ends: the plugin does not return".into()),
        (json!({"get": unused_server.url()}), json!({}), format!("uses http={}, which", unused_server.url())),
        (json!({"run": {"program": "cat"}}), json!({}), "uses program=cat, which".into()),
        (json!({"write": file}), json!({}), format!("uses write={}, which", directory.path().display())),
        (json!({"delegate": "other"}), json!({}), "uses backend=other, which".into()),
    ] {
        let builder = host!(json!({"backends": {"probe": {"config": {"usual": action}, "limits": limits}}}));
        let problems = collect_problems(&builder, &[&probe, "--config", "agent.json"]).await;
        assert_contains(&problems, &expected);
        assert_eq!(problems.is_empty(), expected.is_empty(), "{problems}");
    }
    assert!(unused_server.list_requests().is_empty() && !file.exists());
}

#[tokio::test]
async fn case_mismatch_reports_line() {
    let run = json!({"run": {"program": "tr", "args": ["a-z", "A-Z"], "input": "oslo\n"}});
    let events = [
        json!({"version": 1, "settings": {"usual": run, "needs": {"programs": [{"name": "tr"}]}}}),
        json!({"say": "Go."}),
        json!({"spawn": {"id": 1, "program": "tr", "args": ["a-z", "A…"]}}),
        json!({"write": [1, {"text": "oslo\n"}]}),
        json!({"read": [1, {"text": "OSLO\n"}]}),
        json!({"eof": 1}),
        json!({"exit": [1, 0]}),
        json!({"text": "OSLO\nexit 0"}),
        json!("completed"),
    ];
    let (builder, valid_case) = (host!(), encode_case(&events));
    builder.write("cases/good.jsonl", &valid_case);
    assert_contains(
        &builder.run(&["plugin", "test", &get_component_path("probe")]).await.expect_success(),
        "ok      cases/good",
    );

    let mutations = [
        ("\"A…\"", "\"B\"", "line 3: the plugin did something else"),
        ("{\"text\":\"oslo", "{\"text\":\"bergen", "line 4: the plugin did something else"),
        ("exit 0", "exit 1", "line 8: the plugin did something else"),
        ("\"completed\"", "{\"failed\":{\"kind\":\"auth\"}}", "line 9: the plugin did something else"),
        ("[{\"name\":\"tr\"}]", "[]", "it uses program=tr"),
        ("\"completed\"", "", "it is truncated"),
        ("\"eof\"", "\"end\"", "line 6: unknown variant `end`"),
        ("\"version\":1", "\"version\":2", "it has version 2"),
        ("{\"say\":\"Go.\"}", "", "it has no `turn`"),
    ];
    for (index, (old, new, _)) in mutations.iter().enumerate() {
        builder.write(format!("bad/{index}.jsonl"), valid_case.replace(old, new));
    }
    let problems = collect_problems(&builder, &[&get_component_path("probe"), "bad"]).await;
    for (index, (.., expected)) in mutations.iter().enumerate() {
        assert_contains(&problems, &format!("bad/{index}.jsonl: {expected}"));
    }
}

#[tokio::test]
async fn http_recording_replays_offline_without_key() {
    let stream = [
        build_chat_delta("It is made-up-"),
        build_chat_delta("provider"),
        build_chat_delta("-key, yes."),
        "[DONE]".into(),
    ];
    let provider = MockServer::start_with([
        MockResponse::from_events(stream).header("set-cookie", "id=a-private-cookie")
    ])
    .await;
    let config = json!({"baseUrl": provider.url(), "model": "m", "apiKey": KEY});
    let builder = host!(json!({"backends": {"model": {"config": config}}}));
    let record = ["model", "--config", "agent.json", "--record", "cases", "-m", "Hi", "-m", "Again"];
    assert_eq!(collect_problems(&builder, &record).await, "");
    assert_eq!(provider.list_requests()[0].header("authorization"), format!("Bearer {KEY}"));

    assert_eq!(collect_problems(&builder, &["model"]).await, "");
    assert_eq!(provider.list_requests().len(), 2);
    let recorded_text: String = read_recordings(&builder).into_iter().map(|(_, text)| text).collect();
    assert_contains(&recorded_text, "It is <redacted>, yes.");
    for private in ["made-up", "-key,", "a-private-cookie", &provider.url()] {
        assert!(!recorded_text.contains(private), "{private} in {recorded_text}");
    }
}

#[tokio::test]
async fn process_recording_omits_local_paths() {
    let entry = json!({"config": {"needs": {"programs": [{"name": "sh"}]}}, "grants": {"programs": ["sh"]}});
    let builder = host!(json!({"backends": {"probe": entry}, "children": {"confinement": "none"}}));
    let host =
        builder.plugin("probe").env("PATH", "/usr/bin:/bin").arg("--record").arg("cases").start().await;
    let run = json!({
        "program": "sh",
        "args": ["-c", "cat; echo $HOME $SERVICE_TOKEN; exit 3"],
        "env": [["SERVICE_TOKEN", "a-token-of-its-own"]],
        "input": "ahoy\n",
    });
    let task =
        host.client().send(build_message(json!({"parts": [{"data": {"action": {"run": run}}}]}))).await;
    assert_eq!(get_state(&task), "COMPLETED", "{task}");
    assert_contains(&get_answer(&task), "a-token-of-its-own");

    let [(_, recording)] = &read_recordings(&host)[..] else { panic!("not one recording") };
    assert_contains(recording, r"/agent/home <redacted>\n");
    assert!(!recording.contains("a-token") && !recording.contains(host.data_dir().to_str().unwrap()));
    assert_eq!(collect_problems(&host, &["probe"]).await, "");
}

#[tokio::test]
async fn interaction_is_recorded() {
    let (builder, scripted) = (host!(), get_component_path("scripted"));
    let ask =
        encode_script(json!([{"ask": {"kind": "permission", "tool": "rm", "input": {}}}, {"text": "Done."}]));
    assert_eq!(
        collect_problems(&builder, &[&scripted, "--record", "cases", "-m", &ask, "-m", "yes"]).await,
        ""
    );
    let [(file, recording)] = &read_recordings(&builder)[..] else { panic!("not one recording") };
    assert_contains(recording, r#"{"answer":{"id":1,"accepted":true"#);

    fs::write(file, recording.replace(r#""tool":"rm""#, r#""tool":"ls""#)).unwrap();
    assert_contains(
        &collect_problems(&builder, &[&scripted]).await,
        r#"at /ask/1/tool: expected "ls", got "rm""#,
    );
}

#[tokio::test]
async fn recording_grant_is_explicit_and_temporary() {
    let server = MockServer::start_with([MockResponse::from_status(200).body("sunny")]).await;
    let config = json!({"usual": {"get": server.url()}, "needs": {"http": [server.url()]}});
    let (builder, probe) =
        (host!(json!({"backends": {"probe": {"config": config}}})), get_component_path("probe"));
    let record = ["plugin", "test", &probe, "--config", "agent.json", "--record", "cases", "-m", "Hi"];
    assert_contains(
        &builder.run(&record).await.expect_failure(),
        &format!("asks for http={}; allow that", server.url()),
    );
    assert!(server.list_requests().is_empty());

    builder.run(&[&record[..], &["--grant"]].concat()).await.expect_success();
    assert_contains(&read_recordings(&builder)[0].1, r#"{"text":"sunny"}"#);
    assert_eq!(server.list_requests().len(), 1);
    assert!(!builder.run(&["plugin", "list"]).await.expect_success().contains("probe"));
}

#[tokio::test]
async fn recording_masks_formerly_secret_setting() {
    let builder = host!(json!({"backends": {"scripted": {"config": {"prefix": KEY}}}}));
    let earlier = json!({"version": 1, "plugins": {"scripted": {"secretSettings": ["prefix"]}}});
    builder.write("data/grants.json", earlier.to_string());
    let file = get_component_path("scripted");
    let record =
        ["plugin", "test", &file, "--config", "agent.json", "--record", "cases", "-m", " is the key"];
    builder.run(&record).await.expect_success();
    assert!(!read_recordings(&builder)[0].1.contains(KEY));
}
