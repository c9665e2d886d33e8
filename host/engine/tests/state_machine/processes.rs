//! The fixture's backend with a workspace: the process limit, prewarming, and the locks on shared directories.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use a2a_host_domain::executor::{Instance, InstanceOwner, TurnError};
use a2a_host_domain::workspace::{PrewarmedInstance, TrackedWorkspace, WorkspaceProvider};
use a2a_host_domain::{SendResult, TaskId, TaskState, new_id};
use async_trait::async_trait;
use tokio::time::sleep;

use crate::fixture::{Fixture, ScriptedBackend, ScriptedInstance, Step, create_caller, create_request};

#[derive(Clone, Debug, PartialEq)]
pub enum WorkspaceMode {
    Absent,
    /// Each conversation has a workspace of its own.
    Isolated,
    Shared(PathBuf),
}

impl WorkspaceMode {
    /// Workspace locks are global to the process, so each test has its own directory.
    pub fn create_shared() -> Self {
        Self::Shared(Path::new("/").join(new_id()))
    }
}

#[async_trait]
impl WorkspaceProvider for ScriptedBackend {
    fn shared_directory(&self) -> Option<&Path> {
        if let WorkspaceMode::Shared(directory) = &self.mode { Some(directory) } else { None }
    }

    fn open_workspace(&self, _: InstanceOwner<'_>) -> Result<Option<Arc<dyn TrackedWorkspace>>, TurnError> {
        Ok(None)
    }

    fn find_abandoned_workspace(&self, _: InstanceOwner<'_>, _: TaskId) -> Option<Arc<dyn TrackedWorkspace>> {
        None
    }

    async fn prewarm_instance(&self, _: &str) -> Result<Option<Box<dyn PrewarmedInstance>>, TurnError> {
        if self.mode != WorkspaceMode::Isolated {
            return Ok(None);
        }
        let edit_count = self.counts.lock().edit_count;
        let instance = ScriptedInstance::new(&format!("spare {}", new_id()), &self.counts);
        sleep(Duration::from_millis(30)).await;
        Ok(Some(Box::new(PrewarmedScriptedInstance { instance, edit_count })))
    }

    fn evict_expired(&self) {}
}

struct PrewarmedScriptedInstance {
    instance: ScriptedInstance,
    edit_count: usize,
}

impl PrewarmedInstance for PrewarmedScriptedInstance {
    fn is_stale(&self) -> bool {
        self.instance.counts.lock().edit_count != self.edit_count
    }

    fn bind(&mut self, owner: InstanceOwner<'_>) -> bool {
        let (context, mut counts) = (owner.context_id.unwrap(), self.instance.counts.lock());
        counts.adoption_count += 1;
        let previous_context = std::mem::replace(&mut self.instance.context, context.into());
        counts.instances.iter_mut().find(|instance| instance.0 == previous_context).unwrap().0 =
            context.into();
        true
    }

    fn into_instance(self: Box<Self>) -> Box<dyn Instance> {
        Box::new(self.instance)
    }
}

impl Fixture {
    async fn submit_task(&self, context: &str, steps: &[Step]) -> String {
        let mut request = create_request(&serde_json::to_string(steps).unwrap());
        (request.context_id, request.return_immediately) = (Some(context.into()), true);
        let Ok(SendResult::Task(task)) = self.engine.send_message(&create_caller(), request).await else {
            unreachable!()
        };
        sleep_ms(50).await;
        task.header.id.to_string()
    }

    async fn get_state(&self, task: &str) -> TaskState {
        self.engine.get_task(&create_caller(), task, None).await.unwrap().status.state
    }

    async fn approve_request(&self, task: &str) {
        let mut request = create_request("yes");
        request.task_id = Some(task.into());
        self.engine.send_message(&create_caller(), request).await.unwrap();
    }

    /// The first word of each live instance's conversation.
    fn list_live_contexts(&self) -> Vec<String> {
        let counts = self.counts.lock();
        counts.instances.iter().map(|instance| instance.0.split(' ').next().unwrap().into()).collect()
    }
}

async fn sleep_ms(millis: u64) {
    sleep(Duration::from_millis(millis)).await;
}

#[tokio::test(start_paused = true)]
async fn tasks_over_process_limit_queue_in_order_without_timing_out() {
    let fixture = Fixture::start(WorkspaceMode::Isolated, 1).await;
    let mut tasks = Vec::new();
    for context in ["a", "b", "c"] {
        tasks.push(fixture.submit_task(context, &[Step::Sleep(4000)]).await);
    }
    for (index, context) in ["a", "b", "c"].into_iter().enumerate() {
        assert_eq!(fixture.list_live_contexts(), [context]);
        for later in &tasks[index + 1..] {
            assert_eq!(fixture.get_state(later).await, TaskState::Submitted);
        }
        sleep_ms(4000).await;
        assert_eq!(fixture.get_state(&tasks[index]).await, TaskState::Completed);
    }
}

