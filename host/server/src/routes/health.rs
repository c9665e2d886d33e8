//! The liveness and readiness probes, which need no authentication.

use axum::{Extension, Json};
use http::StatusCode;
use serde_json::{Value, json};

use crate::request_context::RequestContext;

pub async fn get_health(Extension(context): Extension<RequestContext>) -> Json<Value> {
    Json(match context.select_agent(None) {
        Ok(agent) => {
            json!({"status": "healthy", "agent": agent.engine.get_snapshot().settings.agent_card.name})
        }
        Err(_) => json!({"status": "healthy"}),
    })
}

/// Omits the cause of a failure, which `/status` shows to operators.
pub async fn get_readiness(Extension(context): Extension<RequestContext>) -> (StatusCode, Json<Value>) {
    for agent in context.list_candidate_agents() {
        if !agent.is_ready().await {
            return (StatusCode::SERVICE_UNAVAILABLE, Json(json!({"status": "unavailable"})));
        }
    }
    (StatusCode::OK, Json(json!({"status": "ready"})))
}
