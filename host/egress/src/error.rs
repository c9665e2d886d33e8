use std::error::Error;
use std::net::IpAddr;

use crate::{AddressClass, InvalidInput, Origin};

/// The reason that a request got no response. No message contains a path or a query, which may hold tokens.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum EgressError {
    #[error(transparent)]
    Invalid(#[from] InvalidInput),
    #[error("{0} is not a granted origin")]
    NotGranted(Origin),
    #[error("{origin} resolves to {address}, which is {class}")]
    Address { origin: Origin, address: IpAddr, class: AddressClass },
    #[error("{0} has a local name, which the proxy could resolve to a private address")]
    LocalName(Origin),
    #[error("{0} is this host's own endpoint")]
    OwnEndpoint(Origin),
    #[error("cannot resolve the name of {origin}: {cause}")]
    Resolve { origin: Origin, cause: String },
    #[error("cannot connect to {origin}: {cause}")]
    Connect { origin: Origin, cause: String, is_refused: bool },
    #[error("cannot set up TLS with {origin}: {cause}")]
    Tls { origin: Origin, cause: String },
    #[error("the request to {origin} failed: {cause}")]
    Http { origin: Origin, cause: String },
}

impl EgressError {
    /// Whether the policy denied the request, as opposed to a network error.
    pub fn is_denial(&self) -> bool {
        matches!(self, Self::NotGranted(_) | Self::Address { .. } | Self::LocalName(_) | Self::OwnEndpoint(_))
    }
}

/// Formats an error with its sources, because hyper's outermost message rarely names the cause.
pub fn format_error_chain(error: &(dyn Error + 'static)) -> String {
    let mut messages: Vec<_> = iterate_sources(error).map(ToString::to_string).collect();
    messages.dedup();
    messages.join(": ")
}

pub(crate) fn iterate_sources<'a>(
    error: &'a (dyn Error + 'static),
) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}
