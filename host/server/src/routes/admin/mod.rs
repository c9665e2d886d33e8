//! The operator API, which the console and the CLI use.

pub mod plugins;
pub mod status;
pub mod tasks;

use a2a_host_domain::Error;
use http::request::Parts;

use crate::request_context::{AuthorizedCall, RequestContext};

/// Authorizes an operator of the one agent that the path selects.
pub async fn authorize_operator<'a>(
    context: &'a RequestContext,
    head: &Parts,
) -> Result<AuthorizedCall<'a>, Error> {
    let call = context.authorize(head, None).await?;
    if call.caller.operator { Ok(call) } else { Err(create_operator_required_error()) }
}

/// The candidate agents of which the caller is an operator. Fails if there is none.
pub async fn list_operated_agents<'a>(
    context: &'a RequestContext,
    head: &Parts,
) -> Result<Vec<AuthorizedCall<'a>>, Error> {
    let mut calls = Vec::new();
    for agent in context.list_candidate_agents() {
        let operator = context.authenticate(agent, head).await.ok().filter(|caller| caller.operator);
        calls.extend(operator.map(|caller| AuthorizedCall { agent, caller }));
    }
    if calls.is_empty() {
        context.authenticate_with_any_agent(head).await?;
        return Err(create_operator_required_error());
    }
    Ok(calls)
}

fn create_operator_required_error() -> Error {
    Error::Forbidden("This route is for operators".into())
}
