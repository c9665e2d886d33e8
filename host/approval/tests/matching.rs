//! Command and edit matching, checked against tables and against the commands that Bash runs.

#![cfg(test)]

use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::{Command, Stdio};

use a2a_host_approval::{Match, Scope, Script, is_inside_workspace};
use a2a_host_contract::tool_call::{get_shell_script, list_file_changes};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::json;

fn build_prefix_scope(text: &str) -> Scope {
    Scope::CommandPrefix { words: text.split(' ').map(String::from).collect() }
}

fn is_covered(source: &str, approved: &[Scope]) -> bool {
    Script::parse(source).list_requirements().is_some_and(|requirements| {
        requirements
            .iter()
            .all(|requirement| requirement.covering.iter().any(|scope| approved.contains(scope)))
    })
}

fn list_proposed(source: &str) -> Option<Vec<Scope>> {
    Script::parse(source).list_requirements()?.into_iter().map(|requirement| requirement.proposed).collect()
}

fn wrap_in_shell(source: &str) -> String {
    format!("/bin/bash -lc '{}'", source.replace('\'', r"'\''"))
}

#[test]
fn prefix_covers_its_commands_in_any_quoting_and_wrapper() {
    for source in [
        "npm test",
        "  npm\ttest -- --grep 'a && b' \"c; d\" test/*.js $FILE",
        "'npm' \"te\"st",
        "npm test 2>&1",
        "npm test >/dev/null 2>&1 && npm test -- b",
        "npm test \\\n  -- a\nnpm test;",
        "/bin/bash -c \"npm test -- --grep \\\"a b\\\"\"",
    ] {
        for source in [source.into(), wrap_in_shell(source)] {
            assert!(is_covered(&source, &[build_prefix_scope("npm test")]), "{source}");
        }
    }
}

#[test]
fn prefix_never_covers_a_second_command_or_a_file_write() {
    for source in [
        "npm test && rm -rf x",
        "npm test; rm -rf x",
        "npm test\nrm -rf x",
        "npm test | rm -rf x",
        "npm test || rm -rf x",
        "npm test & rm -rf x",
        "npm test &",
        "npm test $(rm -rf x)",
        "npm test \"`rm -rf x`\"",
        "npm test <(rm -rf x)",
        "npm test ${x:=$(rm -rf x)}",
        "npm test ${x@P}",
        "npm test $[x]",
        "npm test > x",
        "npm test 2>&1 >> x",
        "npm test <<EOF\n$(rm -rf x)\nEOF",
        "npm test a#; rm -rf x",
        "npm test\\\ning",
        "npm test\r",
        "npm testing",
        "npm tes?",
        "npm",
        "./npm test",
        "NODE_OPTIONS=--require=x npm test",
        "PATH=.; npm test",
        "npm() { rm -rf x; }; npm test",
        "sudo npm test",
        "./bash -c 'npm test'",
        "bash -c 'npm test' > x",
        "bash --rcfile x -ic 'npm test'",
        "npm test 'unterminated",
        "",
    ] {
        for source in [source.into(), wrap_in_shell(source)] {
            assert!(
                !is_covered(&source, &[build_prefix_scope("npm test"), Scope::ReadOnlyCommands]),
                "{source:?}"
            );
        }
    }
}

#[test]
fn always_proposes_the_program_and_its_subcommand() {
    for (source, expected) in [
        ("npm test -- a", "npm test"),
        ("npm run build --silent", "npm run build"),
        ("npm run test", "npm run test"),
        ("cargo test --workspace", "cargo test"),
        ("make", "make"),
        ("python3 -m pytest tests/a.py", "python3 -m pytest"),
        (".venv/bin/pytest -q tests/a.py", ".venv/bin/pytest"),
        ("uv run pytest -q", "uv run pytest"),
        ("uv run python a.py", "uv run python a.py"),
        ("git -C a commit", "git -C a commit"),
        ("cargo +nightly test", "cargo +nightly test"),
        ("rm -rf x", "rm -rf x"),
    ] {
        assert_eq!(list_proposed(source), Some(vec![build_prefix_scope(expected)]), "{source}");
        assert!(is_covered(source, &[build_prefix_scope(expected)]), "{source}");
    }
    assert_eq!(
        list_proposed("npm test 2>&1 | tail -20"),
        Some(vec![build_prefix_scope("npm test"), Scope::ReadOnlyCommands])
    );
}

