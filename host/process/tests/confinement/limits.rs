//! Resource limits. Each command's usage is bounded, and the command then sleeps so that a sample observes
//! it.

use std::sync::Arc;

use a2a_host_process::{ProcessSandbox, ResourceLimits, Violation, ViolationSubscription};
use parking_lot::Mutex;

use crate::fixture::{CommandOutput, Fixture, has_namespaces, read_next_line, run_command};
use crate::{Case, cases};

pub const CASES: &[Case] = cases![
    memory_limit_kills_only_the_largest_command,
    memory_limit_covers_all_children_of_a_sandbox,
    memory_limit_kills_an_agent_that_exceeds_it_alone,
    process_limit_counts_orphans_and_threads,
    disk_limit_kills_the_writer_and_allows_cleanup,
    disk_limit_counts_unlinked_and_preallocated_files,
    disk_limit_ignores_existing_files_and_rewrites,
    limit_reason_is_not_written_to_a_read_only_descriptor,
];

struct LimitedAgent {
    fixture: Fixture,
    sandbox: ProcessSandbox,
    violations: Arc<Mutex<Vec<Violation>>>,
    _subscription: Option<ViolationSubscription>,
}

impl LimitedAgent {
    async fn start(memory_mb: u64, process_count: u64, disk_mb: u64) -> Self {
        Self::start_in(Fixture::new(), memory_mb, process_count, disk_mb).await
    }

    async fn start_in(fixture: Fixture, memory_mb: u64, process_count: u64, disk_mb: u64) -> Self {
        let sandbox = fixture.create_sandbox().await.unwrap();
        let private_directories = vec![fixture.root.join("data/mine")];
        sandbox.enforce_limits(ResourceLimits { memory_mb, process_count, disk_mb, private_directories });
        let violations = Arc::<Mutex<Vec<_>>>::default();
        let sink = violations.clone();
        let _subscription = sandbox.subscribe_to_violations(move |violation| sink.lock().push(violation));
        Self { fixture, sandbox, violations, _subscription }
    }

    async fn run_script(&self, script: &str) -> CommandOutput {
        run_command(&self.sandbox, self.fixture.build_shell_command(script)).await
    }

    /// Asserts that the command was killed for `limit`, that its output says so, and that the agent continued.
    async fn assert_killed(&self, stream: &str, command: &str, limit: &str) -> String {
        let output = self.run_script(&format!("attempt command {stream} '{command}'; echo continued")).await;
        let violation = self.violations.lock().pop().unwrap();
        let expected = format!("\na2a-host: {}\nsignal: 9 (SIGKILL)\ncontinued\n", violation.message);
        assert!(output.stdout.ends_with(&expected), "{output:?} {violation:?}");
        assert_eq!((output.code, violation.limit), (0, limit));
        assert!(violation.message.contains(&format!("limits.{limit}")), "{violation:?}");
        violation.message
    }
}

async fn memory_limit_kills_only_the_largest_command() {
    let agent = LimitedAgent::start(48, 0, 0).await;
    let script = "attempt command pipe 'echo started; read line; echo survived'";
    let mut other_child = agent.sandbox.spawn(agent.fixture.build_shell_command(script)).await.unwrap();
    assert_eq!(read_next_line(&mut other_child).await, "started\n");

    let command = "$ATTEMPT --attempt allocate 64 100 2>/dev/null; echo unreachable";
    agent.assert_killed("pipe", command, "processMemoryMb").await;
    // A socket is reachable only through `pidfd_getfd`, which the system without namespaces denies.
    if has_namespaces() {
        agent.assert_killed("socket", command, "processMemoryMb").await;
    }
    other_child.stdin = None;
    assert_eq!(read_next_line(&mut other_child).await, "survived\n");
    assert_eq!(*agent.violations.lock(), []);
    let oom_score = agent.run_script("cat /proc/self/oom_score_adj").await.stdout;
    let host_oom_score = std::fs::read_to_string("/proc/self/oom_score_adj").unwrap();
    let [child_score, host_score] = [oom_score, host_oom_score].map(|it| it.trim().parse::<i32>().unwrap());
    assert_eq!(child_score, (host_score + 500).min(1000));
}

