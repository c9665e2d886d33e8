//! An in-memory agent without authentication, which returns each message as an artifact.

use std::sync::Arc;

use a2a_host_config::Settings;
use a2a_host_domain::contract::{Lifetime, Manifest};
use a2a_host_domain::executor::{Backend, BackendInfo, BackendSet, Instance, InstanceOwner, Turn, TurnError};
use a2a_host_domain::{Caller, ListRequest, Task};
use a2a_host_engine::{Engine, EngineDependencies};
use a2a_host_server::A2aPushEncoder;
use a2a_host_server::fuzzing::InProcessServer;
use a2a_host_server::keys::ANONYMOUS_CALLER;
use a2a_host_store::MemoryStore;
use async_trait::async_trait;

pub struct Agent {
    engine: Arc<Engine>,
    pub server: InProcessServer,
}

impl Agent {
    pub async fn start() -> Self {
        let mut settings = Settings::default();
        // A push config is then parsed, and rejected before its host name is resolved.
        settings.agent_card.push_notifications = false;
        settings.limits.requests_per_second = 1_000_000;
        let backend: Arc<dyn Backend> = Arc::new(EchoBackend(BackendInfo {
            name: "echo".into(),
            manifest: Manifest { name: "echo".into(), ..Manifest::default() },
            lifetime: Lifetime::Session,
            wall_time_limit: None,
            max_output_bytes: usize::MAX,
            max_concurrent_tasks: 1,
            may_access_secrets: false,
        }));
        let backends = [("echo".into(), backend.clone())].into();
        let backend_set = BackendSet { default: backend, backends, skills: Default::default() };
        let dependencies = EngineDependencies {
            agent: "agent".into(),
            store: Arc::new(MemoryStore::new(usize::MAX)),
            secrets: Default::default(),
            push_encoder: Arc::new(A2aPushEncoder),
        };
        let engine = Engine::start(dependencies, Arc::new(settings), backend_set).await.unwrap();
        Self { server: InProcessServer::new(engine.clone()).unwrap(), engine }
    }

    pub async fn get_task(&self, id: &str) -> Task {
        self.engine.get_task(&create_caller(), id, None).await.unwrap()
    }

    pub async fn list_tasks(&self) -> Vec<Task> {
        self.engine.list_tasks(&create_caller(), ListRequest::default()).await.unwrap().tasks
    }

    pub async fn stop(self) {
        self.engine.shutdown().await;
    }
}

fn create_caller() -> Caller {
    Caller { name: ANONYMOUS_CALLER.into(), operator: false }
}

#[derive(Clone)]
struct EchoBackend(BackendInfo);

#[async_trait]
impl Backend for EchoBackend {
    fn info(&self) -> &BackendInfo {
        &self.0
    }

    async fn start_instance(&self, _: InstanceOwner<'_>) -> Result<Box<dyn Instance>, TurnError> {
        Ok(Box::new(self.clone()))
    }
}

#[async_trait]
impl Instance for EchoBackend {
    async fn execute(&mut self, turn: Arc<dyn Turn>) -> Result<(), TurnError> {
        let message = turn.message();
        turn.append_text(&message.to_text())?;
        turn.append_artifact("copy", message.parts.clone(), true)?;
        turn.set_final_message(message.parts.clone(), message.metadata.clone())
    }

    fn is_reusable(&self) -> bool {
        false
    }

    async fn stop(self: Box<Self>) {}
}
