use std::path::Path;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use crate::expand::expand;
use crate::*;

fn load(files: &[(&str, &[u8])], mut sources: ConfigSources) -> Result<Configuration, String> {
    let directory = tempfile::tempdir().unwrap();
    for (name, bytes) in files {
        std::fs::write(directory.path().join(name), bytes).unwrap();
    }
    sources.paths = vec![directory.path().into()];
    sources.load().map_err(|error| error.to_string().replace(&format!("{}/", directory.path().display()), ""))
}

fn create_sources(variables: &[(&str, &str)]) -> ConfigSources {
    ConfigSources { variables: variables.iter().copied().collect(), ..ConfigSources::default() }
}

fn get_load_error(name: &str, text: impl AsRef<[u8]>) -> String {
    load(&[(name, text.as_ref())], create_sources(&[("KEY", "sk-very-secret")])).unwrap_err()
}

#[test]
fn errors_name_the_file_the_key_and_the_fix() {
    let cases = json!([
        [{"server": {"prot": 1}}, "server.prot: unknown key; did you mean `port`?"],
        [{"agent_card": {}}, "agent_card: unknown key; did you mean `agentCard`?"],
        [{"port": 1}, "port: unknown key; did you mean `server.port`?"],
        [{"tasks": {"zzz": 1}}, "tasks.zzz: unknown key; the keys here are safeRetries, streamAnswer"],
        [{"backends": {"a": {"limits": {"memory": 1}}}}, "backends.a.limits.memory: unknown key; did you mean `memoryMb`?"],
        [{"server": {"port": "80"}}, "server.port: expected a whole number from 0 to 65535, found a string"],
        [{"server": {"port": 70000}}, "server.port: out of range"],
        [{"server": {"port": "${KEY}"}}, "server.port: expected a whole number"],
        [{"server": []}, "server: expected an object, found a list"],
        [{"auth": {"keys": "${KEY}"}}, "auth.keys: expected an object, found a string"],
        [{"auth": {"keys": {"a": "${NOPE}"}}}, "auth.keys.a: the variable NOPE is not set"],
        [{"auth": {"keys": {"a": ""}}}, "auth.keys.a: must not be empty"],
        [{"auth": {"keys": {"a": "${KEY}\n"}}}, "auth.keys.a: a bearer key is ASCII"],
        [{"auth": {"keys": {"a": "${KEY}", "b": "${KEY}"}}}, "auth.keys.b: `a` has the same key"],
        [{"auth": {"keys": {"a": "sk-very-secret${"}}}, "auth.keys.a: `${` must begin a variable"],
        [{"agentCard": {"skills": [{"id": "a", "name": "A"}]}}, "agentCard.skills[0].description: this key is required"],
        [{"logging": {"format": "jsno"}}, "logging.format: expected one of text, json; did you mean `json`?"],
        [{"logging": {"format": "${KEY}"}}, "logging.format: expected one of text, json"],
        [{"children": {"confinement": {"wrapper": []}}}, "children.confinement.wrapper: must not be empty"],
        [{"children": {"confinement": {"wrapper": "x"}}}, "children.confinement.wrapper: expected a list"],
        [{"limits": {"runningTasks": 0}}, "limits.runningTasks: must be from 1 to"],
        [{"timeouts": {"prompt": u64::MAX}}, "timeouts.prompt: must be from 0 to"],
        [{"timeouts": {"prompt": -1}}, "timeouts.prompt: out of range"],
        [{"server": {"protocolVersions": ["1.0", "2"]}}, "server.protocolVersions[1]: expected one of 1.0, 0.3"],
        [{"server": {"publicUrl": "example.com:80"}}, "server.publicUrl: expected a URL"],
        [{"server": {"publicUrl": "https://u:${KEY}@example.com"}}, "server.publicUrl: must have no user"],
        [{"server": {"hostname": "localhost:80"}}, "server.hostname: expected a host name"],
        [{"store": {"url": "mysql://u:${KEY}@db"}}, "store.url: expected `memory`"],
        [{"name": "../up"}, "name: use 1 to 64"],
    ]);
    for case in cases.as_array().unwrap() {
        let message = get_load_error("a.json", case[0].to_string());
        assert!(message.starts_with(&format!("a.json: {}", case[1].as_str().unwrap())), "{message}");
        assert!(!message.contains("very-secret"), "{message}");
    }
}

