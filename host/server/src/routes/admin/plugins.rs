//! `/api/plugins`: lists an agent's plugins, and grants them permissions.

use a2a_host_domain::Error;
use axum::Extension;
use axum::body::Body;
use axum::response::Response;
use http::request::Parts;

use super::authorize_operator;
use crate::http::responses::encode_result;
use crate::request_context::RequestContext;
use crate::routes::read_small_body;

pub async fn list_plugins(Extension(context): Extension<RequestContext>, head: Parts) -> Response {
    let plugins = async {
        let engine = authorize_operator(&context, &head).await?.agent.engine.clone();
        context.state().plugins.list_plugins(engine).await
    };
    encode_result(&head, plugins.await)
}

pub async fn grant_permissions(
    Extension(context): Extension<RequestContext>,
    head: Parts,
    body: Body,
) -> Response {
    let granted = async {
        let engine = authorize_operator(&context, &head).await?.agent.engine.clone();
        for agent in context.snapshot.agents.values() {
            if !context.authenticate(agent, &head).await.is_ok_and(|caller| caller.operator) {
                return Err(Error::Forbidden(
                    "A grant holds for every agent, so it takes an operator of them all".into(),
                ));
            }
        }
        let request = serde_json::from_slice(&read_small_body(&context, body).await?).map_err(|error| {
            Error::InvalidParams(format!("The body must be {{name, digest, rights}}: {error}"))
        })?;
        context.state().plugins.grant_permissions(engine, request).await
    };
    encode_result(&head, granted.await)
}
