//! `plugin new` and `plugin build` without language toolchains. tests/interop covers real builds.

use std::fs;

use a2a_host_test_support::HostBuilder;

use super::*;

async fn create_project(builder: &HostBuilder, name: &str, language: &str) -> Value {
    parse_json(&builder.run(&["plugin", "new", name, "--lang", language, "--json"]).await.expect_success())
}

#[tokio::test]
async fn missing_tool_error_has_install_command() {
    let builder = with_stub_programs(host!(json!({})), &[]);
    for (language, tool) in [("rust", "rustc"), ("python", "componentize-py"), ("js", "jco")] {
        let created = create_project(&builder, language, language).await;
        let install = created["next"][1].as_str().unwrap();
        let stderr = builder.run(&["plugin", "build", language]).await.expect_failure();
        assert_contains(&stderr, &format!("{tool} is not installed"));
        assert_contains(&stderr, install);
        assert_contains(&fs::read_to_string(builder.path(language).join("README.md")).unwrap(), install);
    }
    write_program(&builder, "rustc", "#!/bin/sh\necho /no/such/library");
    assert_contains(
        &builder.run(&["plugin", "build", "rust"]).await.expect_failure(),
        "run: rustup target add wasm32-wasip2",
    );
}

#[tokio::test]
async fn new_rejects_invalid_name_and_existing_directory() {
    let builder = host!(json!({}));
    let notes = builder.write("taken/README.md", "mine");
    for (name, cause) in
        [("../up", "single hyphens"), ("My_Plugin", "lower-case"), ("echo", "bundled"), ("taken", "exists")]
    {
        assert_contains(&builder.run(&["plugin", "new", name, "--lang", "js"]).await.expect_failure(), cause);
    }
    assert_eq!(fs::read_to_string(notes).unwrap(), "mine");
    assert_contains(
        &builder.run(&["plugin", "build", "taken"]).await.expect_failure(),
        "`plugin new` makes a project",
    );
    builder.write("taken/plugin.py", "");
    builder.write("taken/plugin.js", "");
    assert_contains(
        &builder.run(&["plugin", "build", "taken"]).await.expect_failure(),
        "both plugin.py and plugin.js",
    );
}

#[tokio::test]
async fn failed_build_restores_sdk_and_retains_component() {
    let builder = with_stub_programs(host!(json!({})), &[]);
    create_project(&builder, "greet", "python").await;
    write_program(&builder, "componentize-py", "#!/bin/sh\necho no good; exit 3");
    let component = builder.write("greet/plugin.wasm", "the last build");
    let contract = builder.write("greet/.a2a-sdk/wit/plugin.wit", "from another version");

    let output = builder.run(&["plugin", "build", "greet", "--json"]).await;
    assert_eq!(output.stdout, "");
    assert_contains(&output.expect_failure(), "no good\nerror: componentize-py failed");
    assert_eq!(fs::read_to_string(component).unwrap(), "the last build");
    assert_eq!(fs::read_to_string(contract).unwrap(), include_str!("../../wit/plugin.wit"));
}
