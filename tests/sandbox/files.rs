//! Invalid plugin files, cache entries and grant files.

use std::fs;

use a2a_host_test_support::{
    build_probe_with_manifest, build_text_message, get_answer, host, json, patch_bytes, read_plugin,
};

use super::probe::{build_probe_host, build_probe_variant, run_action, wait_for_version};

#[tokio::test]
async fn last_good_version_survives_invalid_file() {
    let mut host = build_probe_host(json!({})).start().await;
    let valid = read_plugin("probe");
    let mut corrupt = valid.clone();
    corrupt[8..4096].fill(0xff);
    for (wasm, expected) in [
        (valid[..valid.len() / 2].to_vec(), "truncated"),
        (corrupt, "corrupt"),
        (b"<html>Not found</html>".to_vec(), "not a WebAssembly file"),
        (b"\0asm\x01\0\0\0".to_vec(), "core WebAssembly module"),
        (b"\0asm\x0d\0\x01\0".to_vec(), "a component but not a plugin"),
        (patch_bytes(valid.clone(), "@0.1.0", "@0.9.0"), "built for a2a-host:plugin@0.9.0"),
        (build_probe_variant("Not A Name", "2", None), "its name `Not A Name`"),
    ] {
        host.write("data/plugins/probe.wasm", wasm);
        assert!(host.wait_for_log(expected).await.contains("probe.wasm is not loaded"));
        assert_eq!(run_action(&host, json!("version")).await, "1");
    }
    host.restart().await;
    assert_eq!(run_action(&host, json!("version")).await, "1");
    assert!(host.run(&["plugin", "list"]).await.expect_success().contains("probe (unusable)"));

    for version in ["2", "3"] {
        host.write("data/plugins/probe.wasm", build_probe_variant("probe", version, None));
        wait_for_version(&host, version).await;
    }
    assert_eq!(
        fs::read_dir(host.path("data/kept")).unwrap().count(),
        2,
        "one serves, and one is for rollback"
    );
}

#[tokio::test]
async fn corrupt_cache_entry_is_recompiled() {
    let mut host = host!().with_private_cache().start().await;
    let entries: Vec<_> =
        fs::read_dir(host.path("data/cache")).unwrap().map(|entry| entry.unwrap().path()).collect();
    let [entry] = entries.as_slice() else { unreachable!("echo alone is in use: {entries:?}") };
    let get_modified_time = || fs::metadata(entry).unwrap().modified().unwrap();
    let first = get_modified_time();
    host.restart().await;
    assert_eq!(get_modified_time(), first);

    let mut damaged = fs::read(entry).unwrap();
    damaged[5000..6000].fill(0);
    fs::write(entry, &damaged).unwrap();
    host.restart().await;
    host.wait_for_log("is damaged").await;
    assert_eq!(get_answer(&host.client().send(build_text_message("hello")).await), "hello");
    assert_ne!(fs::read(entry).unwrap(), damaged);
}

#[tokio::test]
async fn invalid_grants_file_prevents_start() {
    let builder = build_probe_host(json!({}));
    for (content, expected) in
        [(r#"{"version": 2, "plugins": []}"#, "format 2"), (r#"{"version": 1, "plug"#, "line 1")]
    {
        let file = builder.write("data/grants.json", content);
        let stderr = builder.expect_start_failure().await;
        assert!(stderr.contains("grants.json") && stderr.contains(expected), "{stderr}");
        assert_eq!(fs::read_to_string(file).unwrap(), content);
    }
}

#[tokio::test]
async fn plugin_is_skipped_when_needs_times_out() {
    let builder = host!();
    let stalling = json!({"name": "stalling", "skills": [{"id": "stall"}], "needs": "spin"});
    builder.write("data/plugins/stalling.wasm", build_probe_with_manifest(stalling));
    let host = builder.start().await;
    assert!(host.wait_for_log("it gave no answer within 5s").await.contains("skills.stalling"));
    assert_eq!(get_answer(&host.client().send(build_text_message("hello")).await), "hello");
}