#[test]
fn always_is_not_proposed_for_wrappers_or_several_prefixes() {
    for source in [
        "npm test && rm -rf x",
        "sudo make install",
        "xargs rm",
        "find . -delete",
        "/usr/bin/env make",
        "bash run.sh",
        "sed -i s/a/b/ c",
        "uv run bash",
        "python3",
        "git $SUBCOMMAND",
        "uv run $PROGRAM",
        "rm -rf *",
        "make > log",
    ] {
        assert_eq!(list_proposed(source), None, "{source}");
    }
}

#[test]
fn read_only_scope_excludes_options_that_write_or_execute() {
    for source in [
        "cd src && ls -la *.js | sort -r | uniq -c | head -5",
        "sed -n '1,80p' src/a.js",
        "rg -n 'a|b$' --glob '*.js' src/*.js",
        "find . -name '*.js' -type f",
        "git --no-pager diff HEAD~1 -- a",
        "git log --oneline -5",
    ] {
        assert!(is_covered(source, &[Scope::ReadOnlyCommands]), "{source}");
    }
    for source in [
        "cat a > b",
        "./cat a",
        "sed -n 1p -i a",
        "sed -n '1w b' a",
        "sed -n '1e rm p' a",
        "rg --pre=./x a",
        "rg a *",
        "rg a $OPTIONS",
        "find . -exec rm {} +",
        "find . -{delete,print}",
        "sort -ro a b",
        "sort --out=a b",
        "uniq a b",
        "git diff --output=a",
        "git grep -Orm a",
        "git -c core.pager=x log",
        "git branch -D a",
        "git push",
    ] {
        assert!(!is_covered(source, &[Scope::ReadOnlyCommands]), "{source}");
    }
}

#[test]
fn deny_prefix_is_found_anywhere_in_a_script() {
    for (source, expected) in [
        ("git push origin", Match::Yes),
        ("make && /usr/bin/git 'push' > log", Match::Yes),
        ("echo $(A=1 git push)", Match::Yes),
        ("for a in b; do sudo -u c git push; done", Match::Yes),
        ("git -C a push", Match::Unknown),
        ("git $SUBCOMMAND", Match::Unknown),
        ("$PROGRAM push", Match::Unknown),
        ("echo git push | sh", Match::Unknown),
        ("env eval 'git push'", Match::Unknown),
        ("git 'push", Match::Unknown),
        ("git commit -m push", Match::No),
        ("echo git push > log", Match::No),
    ] {
        for source in [source.into(), wrap_in_shell(source)] {
            assert_eq!(Script::parse(&source).find_prefix(&["git", "push"]), expected, "{source}");
        }
    }
}

#[test]
fn deep_nesting_and_long_scripts_are_not_covered() {
    let nested = format!("npm test {}{}", "$(".repeat(20_000), ")".repeat(20_000));
    for source in [nested, "npm test && ".repeat(5_000) + "npm test", "npm test ".repeat(20_000)] {
        assert!(!is_covered(&source, &[build_prefix_scope("npm test")]));
    }
}

#[test]
fn scripts_are_read_only_from_shell_tools() {
    for (tool, input, expected) in [
        ("Bash", json!({"command": "make"}), Some("make")),
        ("exec_command", json!({"command": "make", "cwd": "/a"}), Some("make")),
        ("bash", json!({"fullCommandText": "make", "kind": "shell"}), Some("make")),
        ("run_command", json!({"CommandLine": "make"}), Some("make")),
        ("execute", json!({"title": "make", "content": []}), Some("make")),
        ("execute", json!({"title": "ls", "input": {"command": "make"}}), Some("make")),
        ("execute", json!({"title": "ls", "input": {"argv": ["make"]}}), None),
        ("run_command", json!({"command": "ls", "CommandLine": "make"}), None),
        ("mcp__ops__bash", json!({"command": "make"}), None),
        ("peer/Bash", json!({"command": "make"}), None),
    ] {
        assert_eq!(get_shell_script(tool, &input), expected, "{tool} {input}");
    }
}

