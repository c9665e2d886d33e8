//! The server's part of OmniRoute compatibility. The wire formats are in
//! `a2a_host_protocol::compat::omniroute`.

use a2a_host_domain::{Error, Text};
use a2a_host_engine::{AgentSnapshot, get_requested_skill};
use a2a_host_protocol::Operation;

/// The caller that holds the key from `OMNIROUTE_API_KEY`, which OmniRoute's clients may send without
/// `Bearer`.
pub const CALLER_NAME: &str = "omniroute";

/// Serves the card with OmniRoute's fields.
pub const CARD_PATH: &str = "/.well-known/agent.json";
pub const CARD_CACHE_CONTROL: &str = "public, max-age=3600";

const DEFAULT_SKILL: &str = "smart-routing";

/// Routes a message that names no skill to [`DEFAULT_SKILL`], if the agent has that skill.
pub fn apply_default_skill(mut operation: Operation, snapshot: &AgentSnapshot) -> Result<Operation, Error> {
    if let Operation::Send(request) | Operation::Stream { request, .. } = &mut operation
        && snapshot.backend_set.skills.contains_key(DEFAULT_SKILL)
        && get_requested_skill(request)?.is_none()
    {
        request.skill = Some(Text::new_static(DEFAULT_SKILL));
    }
    Ok(operation)
}