#[test]
fn syntax_errors_give_the_position_without_quoting_the_line() {
    let deep = format!("{{\"a\":{}", "[".repeat(100_000));
    let deep_toml = format!("a = {}", "[".repeat(100_000));
    for (name, text, expected) in [
        ("a.json", "{\n \"a\": \"sk-very-secret\" 1}", "line 2, column 24: expected `,` or `}`"),
        ("a.json", "{\n// why\n}", "line 2, column 1: key must be a string (JSON has no comments"),
        ("a.json", "{\"server\":{\"port\":1,\n\"port\":2}}", "line 2, column 6: duplicate key server.port"),
        ("a.json", "{} {}", "line 1, column 4: trailing characters"),
        ("a.json", "```json\n{}\n```", "remove the Markdown fence"),
        ("a.toml", "name = 'a'\nbackend\u{a0}= 'a'", "no-break space"),
        ("a.json", "[]", "must hold one object"),
        ("a.json", &deep, "recursion limit"),
        ("a.toml", &deep_toml, "line 1"),
        ("a.toml", "[auth.keys]\nci = sk-very-secret", "line 2, column 6: "),
        ("a.toml", "backend = 'a'\nbackend = 'b'", "line 2, column 1: duplicate key"),
        ("a.toml", " \n", "the file is empty"),
        ("a.toml", &"#".repeat(5 << 20), "larger than 4 MB"),
    ] {
        let message = get_load_error(name, text);
        assert!(message.starts_with(name) && message.contains(expected), "{message}");
        assert!(!message.contains("very-secret"), "{message}");
    }
}

#[test]
fn bom_and_crlf_are_accepted_and_other_encodings_rejected() {
    let json = "\u{feff}{\r\n\"$schema\": \"x\", \"server\": {\"port\": 7}\r\n}\r\n";
    for (name, text) in [("a.JSON", json), ("a.toml", "\u{feff}[server]\r\nport = 7\r\n")] {
        assert_eq!(load(&[(name, text.as_bytes())], create_sources(&[])).unwrap().server.port, 7);
        let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert!(get_load_error(name, utf16).contains("saved as UTF-16"));
    }
    assert!(get_load_error("a.toml", b"\n# caf\xe9").contains("line 2, column 6: this is not UTF-8"));
}

#[test]
fn variables_are_coerced_only_for_number_and_boolean_keys() {
    let text = b"server.port = '${N}'\ntasks.safeRetries = '${NO}'\nagentCard.version = '${N}'";
    let loaded =
        load(&[("a.toml", text)], create_sources(&[("N", "81"), ("NO", "false"), ("HOSTNAME", "box")]))
            .unwrap();
    let settings = &loaded.agents[0].settings;
    assert_eq!((settings.server.port, settings.tasks.safe_retries), (81, false));
    assert_eq!((&*settings.agent_card.version, &*settings.server.hostname), ("81", "127.0.0.1"));
}

#[test]
fn override_replaces_the_file_value_and_is_named_in_errors() {
    let file = [("a.toml", &b"server.port = '${UNSET}'"[..])];
    assert_eq!(load(&file, create_sources(&[("A2A_HOST_PORT", "5")])).unwrap().server.port, 5);
    let message = load(&file, create_sources(&[("A2A_HOST_PORT", "five")])).unwrap_err();
    assert!(message.starts_with("A2A_HOST_PORT: server.port: expected a whole number"), "{message}");
}

