//! The state of one instance's sub-agent server.

use std::sync::{Arc, Weak};

use a2a_host_contract::Skill;
use a2a_host_domain::TaskHeader;
use a2a_host_domain::executor::Turn;
use a2a_host_engine::Engine;
use futures::FutureExt;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::catalog::{Catalog, discover_targets};
use super::id_signer::IdSigner;
use super::peer::SubAgentSet;
use super::remote_task::RemoteTaskTable;

pub struct SubAgentServer {
    pub(super) engine: Weak<Engine>,
    pub(super) sub_agents: Arc<SubAgentSet>,
    pub(super) signer: IdSigner,
    pub(super) catalog: Mutex<Catalog>,
    pub(super) remote_tasks: RemoteTaskTable,
    pub(super) active_turn: Mutex<Option<ActiveTurn>>,
    local_skills: Vec<Skill>,
}

#[derive(Clone)]
pub struct ActiveTurn {
    pub turn: Arc<dyn Turn>,
    pub header: Arc<TaskHeader>,
    /// Canceled when the turn ends.
    pub ended: CancellationToken,
}

/// Detaches the turn on drop.
pub struct TurnGuard(Arc<SubAgentServer>);

impl SubAgentServer {
    pub(super) fn new(
        engine: Weak<Engine>,
        sub_agents: Arc<SubAgentSet>,
        local_skills: Vec<Skill>,
        signer: IdSigner,
    ) -> Self {
        let (catalog, remote_tasks, active_turn) = Default::default();
        Self { engine, sub_agents, signer, catalog, remote_tasks, active_turn, local_skills }
    }

    pub(super) async fn refresh_catalog(&self) {
        let targets = discover_targets(&self.sub_agents.remotes, &self.local_skills).await;
        self.catalog.lock().extend(targets);
    }

    /// Tool calls are accepted only while a turn is attached.
    pub fn attach_turn(self: Arc<Self>, turn: Arc<dyn Turn>) -> TurnGuard {
        let header = self.engine.upgrade().and_then(|engine| engine.find_task_header(&turn.info().task_id));
        *self.active_turn.lock() =
            header.map(|header| ActiveTurn { turn, header, ended: CancellationToken::new() });
        TurnGuard(self)
    }
}

/// A turn that was stopped permanently cancels its remote tasks. Otherwise a later turn may still query them.
impl Drop for TurnGuard {
    fn drop(&mut self) {
        let server = &self.0;
        let Some(ActiveTurn { turn, header, ended }) = server.active_turn.lock().take() else { return };
        ended.cancel();
        if turn.wait_for_cancel().now_or_never().is_none() {
            return;
        }
        if server.engine.upgrade().is_some_and(|engine| engine.is_task_suspended(header.id)) {
            server.remote_tasks.cancel_with_parent(server.engine.clone(), &header);
        } else {
            server.remote_tasks.cancel_children(header.id);
        }
    }
}
