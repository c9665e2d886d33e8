//! Process lifecycle behaviour that is the same for every value of `children.confinement`.

use std::fs::File;
use std::path::Path;
use std::process::Stdio;

use a2a_host_config::Confinement;
use a2a_host_process::{Child, Command, IsolationLevel, ProcessError};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::fixture::{Fixture, read_next_line, run_command};
use crate::{Case, cases};

pub const CASES: &[Case] = cases![
    pipes_stream_and_exit_codes_propagate,
    child_inherits_no_variable_or_descriptor,
    start_failure_reports_its_cause,
    stderr_is_masked_and_truncated_to_its_tail,
    wrapper_runs_the_program,
    process_tree_is_killed_on_stop_drop_and_exit,
    process_tree_is_killed_with_the_host,
];

/// Starts an orphan in a new session, and exits only after reading a line.
const ORPHAN_SCRIPT: &str = "(attempt hold-lock lock &); read -r line || sleep 600";

fn create_fixtures() -> impl Iterator<Item = Fixture> {
    let settings = [Confinement::Required, Confinement::None, Confinement::Wrapper(vec!["env".into()])];
    settings.into_iter().filter(|setting| IsolationLevel::probe().check_confinement(setting).is_ok()).map(
        |confinement| {
            let mut fixture = Fixture::new();
            fixture.confinement = confinement;
            fixture
        },
    )
}

async fn pipes_stream_and_exit_codes_propagate() {
    for fixture in create_fixtures() {
        let mut child =
            fixture.spawn("while read -r line; do echo \"got $line\"; done; exit 7").await.unwrap();
        for word in ["one\n", "two\n"] {
            child.stdin.as_mut().unwrap().write_all(word.as_bytes()).await.unwrap();
            assert_eq!(read_next_line(&mut child).await, format!("got {word}"));
        }
        assert_eq!(child.exit_code(), None);
        child.stdin = None;
        assert_eq!((child.wait_for_exit().await, child.exit_code()), (7, Some(7)));
        assert_eq!(fixture.run_script("kill -TERM 0").await.code, 128 + 15);
    }
}

async fn child_inherits_no_variable_or_descriptor() {
    for fixture in create_fixtures() {
        let sandbox = fixture.create_sandbox().await.unwrap();
        let program = a2a_host_process::find_program("env").unwrap();
        let build_command = |name: &str| Command {
            program: program.clone(),
            env: vec![(name.into(), "1".into())],
            ..Command::default()
        };
        let printed = run_command(&sandbox, build_command("OWN")).await.stdout;
        let mut names: Vec<_> = printed.lines().map(|line| line.split_once('=').unwrap().0).collect();
        names.sort_unstable();
        let expected = "HOME HTTPS_PROXY HTTP_PROXY NODE_USE_ENV_PROXY NO_PROXY OWN PATH \
                        PIP_DISABLE_PIP_VERSION_CHECK TMPDIR http_proxy https_proxy no_proxy npm_config_update_notifier";
        assert_eq!(names.join(" "), expected);
        assert_eq!(
            sandbox.spawn(build_command("LD_PRELOAD")).await.err(),
            Some(ProcessError::Variable("LD_PRELOAD".into()))
        );

        let inheritable_file = File::open(fixture.root.join("outside/file")).unwrap();
        rustix::io::fcntl_setfd(&inheritable_file, rustix::io::FdFlags::empty()).unwrap();
        let list_descriptors = "for n in $(seq 3 99); do if [ -e /dev/fd/$n ]; then echo $n; fi; done";
        assert_eq!(fixture.assert_succeeds(list_descriptors).await, "");
    }
}

async fn start_failure_reports_its_cause() {
    let fixture = create_fixtures().next().unwrap();
    let command = Command { program: fixture.root.join("absent"), ..Command::default() };
    let error = fixture.create_sandbox().await.unwrap().spawn(command).await.err().unwrap().to_string();
    assert!(error.starts_with("cannot start") && error.contains("absent: No such file"), "{error}");
}

async fn stderr_is_masked_and_truncated_to_its_tail() {
    let fixture = create_fixtures().next().unwrap();
    let stderr = fixture
        .run_script("exec >&2; seq 100000; printf known-sec; sleep 0.05; printf ret-value")
        .await
        .stderr;
    assert!(stderr.ends_with("100000\n<redacted>") && stderr.len() == 4096, "{stderr}");
}

async fn wrapper_runs_the_program() {
    let mut fixture = Fixture::new();
    fixture.confinement = Confinement::Wrapper(vec!["env".into(), "WRAPPED=yes".into()]);
    assert_eq!(fixture.assert_succeeds("echo $WRAPPED").await, "yes\n");
    fixture.confinement = Confinement::Wrapper(Vec::new());
    assert!(fixture.spawn("true").await.err().unwrap().to_string().contains("`children.confinement`"));
}

/// Opens the file that the orphan keeps locked until it exits.
fn open_held_lock(root: &Path) -> File {
    let lock = File::open(root.join("work/lock")).unwrap();
    assert!(lock.try_lock().is_err());
    lock
}

async fn spawn_with_orphan(fixture: &Fixture) -> (Child, File) {
    let mut child = fixture.spawn(ORPHAN_SCRIPT).await.unwrap();
    assert_eq!(read_next_line(&mut child).await, "locked\n");
    (child, open_held_lock(&fixture.root))
}

async fn wait_for_unlock(lock: File) {
    while lock.try_lock().is_err() {
        tokio::time::sleep(std::time::Duration::from_millis(5)).await;
    }
}

async fn process_tree_is_killed_on_stop_drop_and_exit() {
    for fixture in create_fixtures() {
        let (child, lock) = spawn_with_orphan(&fixture).await;
        child.stop().await;
        assert_eq!(child.exit_code(), Some(137));
        lock.try_lock().unwrap();
        drop(lock);

        let (child, lock) = spawn_with_orphan(&fixture).await;
        drop(child);
        wait_for_unlock(lock).await;

        let (mut child, lock) = spawn_with_orphan(&fixture).await;
        child.stdin.as_mut().unwrap().write_all(b"done\n").await.unwrap();
        assert_eq!(child.wait_for_exit().await, 0);
        lock.try_lock().unwrap();
    }
}

/// Prints the root directory of each child that it has started, and waits to be killed.
pub async fn run_host_until_killed() {
    let mut running = Vec::new();
    for fixture in create_fixtures() {
        let child = spawn_with_orphan(&fixture).await.0;
        println!("{}", fixture.root.display());
        running.push((fixture, child));
    }
    std::future::pending().await
}

async fn process_tree_is_killed_with_the_host() {
    let directory = tempfile::tempdir().unwrap();
    let mut host = tokio::process::Command::new(std::env::current_exe().unwrap());
    host.arg("--host-to-kill").env("TMPDIR", directory.path()).stdout(Stdio::piped()).kill_on_drop(true);
    let mut host = host.spawn().unwrap();
    let mut roots = BufReader::new(host.stdout.take().unwrap()).lines();
    let mut locks = Vec::new();
    for _ in create_fixtures() {
        locks.push(open_held_lock(roots.next_line().await.unwrap().unwrap().as_ref()));
    }
    host.kill().await.unwrap();
    for lock in locks {
        wait_for_unlock(lock).await;
    }
}
