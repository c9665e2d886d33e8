//! Resolves the URL and key to call. A key that is discovered instead of given is sent only to its own host.

use a2a_host_config::{Configuration, ServerSettings};
use a2a_host_daemon::{AgentRecord, HostRecord, KeySource};
use a2a_host_egress::Origin;
use a2a_host_protocol::client::Connection;
use anyhow::{Context, Result, anyhow, bail, ensure};
use url::Url;

use crate::args::{PathArgs, load_configuration, select_agent};

#[derive(clap::Args)]
pub struct EndpointArgs {
    /// Which agent, when the host serves several
    #[arg(long, global = true, value_name = "NAME")]
    pub agent: Option<String>,
    /// The host's URL [default: the host that is running on the data directory]
    #[arg(long, global = true, env = "A2A_HOST_URL", hide_env_values = true)]
    pub url: Option<String>,
    /// The bearer key. Other users can see flags, so prefer the variable
    #[arg(long, global = true, env = "A2A_HOST_KEY", hide_env_values = true)]
    key: Option<String>,
}

impl EndpointArgs {
    /// The agent's base URL, and a connection to it.
    pub fn connect(&self, paths: &PathArgs) -> Result<(String, Connection)> {
        let Endpoint { url, key } = resolve_endpoint(paths, self)?;
        let connection = Connection::for_host(&url, key.as_deref(), "give a key with --key or A2A_HOST_KEY");
        Ok((url, connection.map_err(|error| anyhow!(error))?))
    }
}

struct Endpoint {
    /// The agent's base URL, without a trailing slash.
    url: String,
    key: Option<String>,
}

fn resolve_endpoint(paths: &PathArgs, args: &EndpointArgs) -> Result<Endpoint> {
    let requested_url = args.url.as_deref().map(parse_url).transpose()?;
    let configuration = match paths.config[..] {
        [] => None,
        _ => Some(load_configuration(paths.config.clone())?),
    };
    let data_dir = paths.locate_data_dir()?;
    let running_host = HostRecord::read(&data_dir).filter(|running_host| {
        configuration.iter().flat_map(|loaded| &loaded.agents).all(|agent| running_host.has_agent(agent))
    });
    let is_running = running_host.is_some();
    let local_host = running_host.or_else(|| configuration.as_ref().map(derive_host_record));

    let (base, local_host) = match (requested_url.as_ref(), local_host) {
        (None, Some(local_host)) => (local_host.call_url.clone(), local_host),
        (Some(url), Some(local_host)) if let Some(base) = match_local_host(url, &local_host) => {
            (base, local_host)
        }
        (Some(url), _) => {
            let agent = args.agent.as_ref().map(|name| format!("/agents/{name}")).unwrap_or_default();
            return Ok(Endpoint {
                url: url.as_str().trim_end_matches('/').to_owned() + &agent,
                key: args.key.clone(),
            });
        }
        (None, None) => bail!(
            "no host is running on {}; start one with `a2a-host serve`, or give --url, --config or --data-dir",
            data_dir.path().display()
        ),
    };
    let (base, agent_in_url) =
        base.rsplit_once("/agents/").map_or((&*base, None), |(base, name)| (base, Some(name)));
    let only_file = configuration.as_ref().filter(|loaded| loaded.agents.len() == 1);
    let agent_name =
        args.agent.as_deref().or(agent_in_url).or(only_file.map(|loaded| &*loaded.agents[0].name));
    let agent = select_agent(&local_host.agents, |agent| &agent.name, agent_name)?;
    let key = match (&args.key, agent.key) {
        (Some(key), _) => Some(key.clone()),
        (None, KeySource::Configuration) => read_configured_key(agent)?,
        (None, KeySource::FirstStart) if is_running => data_dir.open_key_store().read_default_key()?,
        (None, _) => None,
    };
    let url = if local_host.agents.len() > 1 { format!("{base}/agents/{}", agent.name) } else { base.into() };
    Ok(Endpoint { url, key })
}

fn parse_url(input: &str) -> Result<Url> {
    input.parse::<Origin>().context("--url")?;
    let url = Url::parse(input)?;
    let is_plain = url.query().is_none() && url.fragment().is_none() && !url.authority().contains('@');
    ensure!(is_plain, "--url must have no user, query or fragment");
    Ok(url)
}

/// The record that `configuration` implies, for a host that runs on another data directory.
fn derive_host_record(configuration: &Configuration) -> HostRecord {
    let ServerSettings { port, tls, public_url, .. } = &configuration.server;
    let host = match configuration.server.get_unbracketed_hostname() {
        "0.0.0.0" => "127.0.0.1".into(),
        "::" => "[::1]".into(),
        address if address.contains(':') => format!("[{address}]"),
        name => name.into(),
    };
    let url = format!("{}://{host}:{port}", if tls.is_some() { "https" } else { "http" });
    HostRecord {
        call_url: public_url.as_ref().unwrap_or(&url).trim_end_matches('/').into(),
        url,
        agents: configuration.agents.iter().map(|agent| AgentRecord::new(agent, false)).collect(),
        shares_store: false,
        store_url: None,
    }
}

/// The URL to call, if `requested_url` points to `local_host`.
fn match_local_host(requested_url: &Url, local_host: &HostRecord) -> Option<String> {
    let (listener, public) = (Url::parse(&local_host.url).ok()?, Url::parse(&local_host.call_url).ok()?);
    let trim_url = |url: &Url| url.as_str().trim_end_matches('/').to_owned();
    // Behind a proxy, other paths of the same origin are other services.
    if requested_url.origin() == listener.origin()
        || format!("{}/", trim_url(requested_url)).starts_with(&format!("{}/", trim_url(&public)))
    {
        return Some(trim_url(requested_url));
    }
    let mut listener_url = requested_url.clone();
    listener_url.set_host(listener.host_str()).ok()?;
    let is_loopback = local_host.url.parse::<Origin>().ok()?.address()?.is_loopback();
    // `localhost` resolves to two addresses, and without TLS another process could be listening on the second.
    (is_loopback
        && requested_url.host_str() == Some("localhost")
        && listener_url.origin() == listener.origin())
    .then(|| trim_url(if requested_url.scheme() == "https" { requested_url } else { &listener_url }))
}

fn read_configured_key(agent: &AgentRecord) -> Result<Option<String>> {
    let loaded = load_configuration(agent.file.iter().map(Into::into).collect())
        .context("cannot read the key from the configuration; give --key or set A2A_HOST_KEY")?;
    Ok(loaded.agents.iter().flat_map(|agent| agent.settings.auth.keys.values()).next().cloned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_urls_of_the_local_host_match() {
        let (url, call_url) = ("http://127.0.0.1:3000".into(), "https://example.com/a2a".into());
        let local_host =
            HostRecord { url, call_url, agents: Vec::new(), shares_store: false, store_url: None };
        for (requested_url, expected) in [
            ("http://127.0.0.1:3000/", Some("http://127.0.0.1:3000")),
            ("http://localhost:3000/agents/a", Some("http://127.0.0.1:3000/agents/a")),
            ("https://example.com/a2a/", Some("https://example.com/a2a")),
            ("https://example.com/a2a-other", None),
            ("https://example.com/a2a/../other", None),
            ("http://example.com/a2a", None),
            ("http://example.com:3000", None),
            ("http://127.0.0.1:3001", None),
            ("http://localhost:3001", None),
        ] {
            assert_eq!(
                match_local_host(&parse_url(requested_url).unwrap(), &local_host).as_deref(),
                expected,
                "{requested_url}"
            );
        }
    }
}