#[tokio::test(start_paused = true)]
async fn eviction_order_is_prewarmed_then_longest_idle_then_paused() {
    let fixture = Fixture::start(WorkspaceMode::Isolated, 3).await;
    fixture.submit_task("old", &[]).await;
    let paused = fixture.submit_task("a", &[Step::RequestInput(1)]).await;
    fixture.submit_task("b", &[]).await;
    assert_eq!(fixture.list_live_contexts(), ["old", "a", "b"]);
    fixture.submit_task("c", &[Step::RequestInput(1)]).await;
    assert_eq!(fixture.list_live_contexts(), ["a", "b", "c"]);
    fixture.submit_task("d", &[Step::Sleep(4000)]).await;
    assert_eq!(fixture.list_live_contexts(), ["a", "c", "d"]);
    fixture.submit_task("e", &[Step::Sleep(4000)]).await;
    assert_eq!(fixture.list_live_contexts()[1..], ["d", "e"]);
    fixture.approve_request(&paused).await;
    assert_eq!(fixture.get_state(&paused).await, TaskState::Completed);

    let fixture = Fixture::start(WorkspaceMode::Isolated, 2).await;
    fixture.submit_task("old", &[]).await;
    sleep_ms(2000).await;
    fixture.submit_task("a", &[Step::Sleep(900)]).await;
    sleep_ms(1300).await;
    assert_eq!(fixture.list_live_contexts(), ["a", "spare"]);
    fixture.submit_task("old", &[]).await;
    assert_eq!(fixture.list_live_contexts(), ["a", "old"]);
}

#[tokio::test(start_paused = true)]
async fn only_new_conversation_adopts_prewarmed_instance_unless_stale() {
    let fixture = Fixture::start(WorkspaceMode::Isolated, 8).await;
    let adoption_count = || fixture.counts.lock().adoption_count;
    sleep_ms(1100).await;
    fixture.submit_task("a", &[]).await;
    assert_eq!(
        (adoption_count(), fixture.list_live_contexts()),
        (1, vec!["a".into()]),
        "the next instance is not prewarmed at once"
    );

    sleep_ms(2000).await;
    assert_eq!(fixture.list_live_contexts(), ["spare"]);
    fixture.submit_task("a", &[]).await;
    fixture.counts.lock().edit_count += 1;
    fixture.submit_task("b", &[]).await;
    assert_eq!((adoption_count(), fixture.list_live_contexts()), (1, vec!["a".into(), "b".into()]));

    sleep_ms(1500).await;
    fixture.reload();
    fixture.submit_task("c", &[]).await;
    assert_eq!((adoption_count(), fixture.list_live_contexts()), (1, vec!["c".into()]));
    sleep_ms(1500).await;
    fixture.submit_task("d", &[]).await;
    assert_eq!(adoption_count(), 2);
}

#[tokio::test(start_paused = true)]
async fn prewarming_can_be_disabled() {
    let fixture = Fixture::start(WorkspaceMode::Isolated, 8).await;
    sleep_ms(1100).await;
    assert_eq!(fixture.list_live_contexts(), ["spare"]);
    let snapshot = fixture.engine.get_snapshot();
    let mut settings = (*snapshot.settings).clone();
    settings.session.spare = false;
    fixture.engine.reload(Arc::new(settings), snapshot.backend_set.clone()).unwrap();
    sleep_ms(50).await;
    fixture.submit_task("a", &[]).await;
    sleep_ms(3000).await;
    assert!(fixture.list_live_contexts().is_empty());
    assert_eq!(fixture.counts.lock().adoption_count, 0);
}

#[tokio::test(start_paused = true)]
async fn overlapping_workspaces_exclude_each_other_and_paused_task_releases_lock() {
    let outer = Path::new("/").join(new_id());
    let first = Fixture::start(WorkspaceMode::Shared(outer.clone()), 8).await;
    let second = Fixture::start(WorkspaceMode::Shared(outer.join("inner")), 8).await;
    let holder = first.submit_task("a", &[Step::Sleep(500), Step::RequestInput(1)]).await;
    let waiter = second.submit_task("a", &[]).await;
    assert_eq!(second.get_state(&waiter).await, TaskState::Submitted);
    sleep_ms(500).await;
    assert_eq!(second.get_state(&waiter).await, TaskState::Completed);
    first.approve_request(&holder).await;
    assert_eq!(first.get_state(&holder).await, TaskState::Completed);
}

#[tokio::test(start_paused = true)]
async fn callers_get_process_permits_and_workspace_locks_round_robin() {
    for (mode, max_processes) in [(WorkspaceMode::Isolated, 1), (WorkspaceMode::create_shared(), 4)] {
        let fixture = Fixture::start(mode, max_processes).await;
        let mut backlog = Vec::new();
        for index in 0..12 {
            backlog.push(fixture.submit_task(&index.to_string(), &[Step::Sleep(3000)]).await);
        }
        let other = a2a_host_domain::Caller { name: "bob".into(), operator: false };
        fixture.engine.send_message(&other, create_request("[]")).await.unwrap();
        assert_eq!(fixture.get_state(&backlog[3]).await, TaskState::Submitted);
    }
}