async fn memory_limit_covers_all_children_of_a_sandbox() {
    let agent = LimitedAgent::start(80, 0, 0).await;
    let script = "attempt command pipe '$ATTEMPT --attempt allocate 36 100'";
    let smaller = agent.sandbox.spawn(agent.fixture.build_shell_command(script)).await.unwrap();
    let larger =
        agent.sandbox.spawn(agent.fixture.build_shell_command(&script.replace("36", "60"))).await.unwrap();
    tokio::select! {
        code = smaller.wait_for_exit() => assert_eq!(code, 0),
        code = larger.wait_for_exit() => assert_eq!(code, 0),
    }
    assert_eq!(agent.violations.lock().len(), 1);
}

async fn memory_limit_kills_an_agent_that_exceeds_it_alone() {
    let output =
        LimitedAgent::start(32, 0, 0).await.run_script("exec $ATTEMPT --attempt allocate 48 100").await;
    assert_eq!(output.code, 137);
    assert!(output.stderr.contains("Killed the agent") && output.stderr.contains("processMemoryMb is 32"));
}

async fn process_limit_counts_orphans_and_threads() {
    let agent = LimitedAgent::start(0, 20, 0).await;
    agent
        .assert_killed("pipe", "for i in $(seq 30); do (sleep 100 &); done; sleep 100", "processCount")
        .await;
    let message = agent.assert_killed("pipe", "$ATTEMPT --attempt threads 1100", "processCount").await;
    assert!(message.contains("threads"), "{message}");
}

async fn disk_limit_kills_the_writer_and_allows_cleanup() {
    for directory in ["$HOME", "."] {
        let agent = LimitedAgent::start(0, 0, 8).await;
        let command = format!("head -c 12M /dev/zero > {directory}/large; sleep 100");
        agent.assert_killed("pipe", &command, "diskMb").await;
        let cleanup = format!("attempt command pipe 'echo fix > file; sleep 0.3; rm {directory}/large'");
        assert_eq!(agent.run_script(&cleanup).await.stdout, "exit status: 0\n");
        assert_eq!(*agent.violations.lock(), []);
    }
}

async fn disk_limit_counts_unlinked_and_preallocated_files() {
    let command = "exec 3> $TMPDIR/large; rm $TMPDIR/large; head -c 12M /dev/zero >&3; sleep 100";
    LimitedAgent::start(0, 0, 8).await.assert_killed("pipe", command, "diskMb").await;
    let command = "for i in $(seq 60); do fallocate -l 10M $HOME/$i; sleep 0.3; done; sleep 100";
    LimitedAgent::start(0, 0, 8).await.assert_killed("pipe", command, "diskMb").await;
}

async fn disk_limit_ignores_existing_files_and_rewrites() {
    let fixture = Fixture::new();
    fixture.write("work/existing", &"x".repeat(12 << 20));
    tokio::time::sleep(std::time::Duration::from_millis(50)).await;
    let agent = LimitedAgent::start_in(fixture, 0, 0, 8).await;
    let command = "for i in 1 2 3 4 5; do rm -f new; head -c 3M /dev/zero > new; sleep 0.1; done";
    let output = agent.run_script(&format!("attempt command pipe '{command}'")).await;
    assert_eq!((output.stdout.as_str(), agent.violations.lock().len()), ("exit status: 0\n", 0));
}

async fn limit_reason_is_not_written_to_a_read_only_descriptor() {
    let mut fixture = Fixture::new();
    fixture.grant("outside", a2a_host_contract::Access::Read);
    let agent = LimitedAgent::start_in(fixture, 32, 0, 0).await;
    let command = "exec 2< ../outside/file; $ATTEMPT --attempt allocate 48 100";
    agent.assert_killed("pipe", command, "processMemoryMb").await;
    assert_eq!(agent.fixture.read("outside/file").unwrap(), "original");
}
