//! A child's only routes to the network: an HTTP proxy, a relay for each key, the host's services, and a port
//! forward for each granted loopback origin.
//!
//! In a network namespace, the launcher opens the listeners and passes them to the host, so no outside
//! process can connect to them. Otherwise they are on the host's loopback interface, and Landlock port rules
//! deny them to other instances' children.

mod endpoint;
mod inbound;
mod listener;
mod root_certificates;
mod service;
mod tunnel;

use std::collections::BTreeMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, OnceLock};

use a2a_host_egress::{Client, Policy, ScopedKey};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

pub use self::endpoint::{DenialCallback, OriginApprover, build_text_response};
use self::endpoint::{EndpointKind, ProxyEndpoint};
pub(crate) use self::inbound::InboundPort;
use self::listener::{bind_loopback, register_listener};
use self::root_certificates::RootBundle;
pub use self::service::Service;

/// Above Linux's ephemeral port range.
const FIRST_NAMESPACE_PORT: u16 = 61_000;

/// With update checks, a command such as `npm test` would pause its task to request access to the registry.
const DISABLED_UPDATE_CHECKS: [(&str, &str); 2] =
    [("npm_config_update_notifier", "false"), ("PIP_DISABLE_PIP_VERSION_CHECK", "1")];

static HOST_PORT: AtomicU16 = AtomicU16::new(0);

/// Registers the port on which the host listens. No child can connect to it, even with a grant, so no child
/// can approve its own permission request.
pub fn set_host_port(port: u16) {
    HOST_PORT.store(port, Ordering::Relaxed);
}

pub(crate) struct Proxy {
    endpoints: Vec<(SocketAddr, Arc<ProxyEndpoint>)>,
    has_namespaces: bool,
    root_bundle: RootBundle,
    _listener_tasks: JoinSet<()>,
}

/// The fields of the sandbox's specification that configure its proxy.
pub(crate) struct ProxyConfig<'a> {
    pub policy: &'a Policy,
    pub keys: &'a BTreeMap<String, ScopedKey>,
    pub services: &'a BTreeMap<String, Service>,
    pub on_denial: &'a DenialCallback,
    /// Receives the root certificate bundle.
    pub temporary_directory: &'a Path,
}

impl Proxy {
    pub fn new(config: &ProxyConfig<'_>, has_namespaces: bool) -> io::Result<Self> {
        let host_port = HOST_PORT.load(Ordering::Relaxed);
        let client = Client::new(config.policy.clone().with_own_port_denied(host_port));
        let create_endpoint = |kind| {
            let (client, on_denial) = (client.clone(), config.on_denial.clone());
            Arc::new(ProxyEndpoint { kind, client, on_denial, evictions: Arc::new(Semaphore::new(0)) })
        };
        let public_client = Client::new(Policy::public_only().with_own_port_denied(host_port));
        let proxy =
            EndpointKind::HttpProxy { approver: OnceLock::new(), public_client: Box::new(public_client) };

        // Programs bypass the proxy for loopback addresses, so these origins must be forwarded at their
        // original ports.
        let loopback: BTreeMap<_, _> = (client.policy().loopback_origins())
            .filter(|(origin, _)| origin.port() != host_port)
            .map(|(origin, address)| (SocketAddr::new(address, origin.port()), origin.clone()))
            .collect();
        let mut free_ports = (FIRST_NAMESPACE_PORT..=u16::MAX)
            .filter(|port| loopback.keys().all(|address| address.port() != *port));

        let mut endpoints = Vec::new();
        let mut listener_tasks = JoinSet::new();
        let relays = config
            .keys
            .iter()
            .map(|(name, key)| EndpointKind::Relay { name: name.clone(), key: key.clone() });
        let services = config
            .services
            .iter()
            .map(|(name, service)| EndpointKind::Service(name.clone(), service.clone()));
        for endpoint in [proxy].into_iter().chain(relays).chain(services).map(create_endpoint) {
            let address = if has_namespaces {
                (Ipv4Addr::LOCALHOST, free_ports.next().ok_or(io::ErrorKind::AddrInUse)?).into()
            } else {
                let listener = bind_loopback()?;
                let address = listener.local_addr()?;
                listener_tasks.spawn(endpoint.clone().serve_listener(listener));
                address
            };
            endpoints.push((address, endpoint));
        }
        endpoints.extend(
            loopback
                .into_iter()
                .map(|(address, origin)| (address, create_endpoint(EndpointKind::Forward(origin)))),
        );
        Ok(Self {
            endpoints,
            has_namespaces,
            root_bundle: RootBundle::create(config.temporary_directory)?,
            _listener_tasks: listener_tasks,
        })
    }

    /// Only the first call has an effect.
    pub fn set_origin_approver(&self, new_approver: Arc<dyn OriginApprover>) {
        for (_, endpoint) in &self.endpoints {
            if let EndpointKind::HttpProxy { approver, .. } = &endpoint.kind {
                approver.get_or_init(|| new_approver.clone());
            }
        }
    }

    pub fn list_addresses(&self) -> Vec<SocketAddr> {
        self.endpoints.iter().map(|(address, _)| *address).collect()
    }

    pub fn list_relay_origins(&self) -> BTreeMap<String, String> {
        self.list_origins(|kind| if let EndpointKind::Relay { name, .. } = kind { Some(name) } else { None })
    }

    pub fn list_service_origins(&self) -> BTreeMap<String, String> {
        self.list_origins(|kind| if let EndpointKind::Service(name, _) = kind { Some(name) } else { None })
    }

    fn list_origins(&self, get_name: impl Fn(&EndpointKind) -> Option<&String>) -> BTreeMap<String, String> {
        let format_origin = |(address, endpoint): &(SocketAddr, Arc<ProxyEndpoint>)| {
            Some((get_name(&endpoint.kind)?.clone(), format!("http://{address}")))
        };
        self.endpoints.iter().filter_map(format_origin).collect()
    }

    /// The proxy variables are in both upper and lower case, because programs differ in which they read.
    pub fn list_variables(&self) -> impl Iterator<Item = (String, String)> {
        let proxies = self
            .endpoints
            .iter()
            .filter(|(_, endpoint)| matches!(endpoint.kind, EndpointKind::HttpProxy { .. }));
        proxies
            .flat_map(|(address, _)| {
                ["HTTP_PROXY", "HTTPS_PROXY"].map(|name| (name, format!("http://{address}")))
            })
            .chain([("NO_PROXY", "127.0.0.1,localhost,::1".into())])
            .flat_map(|(name, value)| [(name.to_lowercase(), value.clone()), (name.into(), value)])
            // Node.js ignores the proxy variables without this one.
            .chain([("NODE_USE_ENV_PROXY".into(), "1".into())])
            .chain(self.root_bundle.list_variables())
            .chain(DISABLED_UPDATE_CHECKS.map(|(name, value)| (name.into(), value.into())))
    }

    /// Serves the listeners that a launcher opened, in the order of [`Self::list_addresses`].
    pub fn serve_listeners(
        &self,
        listeners: impl Iterator<Item = std::net::TcpListener>,
    ) -> io::Result<JoinSet<()>> {
        let mut tasks = JoinSet::new();
        for (listener, (_, endpoint)) in listeners.zip(&self.endpoints) {
            tasks.spawn(endpoint.clone().serve_listener(register_listener(listener)?));
        }
        Ok(tasks)
    }

    pub fn allocate_inbound_port(&self) -> io::Result<InboundPort> {
        InboundPort::new(self.has_namespaces)
    }
}
