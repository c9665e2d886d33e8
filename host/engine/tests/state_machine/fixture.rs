//! An engine with a native backend that runs the steps in its message, and a store that can fail.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use a2a_host_config::Settings;
use a2a_host_domain::contract::{Interaction, Lifetime, Manifest};
use a2a_host_domain::executor::{
    Backend, BackendInfo, BackendSet, Instance, InstanceOwner, Turn, TurnError, TurnErrorKind,
};
use a2a_host_domain::workspace::WorkspaceProvider;
use a2a_host_domain::{Caller, Event, Message, Part, SendRequest, Task, TaskHeader, TaskId, Text, new_id};
use a2a_host_engine::{Engine, EngineDependencies, PushBody, PushEncoder};
use a2a_host_store::{
    ConversationKey, IdempotencyKey, IdempotencyRecord, MemoryStore, PluginState, StoreError, StoredPage,
    StoredTask, TaskQuery, TaskStore, TaskWrite, Webhook,
};
use async_trait::async_trait;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use crate::processes::WorkspaceMode;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Step {
    Text(String),
    Sleep(u64),
    /// Opens this many input requests at once.
    RequestInput(usize),
    RequestAndWithdrawInput(u64),
    Progress,
    Fail,
}

pub fn create_caller() -> Caller {
    Caller { name: "ann".into(), operator: false }
}

pub fn create_request(text: &str) -> SendRequest {
    SendRequest {
        message: Message { id: new_id(), parts: vec![Part::text(text)], ..Default::default() },
        ..Default::default()
    }
}

#[derive(Clone)]
pub struct Fixture {
    pub engine: Arc<Engine>,
    store: Arc<FlakyStore>,
    pub counts: Arc<Mutex<InstanceCounts>>,
    mode: WorkspaceMode,
}

#[derive(Default)]
pub struct InstanceCounts {
    /// The conversation of each live instance, with the task that it is running.
    pub instances: Vec<(String, Option<String>)>,
    duplicate_count: usize,
    pub max_live: usize,
    pub max_executing: usize,
    /// Counts the changes to the directory that prewarmed instances are cloned from.
    pub edit_count: usize,
    pub adoption_count: usize,
}

impl Fixture {
    pub async fn start(mode: WorkspaceMode, max_processes: usize) -> Self {
        let store =
            Arc::new(FlakyStore { inner: MemoryStore::new(usize::MAX), is_down: AtomicBool::new(false) });
        let dependencies = EngineDependencies {
            agent: "agent".into(),
            store: store.clone(),
            secrets: Default::default(),
            push_encoder: Arc::new(NullPushEncoder),
        };
        let mut settings = Settings::default();
        (settings.session.idle_ttl, settings.session.max_warm, settings.interactions.timeout_ms) =
            (1000, 2, 20_000);
        settings.session.max_processes = max_processes;
        let counts = Arc::default();
        Self {
            engine: Engine::start(dependencies, Arc::new(settings), create_backend_set(&counts, &mode))
                .await
                .unwrap(),
            mode,
            store,
            counts,
        }
    }

    pub fn reload(&self) {
        self.engine
            .reload(self.engine.get_snapshot().settings.clone(), create_backend_set(&self.counts, &self.mode))
            .unwrap();
    }

    pub fn set_store_down(&self, is_down: bool) {
        self.store.is_down.store(is_down, Relaxed);
    }

    pub async fn load_stored(&self, task: &Task) -> StoredTask {
        self.store.load(task.header.id).await.unwrap().unwrap()
    }

    pub fn is_executing(&self, task: &Task) -> bool {
        self.counts.lock().instances.iter().any(|(_, task_id)| *task_id == Some(task.header.id.to_string()))
    }

    pub fn assert_clean(&self) {
        let counts = self.counts.lock();
        assert_eq!(counts.duplicate_count, 0, "a conversation had two instances at once");
        assert_eq!(counts.instances, [], "instances outlived the shutdown");
    }
}

fn create_backend_set(counts: &Arc<Mutex<InstanceCounts>>, mode: &WorkspaceMode) -> BackendSet {
    let info = BackendInfo {
        name: "steps".into(),
        manifest: Manifest::default(),
        lifetime: Lifetime::Session,
        wall_time_limit: Some(Duration::from_secs(5)),
        max_output_bytes: usize::MAX,
        max_concurrent_tasks: if *mode == WorkspaceMode::Isolated { 4 } else { 2 },
        may_access_secrets: true,
    };
    let default: Arc<dyn Backend> =
        Arc::new(ScriptedBackend { info, counts: counts.clone(), mode: mode.clone() });
    BackendSet { backends: [("steps".into(), default.clone())].into(), default, skills: Default::default() }
}

pub struct ScriptedBackend {
    info: BackendInfo,
    pub counts: Arc<Mutex<InstanceCounts>>,
    pub mode: WorkspaceMode,
}

pub struct ScriptedInstance {
    pub context: String,
    pub counts: Arc<Mutex<InstanceCounts>>,
}

#[async_trait]
impl Backend for ScriptedBackend {
    fn info(&self) -> &BackendInfo {
        &self.info
    }