#[test]
fn edits_are_covered_only_inside_the_working_tree() {
    let clone = tempfile::tempdir().unwrap();
    symlink("..", clone.path().join("link")).unwrap();
    let is_inside = |path: &str| is_inside_workspace(path, Path::new("/repo"), clone.path());
    for path in ["/repo/a.js", "/repo/new/directory/a.js", "src/a.js", "/repo/.gitignore"] {
        assert!(is_inside(path), "{path}");
    }
    for path in
        ["/repository/a", "/repo/../a", "../a", "~/a", " /a", "/repo/.git/config", "/repo/link/a", "link"]
    {
        assert!(!is_inside(path), "{path}");
    }
    assert!(!is_inside("/repo/bare/HEAD") && !is_inside("/repo/bare/config"));
    let rename = json!({"changes": [{"path": "/repo/a", "kind": {"type": "update", "move_path": "/b"}}]});
    let paths: Vec<_> =
        list_file_changes("apply_patch", &rename).into_iter().map(|change| change.path).collect();
    assert_eq!(paths, ["/repo/a", "/b"]);
}

/// Runs `source` in Bash with an empty directory as `PATH`, so that no program starts. Returns the first two
/// words of each command that Bash tried to run, and the number of files created.
fn trace_in_bash(source: &str) -> (Vec<String>, usize) {
    let root = tempfile::tempdir().unwrap();
    let (log, directory) = (root.path().join("log"), root.path().join("work"));
    std::fs::create_dir(&directory).unwrap();
    let handler =
        r#"command_not_found_handle() { printf '%s %s\0' "$1" "$2" >> "$LOG"; }; eval "$SOURCE"; wait"#;
    let status = Command::new("/bin/bash")
        .args(["--norc", "-c", handler])
        .env_clear()
        .envs([("PATH", directory.as_os_str()), ("LOG", log.as_os_str()), ("SOURCE", source.as_ref())])
        .current_dir(&directory)
        .stdin(Stdio::null())
        .stderr(Stdio::null())
        .status();
    assert!(status.unwrap().success());
    let commands = std::fs::read_to_string(log).unwrap_or_default();
    (commands.split_terminator('\0').map(String::from).collect(), directory.read_dir().unwrap().count())
}

fn generate_script() -> impl Strategy<Value = String> {
    let fragments = vec![
        " ",
        " ",
        " a",
        " a",
        " other",
        "other",
        " npm test",
        " npm test",
        "npm test",
        "\n",
        "\t",
        "\r",
        ";",
        " && ",
        " || ",
        "|",
        "&",
        "'",
        "'",
        "\"",
        "\"",
        "\\",
        "\\\n",
        " \\\n",
        "\\ ",
        "#",
        " #",
        "$",
        "$a",
        "$(",
        "(",
        ")",
        "`",
        "${",
        "{",
        "}",
        "[",
        "]",
        "*",
        "=",
        "==",
        "=~",
        "!",
        ">",
        "<",
        "<<",
        " 2>&1",
        " 'a;b'",
        " \"a|b\"",
        "\u{a0}",
    ];
    prop::collection::vec(select(fragments), 0..7).prop_map(|parts| format!("npm test{}", parts.concat()))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1500, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn covered_script_runs_only_the_approved_prefix_in_bash(source in generate_script()) {
        let approved = [build_prefix_scope("npm test")];
        prop_assert_eq!(is_covered(&wrap_in_shell(&source), &approved), is_covered(&source, &approved));
        if is_covered(&source, &approved) {
            let (commands, file_count) = trace_in_bash(&source);
            prop_assert!(!commands.is_empty() && commands.iter().all(|it| it == "npm test"), "{commands:?}");
            prop_assert_eq!(file_count, 0);
        }
    }

    #[test]
    fn appended_command_is_never_covered(
        arguments in "( ([a-z0-9./-]{1,5}|'[ -&(-~]{0,5}'|\"[a-z ;&|#']{0,5}\")){0,3}",
        separator in select(vec![" && ", "&&", ";", " || ", "|", "\n", " & ", " |& "]),
    ) {
        let (approved, first) = ([build_prefix_scope("npm test"), Scope::ReadOnlyCommands], format!("npm test{arguments}"));
        let compound = format!("{first}{separator}rm -rf x");
        prop_assert!(is_covered(&first, &approved));
        prop_assert!(!is_covered(&compound, &approved));
        prop_assert_eq!(Script::parse(&compound).find_prefix(&["rm"]), Match::Yes);
    }
}
