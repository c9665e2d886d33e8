//! The CLI commands, run interactively and from scripts.

mod check;
mod install;
mod key;
mod onboarding;
mod paths;
mod plugin;
mod plugin_test;
mod project;
mod send;
mod serve;
mod terminal;

use a2a_host_test_support::{HostBuilder, Value, host, json};

fn parse_json(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_else(|error| panic!("{error} in {text}"))
}

#[track_caller]
fn assert_contains(text: &str, expected: &str) {
    assert!(text.contains(expected), "no {expected:?} in:\n{text}");
}

/// The word that follows `marker`.
#[track_caller]
fn get_word_after<'a>(text: &'a str, marker: &str) -> &'a str {
    assert_contains(text, marker);
    text.split(marker).nth(1).unwrap().split_whitespace().next().unwrap()
}

/// A host whose backend runs the steps encoded in the message text.
fn build_scripted_host() -> HostBuilder {
    host!(json!({"backend": "scripted"})).plugin("scripted")
}

fn encode_script(steps: Value) -> String {
    json!({"steps": steps}).to_string()
}

/// Restricts `PATH` to stubs of the programs in `names`, which only print a version.
fn with_stub_programs(builder: HostBuilder, names: &[&str]) -> HostBuilder {
    for name in names {
        write_program(&builder, name, &format!("#!/bin/sh\necho {name} 1.2.3"));
    }
    let path = builder.path("path");
    builder.env("PATH", path)
}

fn write_program(builder: &HostBuilder, name: &str, script: &str) {
    builder.write_executable(format!("path/{name}"), script);
}
