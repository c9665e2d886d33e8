//! Entry points for tests/fuzz, which opens no sockets.

use std::net::Ipv4Addr;
use std::sync::Arc;

use a2a_host_domain::{Error, Text};
use a2a_host_engine::Engine;
use a2a_host_protocol::{Binding, Body, MANAGEMENT_PATH};
use bytes::Bytes;
use http::Response;
use http::request::Parts;

use crate::a2a_handler::{self, A2aRequest};
use crate::error::ServerError;
pub use crate::http::base_url::BaseUrlResolver;
pub use crate::http::host_policy::{HostPolicy, ListenerInfo};
use crate::plugin_admin::{GrantRequest, JsonFuture, PluginAdmin};
use crate::request_context::{ConnectionInfo, RequestContext};
use crate::routes::admin::tasks;
use crate::state::{AgentRegistry, ServerOptions};

/// Serves one agent without a listener. Every request is from [`crate::keys::ANONYMOUS_CALLER`].
pub struct InProcessServer(RequestContext);

impl InProcessServer {
    pub fn new(engine: Arc<Engine>) -> Result<Self, ServerError> {
        let listener = ListenerInfo { url: "http://agent.test:80".into(), is_loopback: false, no_auth: true };
        let options = ServerOptions {
            data_dir: "/nonexistent".into(),
            no_auth: true,
            secrets: Default::default(),
            plugins: Box::new(NoPlugins),
        };
        let agents = AgentRegistry::new(&engine.get_snapshot().settings.server, listener, options)?;
        agents.replace(vec![(Text::new(engine.id()), engine)])?;
        let connection = Arc::new(ConnectionInfo { agents, peer: Ipv4Addr::LOCALHOST.into() });
        Ok(Self(RequestContext::new(connection, None)))
    }

    /// None unless the path is that of an A2A binding or of the operator's task API.
    pub async fn handle_request(&self, head: Parts, body: Bytes) -> Option<Response<Body>> {
        if head.uri.path().starts_with(MANAGEMENT_PATH) {
            return Some(tasks::handle_request(&head, &self.0).await);
        }
        let (binding, subpath) = Binding::from_path(head.uri.path())?;
        let request = A2aRequest { binding, subpath: subpath.into(), head, body };
        Some(a2a_handler::handle_request(request, &self.0).await)
    }
}

struct NoPlugins;

impl PluginAdmin for NoPlugins {
    fn list_plugins(&self, _: Arc<Engine>) -> JsonFuture<'_> {
        Box::pin(async { Err(Error::Unavailable("There is no plugin registry".into())) })
    }

    fn grant_permissions(&self, engine: Arc<Engine>, _: GrantRequest) -> JsonFuture<'_> {
        self.list_plugins(engine)
    }
}
