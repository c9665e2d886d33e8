//! The mock implementation of the `backends` interface.

use super::state::{BackendsState, STATE, require_grant};
use crate::bindings::a2a_host::plugin::backends::{Candidate, Lineup, LineupRequest, Standing};
use crate::bindings::a2a_host::plugin::types::Error as WireError;
use crate::{Error, Result};

fn with_backends<T>(call: impl FnOnce(&mut BackendsState) -> Result<T>) -> Result<T, WireError> {
    Ok(STATE.with_borrow_mut(|state| {
        require_grant(!state.needs.backends.is_empty(), "a backend")?;
        call(&mut state.backends)
    })?)
}

pub fn query(_request: &str) -> Result<String, WireError> {
    with_backends(|backends| {
        backends.query_results.pop_front().ok_or_else(|| Error::internal("no query result is scripted"))
    })
}

pub fn get_lineup(request: &LineupRequest) -> Result<Lineup, WireError> {
    with_backends(|backends| {
        let find = |(name, _): &(String, _)| {
            let found = backends.candidates.iter().find(|candidate| candidate.backend == *name).cloned();
            found.unwrap_or(Candidate { standing: Standing::Missing, ..Candidate::named(name) })
        };
        let targets = request.targets.as_ref().map(|targets| targets.iter().map(find).collect());
        let candidates = targets.unwrap_or_else(|| backends.candidates.clone());
        backends.ticket += 1;
        Ok(Lineup { candidates, ticket: backends.ticket - 1, time: "1970-01-01T00:00:00.000Z".into() })
    })
}

pub(super) fn pop_delegation_result() -> Result<String, WireError> {
    with_backends(|backends| {
        Ok(serde_json::to_string(&backends.delegations.pop_front().transpose()?.unwrap_or_default())?)
    })
}
