//! A store on a small tmpfs, which is mounted in the host's own mount namespace.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use a2a_host_test_support::{
    Host, HostBuilder, Value, build_permission_step, build_reply, build_script_message, build_text_message,
    get_answer, get_state, get_status_text, json, with_context,
};
use futures::future::join_all;
use tempfile::TempDir;

struct SmallDisk {
    host: Host,
    directory: TempDir,
}

impl SmallDisk {
    async fn start(size_mb: usize, mut config: Value) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let (wrapper, mount_point) = (directory.path().join("a2a-host"), directory.path().join("disk"));
        std::fs::create_dir(&mount_point).unwrap();
        let script = format!(
            "#!/bin/sh\nexec unshare --map-root-user --mount sh -c \
             'mount -t tmpfs -o size={size_mb}m tmpfs \"$DISK\" && exec \"$BINARY\" \"$@\"' sh \"$@\"\n"
        );
        // If this process wrote the file, another test's fork could inherit the descriptor: ETXTBSY.
        let temporary_path = wrapper.with_extension("draft");
        std::fs::write(&temporary_path, script).unwrap();
        assert!(
            std::process::Command::new("cp").args([&temporary_path, &wrapper]).status().unwrap().success()
        );
        std::fs::set_permissions(&wrapper, PermissionsExt::from_mode(0o755)).unwrap();
        config["store"] = json!({"url": format!("sqlite:{}/tasks.db", mount_point.display())});
        let builder =
            HostBuilder::new(wrapper).config(config).plugin("scripted").env("PATH", "/usr/bin:/bin");
        let builder = builder.env("DISK", mount_point).env("BINARY", env!("CARGO_BIN_EXE_a2a-host"));
        Self { host: builder.start().await, directory }
    }

    fn get_filler_path(&self) -> PathBuf {
        format!("/proc/{}/root{}/disk/filler", self.host.pid(), self.directory.path().display()).into()
    }

    /// Also uses up the space that the WAL has allocated.
    async fn fill(&self) {
        std::fs::write(self.get_filler_path(), vec![1; 8 << 20]).unwrap_err();
        self.host.client().wait_for_readiness(503).await;
    }

    async fn free(&self) {
        std::fs::remove_file(self.get_filler_path()).unwrap();
        self.host.client().wait_for_readiness(200).await;
    }
}

#[tokio::test]
async fn rejected_send_does_not_execute() {
    for backend in ["scripted", "echo"] {
        let disk = SmallDisk::start(4, json!({"backend": backend})).await;
        let client = disk.host.client();
        let create_message = || with_context("c", build_script_message(json!([{"count": true}])));
        client.send(create_message()).await;
        disk.fill().await;
        let messages = Vec::from_iter((0..20).map(|_| create_message()));
        let sends =
            messages.iter().map(|message| client.send_rpc("SendMessage", json!({"message": message})));
        assert!(join_all(sends).await.iter().all(|response| response.status == 503));
        disk.free().await;

        let resent = client.send(messages[0].clone()).await;
        assert_eq!(get_state(&resent), "COMPLETED");
        assert!(backend == "echo" || get_answer(&resent) == "2", "{resent}");
        assert_eq!(client.call("ListTasks", json!({})).await["totalSize"], 2);
    }
}

#[tokio::test]
async fn rejected_reply_can_be_retried() {
    let disk = SmallDisk::start(4, json!({"backend": "scripted"})).await;
    let client = disk.host.client();
    let response =
        build_reply(&client.send(build_script_message(json!([build_permission_step("ls")]))).await, "yes");
    disk.fill().await;
    assert_eq!(client.send_rpc("SendMessage", json!({"message": response})).await.status, 503);
    disk.free().await;
    assert_eq!(get_answer(&client.send(response).await), "accepted:yes");
}

#[tokio::test]
async fn oversized_content_fails_only_its_task() {
    let disk = SmallDisk::start(8, json!({"backend": "scripted"})).await;
    let client = disk.host.client();
    let large =
        client.send_rpc("SendMessage", json!({"message": build_text_message(&"x".repeat(6 << 20))})).await;
    for response in join_all(
        (0..40).map(|_| client.send_rpc("SendMessage", json!({"message": build_text_message("small")}))),
    )
    .await
    {
        assert_eq!(response.status, 200, "{response:?}");
        assert_eq!(get_answer(&response.json()["result"]["task"]), "small");
    }
    assert!(large.status == 503 && large.text().contains("no room"), "{}", large.status);

    // The message fits, and the output, which repeats the conversation, does not.
    client.send(with_context("c", build_text_message(&"x".repeat(300_000)))).await;
    let failed = client
        .send(with_context("c", build_script_message(vec![json!({"history": "all"}); 12].into())))
        .await;
    assert!(
        get_state(&failed) == "FAILED" && get_status_text(&failed).contains("no room"),
        "{}",
        failed["status"]
    );
    assert_eq!(get_answer(&client.send(build_text_message("small")).await), "small");
}
