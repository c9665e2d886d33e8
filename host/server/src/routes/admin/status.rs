//! `/status` and `/api/backends`.

use a2a_host_domain::Error;
use a2a_host_domain::contract::Range;
use axum::Extension;
use axum::extract::Query;
use axum::response::Response;
use http::request::Parts;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{authorize_operator, list_operated_agents};
use crate::http::responses::encode_result;
use crate::request_context::{AuthorizedCall, RequestContext};

#[derive(Deserialize)]
struct BackendsQuery {
    #[serde(default)]
    range: Range,
}

pub async fn get_status(Extension(context): Extension<RequestContext>, head: Parts) -> Response {
    let status = async {
        let mut agents = Map::new();
        for call in list_operated_agents(&context, &head).await? {
            agents.insert(call.agent.name.to_string(), describe_agent(&call).await);
        }
        Ok(json!({
            "version": env!("CARGO_PKG_VERSION"),
            "uptimeSeconds": context.state().started_at.elapsed().as_secs(),
            "connections": context.state().connections.len(),
            "agents": agents,
        }))
    };
    encode_result(&head, status.await)
}

pub async fn get_backends(Extension(context): Extension<RequestContext>, head: Parts) -> Response {
    let overview = async {
        let AuthorizedCall { agent, caller } = authorize_operator(&context, &head).await?;
        let Query(BackendsQuery { range }) =
            Query::try_from_uri(&head.uri).map_err(|error| Error::InvalidParams(error.body_text()))?;
        agent.engine.get_backends_overview(&caller, range).await
    };
    encode_result(&head, overview.await)
}

async fn describe_agent(AuthorizedCall { agent, caller }: &AuthorizedCall<'_>) -> Value {
    let readiness_error = agent.engine.check_ready().await.err().map(|error| error.to_string());
    let snapshot = agent.engine.get_snapshot();
    let backend_set = &snapshot.backend_set;
    let [backends, skills] = [&backend_set.backends, &backend_set.skills].map(|plugins| {
        let entries = plugins.iter().map(|(name, backend)| {
            let manifest = &backend.info().manifest;
            (name.to_string(), json!({"plugin": manifest.name, "version": manifest.version}))
        });
        entries.collect::<Map<_, _>>()
    });
    json!({
        "caller": caller.name,
        "ready": readiness_error.is_none(),
        "problem": readiness_error,
        "backend": backend_set.default.info().name,
        "backends": backends,
        "skills": skills,
    })
}
