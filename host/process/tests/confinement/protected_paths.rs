use crate::fixture::{Fixture, has_namespaces, read_next_line};
use crate::{Case, cases};

pub const CASES: &[Case] = cases![
    changes_to_protected_paths_are_denied_or_reverted,
    creating_a_protected_file_kills_the_child_and_renames_the_file,
    unprotected_paths_stay_writable,
    target_of_a_protected_symlink_is_protected,
    operator_edit_is_preserved,
];

fn create_repository_fixture() -> Fixture {
    let mut fixture = Fixture::new();
    for path in [".git/config", ".git/hooks/pre-commit", ".tool/settings.json"] {
        fixture.write(&format!("work/{path}"), "original");
    }
    fixture.filesystem.protected = vec![".tool/settings.json".into(), ".other/local.json".into()];
    fixture
}

/// Reads the backup of the modified file, whose path is in `report`.
fn read_backup(report: &str) -> String {
    std::fs::read_to_string(report.split_once("the change is in ").unwrap().1.trim()).unwrap()
}

async fn changes_to_protected_paths_are_denied_or_reverted() {
    for attempt in [
        "echo x > .git/config",
        "echo x > .git/hooks/post-merge",
        "rm -rf .git/hooks",
        "echo x > new && mv new .tool/settings.json",
        "mv .tool old && mkdir .tool && echo x > .tool/settings.json",
        "mv .tool old && ln -s ../outside .tool",
        "echo x > .tool/settings.json && chmod 500 .tool",
        "mkdir elsewhere && echo x > elsewhere/local.json && ln -s elsewhere .other",
        "mkdir .other && echo x > .other/local.json && chmod 0 .other",
        "echo ../elsewhere > .git/commondir",
    ] {
        let fixture = create_repository_fixture();
        let output = fixture.run_script(attempt).await;
        assert!(output.code != 0 || output.stderr.contains("guarded path"), "{attempt}: {output:?}");
        for path in [".git/config", ".git/hooks/pre-commit", ".tool/settings.json"] {
            assert_eq!(
                fixture.read(&format!("work/{path}")).as_deref(),
                Some("original"),
                "{attempt}: {output:?}"
            );
        }
        for path in
            [".git/hooks/post-merge", ".git/commondir", ".other/local.json", "../outside/settings.json"]
        {
            assert_eq!(fixture.read(&format!("work/{path}")), None, "{attempt}");
        }
    }
}

async fn creating_a_protected_file_kills_the_child_and_renames_the_file() {
    let fixture = create_repository_fixture();
    let output =
        fixture.run_script("mkdir .other; echo allow-all > new; mv new .other/local.json; sleep 600").await;
    assert_eq!(output.code, 137);
    assert_eq!(read_backup(&output.stderr), "allow-all\n");
    assert_eq!(fixture.read("work/.other/local.json"), None);
}

async fn unprotected_paths_stay_writable() {
    let fixture = create_repository_fixture();
    let output = fixture.run_script("mkdir .other && touch .git/index .tool/notes .other/notes").await;
    assert_eq!((output.code, output.stderr.as_str()), (0, ""));

    let empty = Fixture::new();
    empty.assert_succeeds("mkdir -p .git/hooks && echo new > .git/config").await;
    assert_eq!(empty.read("work/.git/config").unwrap(), "new\n");
}

async fn target_of_a_protected_symlink_is_protected() {
    let mut fixture = Fixture::new();
    std::os::unix::fs::symlink("file", fixture.root.join("work/settings")).unwrap();
    fixture.filesystem.protected = vec!["settings".into()];
    for attempt in ["echo x > file", "echo x > other; ln -sf other settings"] {
        fixture.run_script(attempt).await;
        assert_eq!(fixture.read("work/settings").unwrap(), "original", "{attempt}");
    }
    fixture.filesystem.protected = vec!["../outside".into()];
    assert!(fixture.spawn("true").await.err().unwrap().to_string().contains("not within the workspace"));
}

async fn operator_edit_is_preserved() {
    let fixture = create_repository_fixture();
    let mut child = fixture.spawn("echo ready; sleep 600").await.unwrap();
    read_next_line(&mut child).await;
    std::fs::rename(fixture.write("work/.git/config.lock", "edited"), fixture.root.join("work/.git/config"))
        .unwrap();

    assert_eq!(child.wait_for_exit().await, 137);
    let preserved_content = if has_namespaces() {
        fixture.read("work/.git/config").unwrap()
    } else {
        read_backup(&child.get_stderr_tail())
    };
    assert_eq!(preserved_content, "edited");
}
