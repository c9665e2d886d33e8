//! Tracks which of an instance's MCP servers failed to start, and warns each task that lacks their tools.

use std::collections::BTreeMap;
use std::sync::Arc;

use a2a_host_domain::executor::Turn;
use parking_lot::Mutex;

#[derive(Default)]
pub struct ServerHealth(Mutex<HealthState>);

#[derive(Default)]
struct HealthState {
    /// By server name.
    errors: BTreeMap<String, String>,
    turn: Option<Arc<dyn Turn>>,
}

/// Detaches the turn on drop.
pub struct TurnGuard(Arc<ServerHealth>);

impl Drop for TurnGuard {
    fn drop(&mut self) {
        self.0.0.lock().turn = None;
    }
}

impl ServerHealth {
    pub fn attach_turn(self: Arc<Self>, turn: Arc<dyn Turn>) -> TurnGuard {
        let mut state = self.0.lock();
        state.errors.iter().for_each(|(name, error)| report_error(&*turn, name, error));
        state.turn = Some(turn);
        TurnGuard(self.clone())
    }

    pub fn record(&self, name: &str, result: Result<(), String>) {
        let mut state = self.0.lock();
        let Err(error) = result else { return drop(state.errors.remove(name)) };
        if state.errors.insert(name.into(), error.clone()).is_none() {
            tracing::warn!("mcp.{name}: the server failed to start: {error}");
            state.turn.iter().for_each(|turn| report_error(&**turn, name, &error));
        }
    }

    pub fn get_result(&self, name: &str) -> Result<(), String> {
        self.0.lock().errors.get(name).cloned().map_or(Ok(()), Err)
    }
}

fn report_error(turn: &dyn Turn, name: &str, error: &str) {
    let message = format!("The MCP server {name} failed to start, so its tools are unavailable: {error}");
    // This fails only if the task has been stopped.
    turn.report_warning(&message).ok();
}
