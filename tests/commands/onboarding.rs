//! `init`, the configuration schema, the examples, and the conventions that all commands share.

use std::path::{Path, PathBuf};
use std::process::Command;

use a2a_host_test_support::HostBuilder;

use super::*;

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples");

/// The path of each example, for `--config`.
fn list_examples() -> Vec<PathBuf> {
    let entries = Path::new(EXAMPLES).read_dir().unwrap().map(|entry| entry.unwrap().path());
    entries.filter(|path| !path.ends_with("README.md")).collect()
}

async fn run_init(builder: &HostBuilder, arguments: &[&str]) -> Value {
    parse_json(&builder.run(&[&["init", "--json"], arguments].concat()).await.expect_success())
}

#[tokio::test]
async fn init_defaults_to_echo_and_never_overwrites() {
    let builder = with_stub_programs(host!(), &[]);
    assert_contains(&builder.run(&["init"]).await.expect_success(), "serve --config agent.toml");
    assert_contains(&builder.run(&["init", "--backend", "claude"]).await.expect_failure(), "already there");
    assert_contains(&builder.run(&["init", "a.yaml"]).await.expect_failure(), ".toml or .json");
    assert_contains(
        &builder.run(&["init", "a.toml", "--backend", "cladue"]).await.expect_failure(),
        "did you mean `claude`?",
    );
    assert_contains(
        run_init(&builder, &["b.json", "--backend", "codex"]).await["lacks"].as_str().unwrap(),
        "OPENAI_API_KEY",
    );

    let host = builder.arg("--config").arg("agent.toml").start().await;
    assert_eq!(host.run(&["send", "hi"]).await.expect_success(), "hi\n");
}

#[tokio::test]
async fn init_detects_program_key_and_repository() {
    let builder =
        with_stub_programs(host!(), &["claude", "codex", "python3"]).env("OPENAI_API_KEY", "a-dummy-key");
    let created = run_init(&builder, &[]).await;
    assert_eq!(
        created,
        json!({"file": "agent.toml", "backend": "codex", "found": ["codex", "claude", "model"], "lacks": null})
    );
    let written = std::fs::read_to_string(builder.path("agent.toml")).unwrap();
    assert!(!written.contains("a-dummy-key") && !written.contains("workingDirectory"), "{written}");

    builder.write("repo/notes.txt", "");
    for arguments in ["init -q", "add .", "-c user.name=a -c user.email=a@example.com commit -qm first"] {
        assert!(
            Command::new("git")
                .args(arguments.split(' '))
                .current_dir(builder.path("repo"))
                .status()
                .unwrap()
                .success()
        );
    }
    let mut path = builder.path("path").into_os_string();
    path.push(":/usr/bin");
    let builder = builder.env("PATH", path);
    assert_eq!(run_init(&builder, &["repo/agent.json", "--backend", "codex"]).await["lacks"], Value::Null);
    let written = parse_json(&std::fs::read_to_string(builder.path("repo/agent.json")).unwrap());
    assert_eq!(written["backends"]["codex"]["config"], json!({"workingDirectory": "."}));
}

#[tokio::test]
async fn init_omits_variables_from_plugin_examples() {
    let builder = with_stub_programs(host!().plugin("stamped"), &[]).env("PROVIDER_KEY", "a-dummy-key");
    run_init(&builder, &["new.json", "--backend", "stamped"]).await;
    let written = parse_json(&std::fs::read_to_string(builder.path("new.json")).unwrap());
    assert_eq!(written["backends"]["stamped"]["config"], json!({"gate": "gate"}));
}

#[tokio::test]
async fn examples_pass_check_and_are_listed() {
    let listing = std::fs::read_to_string(format!("{EXAMPLES}/README.md")).unwrap();
    let mcp_server = a2a_host_test_support::MockServer::start_ok().await;
    for example in list_examples() {
        let link = format!("({})", example.file_name().unwrap().display());
        let row = listing.lines().find(|line| line.contains(&link)).expect(&link);
        // Only the variables that the example's README row names are set.
        let mut builder = with_stub_programs(host!(), &["claude", "codex", "gemini"]);
        std::os::unix::fs::symlink(a2a_host_process::find_program("git").unwrap(), builder.path("path/git"))
            .unwrap();
        let repository = builder.write("repo/notes.txt", "").with_file_name("");
        for name in row.split('`').skip(1).step_by(2) {
            builder = match name {
                "REPO" => builder.env(name, &repository),
                "TRACKER_URL" => builder.env(name, mcp_server.url()),
                _ => builder.env(name, "a-long-dummy-value"),
            };
        }
        // Override the example's own address and database.
        let flags = ["--store", "memory", "--hostname", "127.0.0.1", "--port", "0"];
        builder
            .run(&[&["check", "--config", example.to_str().unwrap()], &flags[..]].concat())
            .await
            .expect_success();
    }
}

