//! The server's state. The agents being served are replaced as a whole, so that a request sees a consistent
//! set.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use a2a_host_config::{ServerSettings, Settings};
use a2a_host_domain::Text;
use a2a_host_domain::secrets::SecretMasker;
use a2a_host_engine::Engine;
use a2a_host_engine::in_flight::ByteLimits;
use arc_swap::ArcSwap;
use tokio_rustls::TlsAcceptor;
use tokio_util::task::TaskTracker;

use crate::auth::{ApiKeyCache, Authenticator, HostCredentials, RateLimiter, SessionStore};
use crate::card_cache::CardCache;
use crate::error::ServerError;
use crate::http::base_url::BaseUrlResolver;
use crate::http::host_policy::{HostPolicy, ListenerInfo};
use crate::http::tls;
use crate::keys::KeyStore;
use crate::plugin_admin::PluginAdmin;

/// Readiness is cached, because a check writes to the store and needs no authentication.
const READINESS_TTL: Duration = Duration::from_millis(250);

pub struct ServerOptions {
    pub data_dir: PathBuf,
    pub no_auth: bool,
    /// The default key is added to this masker whenever the key is read.
    pub secrets: SecretMasker,
    pub plugins: Box<dyn PluginAdmin>,
}

/// The state that lasts as long as the listener.
pub struct ServerState {
    pub listener: ListenerInfo,
    pub credentials: HostCredentials,
    pub plugins: Box<dyn PluginAdmin>,
    pub header_timeout: Duration,
    pub started_at: Instant,
    pub connections: TaskTracker,
}

/// The state that a configuration reload replaces.
pub struct ServerSnapshot {
    pub host_policy: HostPolicy,
    pub base_url_resolver: BaseUrlResolver,
    pub tls: Option<TlsAcceptor>,
    pub heartbeat_interval: Duration,
    pub max_body_mb: usize,
    pub byte_limits: ByteLimits,
    pub max_connections: usize,
    /// Keyed by source address.
    pub keyless_rate_limiter: RateLimiter,
    pub agents: BTreeMap<Text, Arc<Agent>>,
}

pub struct Agent {
    pub name: Text,
    pub engine: Arc<Engine>,
    pub authenticator: Authenticator,
    pub rate_limiter: RateLimiter,
    pub cards: CardCache,
    cached_readiness: tokio::sync::Mutex<Option<(Instant, bool)>>,
}

impl Agent {
    fn new(name: Text, engine: Arc<Engine>, previous: Option<&Self>) -> Result<Self, ServerError> {
        let settings = engine.get_snapshot().settings.clone();
        Ok(Self {
            authenticator: Authenticator::new(&settings.auth, previous.map(|agent| &agent.authenticator))?,
            rate_limiter: RateLimiter::new(
                settings.limits.requests_per_second,
                "each caller",
                previous.map(|agent| &agent.rate_limiter),
            ),
            cards: CardCache::new(&settings)?,
            cached_readiness: Default::default(),
            name,
            engine,
        })
    }

    pub async fn is_ready(&self) -> bool {
        let mut cached = self.cached_readiness.lock().await;
        if let Some((_, is_ready)) = cached.filter(|(checked_at, _)| checked_at.elapsed() < READINESS_TTL) {
            return is_ready;
        }
        let is_ready = self.engine.check_ready().await.is_ok();
        *cached = Some((Instant::now(), is_ready));
        is_ready
    }
}

impl ServerSnapshot {
    fn new(
        listener: &ListenerInfo,
        settings: &ServerSettings,
        previous: Option<&Self>,
    ) -> Result<Self, ServerError> {
        Ok(Self {
            base_url_resolver: BaseUrlResolver::new(settings, &listener.url)?,
            host_policy: HostPolicy::new(settings, listener)?,
            heartbeat_interval: Duration::from_millis(settings.heartbeat_ms),
            tls: settings.tls.as_ref().map(tls::create_acceptor).transpose()?,
            max_body_mb: settings.max_body_mb,
            byte_limits: previous.map_or_else(
                || ByteLimits::new(settings.max_in_flight_mb << 20),
                |snapshot| snapshot.byte_limits.clone(),
            ),
            max_connections: settings.max_connections,
            keyless_rate_limiter: RateLimiter::new(
                settings.keyless_requests_per_second,
                "each address without a valid key",
                previous.map(|snapshot| &snapshot.keyless_rate_limiter),
            ),
            agents: BTreeMap::new(),
        })
    }
}

/// A handle to the set of agents that a [`Server`](crate::Server) serves.
#[derive(Clone)]
pub struct AgentRegistry {
    pub(crate) state: Arc<ServerState>,
    pub(crate) snapshot: Arc<ArcSwap<ServerSnapshot>>,
}

impl AgentRegistry {
    pub(crate) fn new(
        settings: &ServerSettings,
        listener: ListenerInfo,
        options: ServerOptions,
    ) -> Result<Self, ServerError> {
        let credentials = HostCredentials {
            sessions: SessionStore::new(&options.data_dir),
            api_keys: ApiKeyCache::open(KeyStore::new(options.data_dir), options.secrets)?,
            allows_anonymous: options.no_auth,
        };
        let snapshot = Arc::new(ArcSwap::from_pointee(ServerSnapshot::new(&listener, settings, None)?));
        let state = Arc::new(ServerState {
            listener,
            credentials,
            plugins: options.plugins,
            header_timeout: Duration::from_millis(settings.header_timeout_ms),
            started_at: Instant::now(),
            connections: TaskTracker::new(),
        });
        Ok(Self { state, snapshot })
    }

    /// Serves `agents` from now on, with their engines' current settings, so call it again after an engine
    /// reloads. On an error, nothing changes.
    pub fn replace(&self, agents: Vec<(Text, Arc<Engine>)>) -> Result<(), ServerError> {
        let old = self.snapshot.load();
        let (_, first_engine) =
            agents.first().ok_or_else(|| ServerError::invalid_setting("--config", "names no agent"))?;
        let settings = first_engine.get_snapshot().settings.clone();
        let mut new = ServerSnapshot::new(&self.state.listener, &settings.server, Some(&old))?;
        if new.tls.is_some() != old.tls.is_some() {
            // The listener's scheme is fixed until a restart.
            new.tls.clone_from(&old.tls);
        }
        for (name, engine) in agents {
            let agent = Agent::new(name.clone(), engine, old.agents.get(&name).map(Arc::as_ref))?;
            new.agents.insert(name, Arc::new(agent));
        }
        new.byte_limits.set_max_bytes(settings.server.max_in_flight_mb << 20);
        let api_keys = &self.state.credentials.api_keys;
        api_keys.refresh();
        self.snapshot.store(Arc::new(new));
        api_keys.revision.increment();
        Ok(())
    }
}

/// Returns the error that [`Server::bind`](crate::Server::bind) or [`AgentRegistry::replace`] would return
/// for `settings`, without using the network.
pub fn validate_settings(settings: &Settings) -> Result<(), ServerError> {
    settings.server.tls.as_ref().map(tls::create_acceptor).transpose()?;
    HostPolicy::new(&settings.server, &ListenerInfo::default())?;
    Authenticator::new(&settings.auth, None)?;
    CardCache::new(settings).map(drop)
}