    async fn start_instance(&self, owner: InstanceOwner<'_>) -> Result<Box<dyn Instance>, TurnError> {
        Ok(Box::new(ScriptedInstance::new(owner.context_id.unwrap(), &self.counts)))
    }

    fn workspace_provider(&self) -> Option<&dyn WorkspaceProvider> {
        (self.mode != WorkspaceMode::Absent).then_some(self)
    }
}

impl ScriptedInstance {
    pub fn new(context: &str, shared: &Arc<Mutex<InstanceCounts>>) -> Self {
        let mut counts = shared.lock();
        counts.duplicate_count += counts.instances.iter().filter(|instance| instance.0 == context).count();
        counts.instances.push((context.into(), None));
        counts.max_live = counts.max_live.max(counts.instances.len());
        Self { context: context.into(), counts: shared.clone() }
    }

    fn set_running(&self, task: Option<String>) {
        let mut counts = self.counts.lock();
        counts.instances.iter_mut().find(|instance| instance.0 == self.context).unwrap().1 = task;
        let executing_count = counts.instances.iter().filter(|instance| instance.1.is_some()).count();
        counts.max_executing = counts.max_executing.max(executing_count);
    }
}

#[async_trait]
impl Instance for ScriptedInstance {
    async fn execute(&mut self, turn: Arc<dyn Turn>) -> Result<(), TurnError> {
        self.set_running(Some(turn.info().task_id));
        let result = run_steps(&*turn).await;
        self.set_running(None);
        result
    }

    fn is_reusable(&self) -> bool {
        true
    }

    async fn stop(self: Box<Self>) {
        sleep(Duration::from_millis(7)).await;
    }
}

impl Drop for ScriptedInstance {
    fn drop(&mut self) {
        self.counts.lock().instances.retain(|instance| instance.0 != self.context);
    }
}

async fn run_steps(turn: &dyn Turn) -> Result<(), TurnError> {
    let request_input = |input: usize| {
        turn.request_input(Interaction::Permission { tool: "tool".into(), input: input.into() })
    };
    for step in serde_json::from_str::<Vec<Step>>(&turn.message().to_text()).unwrap() {
        match step {
            Step::Text(text) => turn.append_text(&text)?,
            Step::Sleep(millis) => sleep(Duration::from_millis(millis)).await,
            Step::RequestInput(count) => {
                turn.enable_graceful_cancel();
                for pending_input in futures::future::try_join_all((0..count).map(request_input)).await? {
                    pending_input.wait_for_response().await;
                    pending_input.get_response().unwrap()?;
                }
            }
            Step::RequestAndWithdrawInput(millis) => {
                let _pending_input = request_input(9).await?;
                sleep(Duration::from_millis(millis)).await;
            }
            Step::Progress => turn.report_progress("still here")?,
            Step::Fail => return Err(TurnError::new(TurnErrorKind::Unavailable, "it failed")),
        }
    }
    Ok(())
}

struct NullPushEncoder;

impl PushEncoder for NullPushEncoder {
    fn encode(&self, _: &str, _: &TaskHeader, _: &Event, _: &dyn Fn() -> Task) -> Option<PushBody> {
        None
    }
}

struct FlakyStore {
    inner: MemoryStore,
    is_down: AtomicBool,
}

macro_rules! store_with_flaky_append {
    ($($name:ident($($argument:ident: $kind:ty),*) -> $output:ty;)*) => {
        #[async_trait]
        impl TaskStore for FlakyStore {
            async fn append(&self, append: TaskWrite) -> Result<(), StoreError> {
                sleep(Duration::from_millis(5)).await;
                if self.is_down.load(Relaxed) {
                    return Err(StoreError::Other("the disk is full".into()));
                }
                self.inner.append(append).await
            }

            fn usage_store(&self) -> &dyn a2a_host_store::usage_store::UsageStore {
                self.inner.usage_store()
            }

            async fn close(&self) {}

            $(async fn $name(&self, $($argument: $kind),*) -> Result<$output, StoreError> {
                self.inner.$name($($argument),*).await
            })*
        }
    };
}

store_with_flaky_append! {
    load(task: TaskId) -> Option<StoredTask>;
    find_idempotency_record(key: IdempotencyKey) -> Option<IdempotencyRecord>;
    list(query: TaskQuery) -> StoredPage;
    list_unfinished(agent: Text) -> Vec<TaskId>;
    list_turns(conversation: ConversationKey, after: TaskId, limit: usize) -> Vec<StoredTask>;
    list_late_turns(conversation: ConversationKey, before: TaskId, time: a2a_host_domain::Timestamp) -> Vec<TaskId>;
    load_plugin_state(conversation: ConversationKey, key: Text) -> Option<PluginState>;
    put_webhook(task: TaskId, webhook: Webhook) -> ();
    advance_webhook(task: TaskId, id: Text, next: Option<u64>) -> ();
    delete_webhook(task: TaskId, id: Text) -> ();
    list_webhooks(task: TaskId) -> Vec<Webhook>;
    list_pending_webhooks(agent: Text) -> Vec<(TaskId, Webhook)>;
    count_by_state(agent: Text) -> a2a_host_store::StateCounts;
    prune(retention: a2a_host_store::Retention) -> usize;
    check_writable() -> ();
}