#[tokio::test]
async fn schema_matches_host_validation() {
    let builder = host!().plugin("scripted").env("N", "7").env("FORMAT", "json");
    let schema = parse_json(&builder.run(&["schema"]).await.expect_success());
    let validator = jsonschema::validator_for(&schema).unwrap();
    let list_files = |path: PathBuf| {
        path.read_dir()
            .map_or(vec![path.clone()], |entries| entries.map(|entry| entry.unwrap().path()).collect())
    };
    for file in list_examples().into_iter().flat_map(list_files) {
        let text = std::fs::read_to_string(&file).unwrap();
        let tree = if text.starts_with('{') { parse_json(&text) } else { toml::from_str(&text).unwrap() };
        validator.validate(&tree).unwrap_or_else(|error| panic!("{}: {error}", file.display()));
    }
    validator.validate(&json!(a2a_host_config::Settings::default())).unwrap();

    let build_entry = |entry: Value| json!({"backends": {"main": entry}});
    for (config, is_valid) in [
        (
            json!({"$schema": "schema.json", "server": {"maxBodyMb": "${N}"}, "logging": {"format": "${FORMAT}"}}),
            true,
        ),
        (json!({"children": {"$comment": "", "confinement": {"wrapper": ["env"]}}}), true),
        (build_entry(json!({"plugin": "echo", "lifetime": "task", "config": {"delayMs": "${N}"}})), true),
        (json!({"backends": {"model": {"plugin": "scripted", "config": {"prefix": "a"}}}}), true),
        (json!({"sever": {}}), false),
        (json!({"server": {"maxBodyMb": "many"}}), false),
        (json!({"logging": {"format": "xml"}}), false),
        (build_entry(json!({"plugin": "echo", "lifetime": "ever"})), false),
        (build_entry(json!({"plugin": "echo", "config": {"delay": 1}})), false),
        (json!({"backends": {"scripted": {"config": {"prefix": 1}}}}), false),
        (json!({"backends": {"echo": {"limit": {}}}}), false),
        (json!({"skills": {"smart-routing": {"config": {"combos": {"a": {"strategy": "luck"}}}}}}), false),
    ] {
        builder.write_config(config.clone());
        let checked = builder.run(&["check", "--config", "agent.json", "--port", "0"]).await;
        assert_eq!((validator.is_valid(&config), checked.status.success()), (is_valid, is_valid), "{config}");
    }
}

#[tokio::test]
async fn bash_completes_commands_and_flags() {
    let builder = host!();
    let script = builder.write("completions", builder.run(&["completions", "bash"]).await.expect_success());
    let complete = r#"source "$0"; COMP_WORDS=(a2a-host "$@"); COMP_CWORD=$#
        "$(complete -p a2a-host | grep -o '_a2a[^ ]*')" a2a-host "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}""#;
    for (input, expected) in [("plugin roll", "rollback\n"), ("plugin install --dig", "--digest\n")] {
        let output =
            Command::new("bash").args(["-c", complete]).arg(&script).args(input.split(' ')).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stdout), expected, "{output:?}");
    }
}

#[tokio::test]
async fn commands_accept_json_and_are_documented() {
    let (builder, manual) = (host!(), include_str!("../../docs/commands.md"));
    let mut commands = vec![String::new()];
    while let Some(command) = commands.pop() {
        let append_flag = |flag| command.split_whitespace().chain([flag]).collect::<Vec<_>>();
        let help = builder.run(&append_flag("-h")).await.expect_success();
        let Some((_, listed)) = help.split_once("Commands:\n") else {
            assert_contains(&help, "--json");
            assert_contains(manual, &format!("a2a-host{command}"));
            assert_eq!(builder.run(&append_flag("--no-such-flag")).await.status.code(), Some(2));
            continue;
        };
        let lines =
            listed.lines().take_while(|line| !line.is_empty()).filter(|line| !line.starts_with("   "));
        let names = lines.filter_map(|line| line.split_whitespace().next()).filter(|name| *name != "help");
        commands.extend(names.map(|name| format!("{command} {name}")));
    }
}

#[tokio::test]
async fn json_mode_writes_only_json_to_stdout() {
    let host = host!(json!({})).start().await;
    for command in ["send hi", "task list", "backup copy.db", "key new ci", "key list", "completions fish"] {
        parse_json(
            &host.run(&command.split(' ').chain(["--json"]).collect::<Vec<_>>()).await.expect_success(),
        );
    }
    for command in
        ["task show 1", "backup copy.db", "key revoke no", "plugin rollback echo", "init agent.json"]
    {
        let output = host.run(&command.split(' ').chain(["--json"]).collect::<Vec<_>>()).await;
        assert_eq!((output.status.code(), output.stdout.as_str()), (Some(1), ""), "{command}");
    }

    let mut command = tokio::process::Command::from(host.build_command());
    let mut second = command.args(["serve", "--json", "--port", "0"]).kill_on_drop(true).spawn().unwrap();
    let read_first_line = async |pipe: &mut (dyn tokio::io::AsyncRead + Unpin)| {
        let mut lines = tokio::io::AsyncBufReadExt::lines(tokio::io::BufReader::new(pipe));
        parse_json(&a2a_host_test_support::with_timeout("a line", lines.next_line()).await.unwrap().unwrap())
    };
    assert_contains(
        read_first_line(second.stdout.as_mut().unwrap()).await["url"].as_str().unwrap(),
        "http://127.0.0.1:",
    );
    assert!(read_first_line(second.stderr.as_mut().unwrap()).await["message"].is_string());
}