#[test]
fn relative_paths_start_at_the_file() {
    let text = br#"
        store.url = "sqlite:tasks.db"
        server.tls = { certificate = "c.pem", key = "/etc/k.pem" }
        skills.a.grants = { folders.read = ["docs"], programs = ["git", "bin/tool"] }"#;
    let loaded = load(&[("a.toml", text)], create_sources(&[])).unwrap();
    let settings = &loaded.agents[0].settings;
    let get_sibling_path = |name| settings.file.as_ref().unwrap().with_file_name(name).display().to_string();
    let (tls, grants) =
        (settings.server.tls.as_ref().unwrap(), settings.skills["a"].grants.as_ref().unwrap());
    assert_eq!(loaded.store.url, Some(format!("sqlite:{}", get_sibling_path("tasks.db"))));
    assert_eq!(
        [&tls.certificate, &tls.key],
        [Path::new(&get_sibling_path("c.pem")), Path::new("/etc/k.pem")]
    );
    assert_eq!(grants.folders.read, [get_sibling_path("docs")]);
    assert_eq!(grants.programs, ["git".into(), get_sibling_path("bin/tool")]);
    let loaded = load(&[("a.toml", text)], create_sources(&[("A2A_HOST_STORE", "sqlite:here.db")])).unwrap();
    assert_eq!(loaded.store.url.unwrap(), "sqlite:here.db");
}

#[test]
fn agents_share_the_process_wide_blocks() {
    let port = ("b c.toml", &b"server.port = 9"[..]);
    let files = [("a.json", &b"{}"[..]), port, ("d.toml", b"name = 'z'"), (".#a.json", b"?"), ("x.md", b"?")];
    let loaded = load(&files, create_sources(&[])).unwrap();
    let agents: Vec<_> =
        loaded.agents.iter().map(|agent| (&*agent.name, agent.settings.server.port)).collect();
    assert_eq!(agents, [("a", 9), ("b-c", 9), ("z", 9)]);

    let message = load(&[port, ("e.toml", b"server.port = 8")], create_sources(&[])).unwrap_err();
    assert!(message.starts_with("e.toml: server.port: differs from b c.toml"), "{message}");
    let message = load(&[("a.json", b"{}"), ("a.toml", b"#")], create_sources(&[])).unwrap_err();
    assert!(message.starts_with("a.toml: name: a.json is also named `a`"), "{message}");
    assert!(load(&[], create_sources(&[])).unwrap_err().contains("no .json or .toml file"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

    #[test]
    fn escaped_text_round_trips(text in "[${}Aé ]{0,24}") {
        prop_assert_eq!(expand(&text.replace("${", "$${"), &EnvironmentVariables::default()), Ok(text));
    }

    #[test]
    fn expansion_is_not_recursive(segments in prop::collection::vec(("[{}Aé ]{0,4}", r"(\$\{V0\}|[${}a]){0,4}"), 0..5)) {
        let variables = segments.iter().enumerate().map(|(index, (_, value))| (format!("V{index}"), value)).collect();
        let text: String = segments.iter().enumerate().map(|(index, (plain, _))| format!("{plain}${{V{index}}}")).collect();
        let expected: String = segments.iter().map(|(plain, value)| format!("{plain}{value}")).collect();
        prop_assert_eq!(expand(&text, &variables), Ok(expected));
    }

    #[test]
    fn the_last_layer_to_set_a_key_wins([file, variable, flag]: [Option<u16>; 3], heartbeat in 1..9999u64) {
        let mut tree = json!({"server": {"heartbeatMs": heartbeat}});
        if let Some(port) = file {
            tree["server"]["port"] = port.into();
        }
        let sources = ConfigSources {
            variables: variable.iter().map(|port| ("A2A_HOST_PORT", port.to_string())).collect(),
            flags: flag.iter().map(|port| SettingOverride { source_name: "--port", key: "server.port", value: port.to_string() }).collect(),
            ..ConfigSources::default()
        };
        let port = flag.or(variable).or(file).unwrap_or(3000);
        let expected = ServerSettings { port, heartbeat_ms: heartbeat, ..Default::default() };
        prop_assert_eq!(load(&[("a.json", tree.to_string().as_bytes())], sources).unwrap().server, expected);
    }
}
