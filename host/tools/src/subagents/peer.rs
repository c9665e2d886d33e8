//! The agents to which a tool can send a message.

use std::sync::{Arc, Weak};
use std::time::Duration;

use a2a_host_config::{SubAgent, SubAgentOptions, SubAgentSettings};
use a2a_host_domain::{Caller, SendRequest};
use a2a_host_engine::Engine;
use a2a_host_protocol::client::{CallError, RemoteAgent, RemoteAgentAddress, TaskReport};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

/// No sub-agent can have this name.
pub const LOCAL_PEER_NAME: &str = "~";
/// An older card is fetched again when the next conversation begins.
const CARD_TTL: Duration = Duration::from_secs(300);

/// One agent's sub-agents, under one version of its settings.
pub struct SubAgentSet {
    pub settings: SubAgentSettings,
    pub remotes: Vec<Arc<RemotePeer>>,
}

#[derive(Clone)]
pub enum Peer {
    Remote(Arc<RemotePeer>),
    /// The agent itself, called with the identity of the running task's caller.
    Local(Weak<Engine>, Caller),
}

pub enum PeerRequest<'a> {
    SendMessage(Box<SendRequest>),
    GetTask(&'a str),
    CancelTask(&'a str),
}

impl Peer {
    pub fn name(&self) -> &str {
        match self {
            Self::Remote(remote) => &remote.settings.name,
            Self::Local(..) => LOCAL_PEER_NAME,
        }
    }

    pub fn display_name(&self) -> &str {
        if let Self::Local(..) = self { "the skill" } else { self.name() }
    }

    pub async fn send_request(&self, request: PeerRequest<'_>) -> Result<TaskReport, CallError> {
        match self {
            Self::Remote(remote) => {
                let agent = remote.get_or_fetch_card().await?;
                match request {
                    PeerRequest::SendMessage(message) => agent.send_message(&message).await,
                    PeerRequest::GetTask(task_id) => agent.get_task(task_id).await,
                    PeerRequest::CancelTask(task_id) => agent.cancel_task(task_id).await,
                }
            }
            Self::Local(engine, caller) => {
                let engine = engine.upgrade().ok_or_else(|| CallError::Transport("it has stopped".into()))?;
                let report = match request {
                    PeerRequest::SendMessage(message) => {
                        engine.send_message(caller, *message).await.map(TaskReport::from)
                    }
                    PeerRequest::GetTask(task_id) => {
                        engine.get_task(caller, task_id, Some(0)).await.map(TaskReport::from)
                    }
                    PeerRequest::CancelTask(task_id) => {
                        engine.cancel_task(caller, task_id).await.map(TaskReport::from)
                    }
                };
                report.map_err(|error| CallError::ErrorResponse {
                    status: Default::default(),
                    code: None,
                    message: error.to_string(),
                })
            }
        }
    }
}

pub struct RemotePeer {
    pub settings: SubAgent,
    card_timeout: Duration,
    card: Mutex<CardState>,
}

#[derive(Clone)]
enum CardState {
    NotFetched,
    Unreachable,
    Fetched(Arc<RemoteAgent>, Instant),
}

impl RemotePeer {
    pub fn new(settings: &SubAgent, options: &SubAgentOptions) -> Arc<Self> {
        let card_timeout = Duration::from_millis(options.probe_timeout_ms);
        Arc::new(Self { settings: settings.clone(), card_timeout, card: Mutex::new(CardState::NotFetched) })
    }

    /// Fetches the card in the background.
    pub fn refresh_card(self: &Arc<Self>) {
        let remote = self.clone();
        tokio::spawn(async move { remote.fetch_card().await.ok() });
    }

    /// Waits only for the first fetch, so that an unreachable agent does not delay every new conversation.
    pub async fn get_cached_card(self: &Arc<Self>) -> Option<Arc<RemoteAgent>> {
        let card = self.card.lock().clone();
        match card {
            CardState::NotFetched => self.fetch_card().await.ok(),
            CardState::Unreachable => {
                self.refresh_card();
                None
            }
            CardState::Fetched(agent, fetch_time) => {
                if fetch_time.elapsed() > CARD_TTL {
                    self.refresh_card();
                }
                Some(agent)
            }
        }
    }

    async fn get_or_fetch_card(&self) -> Result<Arc<RemoteAgent>, CallError> {
        let card = self.card.lock().clone();
        if let CardState::Fetched(agent, _) = card { Ok(agent) } else { self.fetch_card().await }
    }

    async fn fetch_card(&self) -> Result<Arc<RemoteAgent>, CallError> {
        let SubAgent { name, agent_card_url, endpoint_url_override, .. } = &self.settings;
        let address = RemoteAgentAddress {
            url: endpoint_url_override.as_ref().unwrap_or(agent_card_url),
            is_pinned: endpoint_url_override.is_some(),
            credential: self.settings.get_credential(),
        };
        let result = timeout(self.card_timeout, RemoteAgent::discover(address)).await.unwrap_or_else(|_| {
            Err(CallError::Transport(format!(
                "its card did not arrive within {} ms",
                self.card_timeout.as_millis()
            )))
        });
        let result = result.map(Arc::new);
        let mut card = self.card.lock();
        match (&result, &*card) {
            (Ok(agent), _) => *card = CardState::Fetched(agent.clone(), Instant::now()),
            (Err(error), CardState::NotFetched) => {
                tracing::warn!("The sub-agent {name} cannot be reached, and will be tried again: {error}");
                *card = CardState::Unreachable;
            }
            (Err(_), _) => {}
        }
        result
    }
}
