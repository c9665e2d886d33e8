use std::os::unix::fs::symlink;

use a2a_host_contract::Access;
use a2a_host_process::{Command, ProcessError, Workspace};

use crate::fixture::{Fixture, run_command};
use crate::{Case, cases};

pub const CASES: &[Case] = cases![
    workspace_and_private_directories_are_writable,
    ungranted_paths_are_inaccessible,
    granted_directories_have_their_access_mode,
    read_only_child_cannot_modify_the_workspace,
    grant_that_overlaps_the_data_directory_is_rejected,
    symlink_created_by_a_child_grants_no_access,
    program_reads_only_its_own_installation,
];

async fn workspace_and_private_directories_are_writable() {
    let mut fixture = Fixture::new();
    let script = r#"set -e; mkdir d; echo new > d/a; mv d/a file; ln -s file link; chmod +x file
        echo home > "$HOME/file"; mv "$(mktemp)" "$TMPDIR/made"; cat link > /dev/null; pwd > /dev/stdout"#;
    assert_eq!(fixture.assert_succeeds(script).await.trim(), fixture.root.join("work").to_str().unwrap());
    assert_eq!(fixture.read("work/file").unwrap(), "new\n");
    assert_eq!(fixture.read("data/mine/home/file").unwrap(), "home\n");

    fixture.write("data/mine/work/file", "private");
    fixture.filesystem.workspace = Workspace::Private(fixture.root.join("data/mine/work"));
    assert_eq!(fixture.assert_succeeds("cat file && touch new").await, "private");
}

async fn ungranted_paths_are_inaccessible() {
    let fixture = Fixture::new();
    for directory in ["../outside", "../data", "../data/theirs/home"] {
        for attempt in
            ["cat @/file", "echo x > @/file", "echo x > @/new", "mv @/file taken", "ln @/file hard"]
        {
            fixture.assert_fails(&attempt.replace('@', directory)).await;
        }
        fixture.assert_fails(&format!("ln -sf {directory}/file link && cat link")).await;
        assert_eq!(fixture.read(&format!("work/{directory}/file")).unwrap(), "original");
    }
    fixture.assert_fails("echo x > ../beside").await;
    fixture.assert_fails("chmod 700 ../outside/file").await;
}

async fn granted_directories_have_their_access_mode() {
    let mut fixture = Fixture::new();
    fixture.write("outside/login/file", "original");
    symlink("outside", fixture.root.join("alias")).unwrap();
    fixture.grant("alias", Access::Read);
    fixture.grant("outside/login", Access::Write);
    assert_eq!(
        fixture.assert_succeeds("cat ../alias/file && echo new > ../outside/login/file").await,
        "original"
    );
    fixture.assert_fails("echo new > ../outside/file").await;
    assert_eq!(fixture.read("outside/login/file").unwrap(), "new\n");

    fixture.grant("missing", Access::Read);
    assert!(fixture.spawn("true").await.err().unwrap().to_string().contains("missing: No such file"));
}

async fn read_only_child_cannot_modify_the_workspace() {
    let mut fixture = Fixture::new();
    fixture.grant("work", Access::Write);
    fixture.options.read_only = true;
    assert_eq!(fixture.assert_succeeds(r#"cat file && touch "$HOME/new""#).await, "original");
    for attempt in ["echo x > file", "touch new", "rm -f file"] {
        fixture.assert_fails(attempt).await;
    }
}

async fn grant_that_overlaps_the_data_directory_is_rejected() {
    for path in [".", "data/theirs"] {
        let mut fixture = Fixture::new();
        fixture.grant(path, Access::Read);
        let error = fixture.spawn("true").await.err().unwrap();
        assert!(
            matches!(&error, ProcessError::Filesystem(text) if text.contains("the host's own")),
            "{error}"
        );
    }
}

async fn symlink_created_by_a_child_grants_no_access() {
    let mut fixture = Fixture::new();
    fixture.programs.push(fixture.write("work/tool", "#!/bin/sh"));
    fixture.assert_succeeds("ln -sf ../outside/file tool && ln -s ../outside docs").await;
    fixture.assert_fails("cat tool").await;

    fixture.grant("work/docs", Access::Read);
    let error = fixture.spawn("true").await.err().unwrap().to_string();
    assert!(error.contains("docs is a symbolic link"), "{error}");
}

async fn program_reads_only_its_own_installation() {
    let fixture = Fixture::new();
    let interpreter = fixture.write("runtime/bin/run", "#!/bin/sh\n. \"$1\"");
    fixture.write("runtime/lib/standard", "library ");
    fixture.write("runtime/share/token", "private");
    fixture.write("app/node_modules/dependency/index", "dependency");
    fixture.write("app/.npmrc", "private");
    let reads =
        "cd ..; cat runtime/lib/standard runtime/share/token app/node_modules/dependency/index app/.npmrc";
    fixture.write("app/node_modules/tool/cli", &format!("#!{}\n{reads}", interpreter.display()));
    let program = fixture.root.join("outside/tool");
    symlink("../app/node_modules/tool/cli", &program).unwrap();

    let output =
        run_command(&fixture.create_sandbox().await.unwrap(), Command { program, ..Command::default() })
            .await;
    assert_eq!(output.stdout, "library dependency", "{output:?}");
}
