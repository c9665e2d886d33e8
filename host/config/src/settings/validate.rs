//! The constraints that types do not express: ranges, formats, and dependencies between keys.

use std::collections::{HashMap, HashSet};

use url::Url;

use super::{AuthSettings, BackendSettings, CardSettings, Confinement, ServerSettings, Settings};
use crate::checks::{
    MAX_COUNT, MAX_MB, YEAR_MS, check_each, check_not_blank, check_one_of, check_range, check_workspace_path,
    is_host, is_ip_range, is_name_character, parse_http_url, require,
};
use crate::error::{CheckResult, KeyError};

const PROTOCOL_VERSIONS: [&str; 2] = ["1.0", "0.3"];
const LOG_LEVELS: [&str; 6] = ["off", "error", "warn", "info", "debug", "trace"];

pub(crate) fn validate_settings(settings: &Settings) -> CheckResult {
    if let Some(name) = &settings.name {
        let is_valid =
            name.starts_with(|c| c != '.') && name.len() <= 64 && name.chars().all(is_name_character);
        require("name", is_valid, "use 1 to 64 letters, digits, `-`, `_` or `.`, with no dot first")?;
    }
    validate_card(&settings.agent_card)?;
    validate_server(&settings.server)?;
    validate_auth(&settings.auth)?;
    validate_ranges(settings)?;
    super::tools::validate_tools(settings)?;
    settings.events.validate()?;
    settings.otel.validate()?;
    settings.interactions.validate()?;
    check_workspace_path("context.file", &settings.context.file, "context.md")?;
    settings.workspace.validate()?;
    super::provider::validate_providers(settings)?;
    check_one_of("logging.level", &settings.logging.level, &LOG_LEVELS)?;
    if let Some(url) = &settings.store.url {
        let is_supported = url == "memory"
            || ["sqlite:", "postgres://", "postgresql://"]
                .iter()
                .any(|scheme| url.strip_prefix(scheme).is_some_and(|rest| !rest.is_empty()));
        require("store.url", is_supported, "expected `memory`, `sqlite:PATH` or `postgres://...`")?;
    }
    check_each("push.allow", &settings.push.allow, |key, target| {
        let is_valid = is_ip_range(target) || is_host(target) || parse_http_url(key, target).is_ok();
        require(key, is_valid, "expected a host name, an address, a CIDR range or an origin")
    })?;
    if let Confinement::Wrapper(command) = &settings.children.confinement {
        check_not_blank("children.confinement.wrapper", command.first().map_or("", String::as_str))?;
    }
    settings.backend.iter().try_for_each(|name| check_not_blank("backend", name))?;
    for (block, entries) in [("backends", &settings.backends), ("skills", &settings.skills)] {
        for (name, entry) in entries {
            require(block, !name.trim().is_empty(), "an entry has an empty name")?;
            validate_backend(&format!("{block}.{name}"), entry)?;
        }
    }
    Ok(())
}

fn validate_ranges(settings: &Settings) -> CheckResult {
    let Settings { server, store, limits, session, timeouts, push, .. } = settings;
    check_range("server.maxBodyMb", server.max_body_mb, 1, 2047)?;
    check_range("server.maxInFlightMb", server.max_in_flight_mb, 1, MAX_MB)?;
    check_range("server.maxConnections", server.max_connections, 1, MAX_COUNT)?;
    check_range(
        "server.keylessRequestsPerSecond",
        server.keyless_requests_per_second as usize,
        1,
        MAX_COUNT,
    )?;
    check_range("server.headerTimeoutMs", server.header_timeout_ms, 1, YEAR_MS)?;
    check_range("server.heartbeatMs", server.heartbeat_ms, 1, YEAR_MS)?;
    check_range("store.memoryMb", store.memory_mb, 1, MAX_MB)?;
    check_range("store.leaseMs", store.lease_ms, 500, YEAR_MS)?;
    require("store.retention.days", store.retention.days >= 0.0, "expected 0 or more")?;
    check_range("limits.requestsPerSecond", limits.requests_per_second as usize, 1, MAX_COUNT)?;
    check_range("limits.runningTasks", limits.running_tasks, 1, MAX_COUNT)?;
    check_range("limits.pausedTasks", limits.paused_tasks, 1, MAX_COUNT)?;
    check_range("limits.openStreams", limits.open_streams, 1, MAX_COUNT)?;
    check_range("session.idleTtl", session.idle_ttl, 1, YEAR_MS)?;
    check_range("session.maxWarm", session.max_warm, 0, MAX_COUNT)?;
    check_range("session.maxProcesses", session.max_processes, 1, MAX_COUNT)?;
    check_range("session.keepMs", session.keep_ms, 0, 100 * YEAR_MS)?;
    check_range("workspace.keepMs", settings.workspace.keep_ms, 0, 100 * YEAR_MS)?;
    check_range("session.cleanupInterval", session.cleanup_interval, 0, YEAR_MS)?;
    check_range("timeouts.prompt", timeouts.prompt, 0, YEAR_MS)?;
    check_range("timeouts.shutdown", timeouts.shutdown, 0, YEAR_MS)?;
    check_range("push.timeoutMs", push.timeout_ms, 1, YEAR_MS)?;
    check_range("push.retryMs", push.retry_ms, 1, YEAR_MS)?;
    check_range("push.maxPending", push.max_pending, 1, MAX_COUNT)?;
    check_range("push.attempts", push.attempts, 1, 10_000)
}

fn validate_card(card: &CardSettings) -> CheckResult {
    let has_one_key =
        card.signing.as_ref().is_none_or(|signing| signing.key.is_some() != signing.key_file.is_some());
    require("agentCard.signing", has_one_key, "needs one of keyFile, key and privateKeyJwkEnvVar")?;
    check_not_blank("agentCard.name", &card.name)?;
    check_not_blank("agentCard.version", &card.version)?;
    for (key, url) in [
        ("agentCard.documentationUrl", card.documentation_url.as_ref()),
        ("agentCard.iconUrl", card.icon_url.as_ref()),
        ("agentCard.provider.url", card.provider.as_ref().and_then(|provider| provider.url.as_ref())),
    ] {
        url.into_iter().try_for_each(|url| parse_http_url(key, url).map(drop))?;
    }
    if let Some(provider) = &card.provider {
        check_not_blank("agentCard.provider.organization", &provider.organization)?;
    }
    for (key, modes) in [
        ("agentCard.defaultInputModes", &card.default_input_modes),
        ("agentCard.defaultOutputModes", &card.default_output_modes),
    ] {
        check_each(key, modes.as_deref().unwrap_or_default(), |key, mode| check_not_blank(key, mode))?;
    }
    let mut ids = HashSet::new();
    let extended = card.extended.as_ref().map_or(&[][..], |extended| &extended.skills);
    for (key, skills) in [("agentCard.skills", &card.skills[..]), ("agentCard.extended.skills", extended)] {
        check_each(key, skills, |key, skill| {
            let key = format!("{key}.id");
            check_not_blank(&key, &skill.id)?;
            require(&key, ids.insert(&skill.id), "another skill has the same id")
        })?;
    }
    check_each("agentCard.extensions", &card.extensions, |key, extension| {
        require(&format!("{key}.uri"), Url::parse(&extension.uri).is_ok(), "expected a URI")
    })
}

fn validate_server(server: &ServerSettings) -> CheckResult {
    let host_error = "expected a host name or an address, with no scheme or port";
    require("server.hostname", is_host(&server.hostname), host_error)?;
    require("server.advertiseHost", server.advertise_host.as_deref().is_none_or(is_host), host_error)?;
    if let Some(url) = &server.public_url {
        let url = parse_http_url("server.publicUrl", url)?;
        let is_plain = url.query().is_none() && url.fragment().is_none() && !url.authority().contains('@');
        require("server.publicUrl", is_plain, "must have no user, query or fragment")?;
    }
    check_each("server.trustProxy", &server.trust_proxy, |key, proxy| {
        require(key, is_ip_range(proxy), "expected an address or a CIDR range")
    })?;
    check_each("server.allowedHosts", &server.allowed_hosts, |key, host| {
        require(key, is_host(host), host_error)
    })?;
    check_each("server.corsOrigins", &server.cors_origins, |key, origin| {
        let is_valid =
            origin == "*" || Url::parse(origin).is_ok_and(|url| url.has_host() && url.path().len() <= 1);
        require(key, is_valid, "expected an origin such as https://app.example.com, with no path")
    })?;
    require("server.protocolVersions", !server.protocol_versions.is_empty(), "must list a version")?;
    check_each("server.protocolVersions", &server.protocol_versions, |key, version| {
        check_one_of(key, version, &PROTOCOL_VERSIONS)
    })
}

fn validate_auth(auth: &AuthSettings) -> CheckResult {
    let mut owners = HashMap::new();
    for (caller, secret) in &auth.keys {
        require("auth.keys", !caller.trim().is_empty(), "a caller has an empty name")?;
        let key = format!("auth.keys.{caller}");
        check_not_blank(&key, secret)?;
        let is_valid = secret.bytes().all(|byte| byte.is_ascii_graphic());
        require(&key, is_valid, "a bearer key is ASCII, with no space or line break")?;
        if let Some(other) = owners.insert(secret, caller) {
            return Err(KeyError::new(
                &key,
                format!("`{other}` has the same key; each caller needs its own"),
            ));
        }
    }
    if let Some(jwt) = &auth.jwt {
        parse_http_url("auth.jwt.jwksUrl", &jwt.jwks_url)?;
        check_not_blank("auth.jwt.issuer", &jwt.issuer)?;
        check_not_blank("auth.jwt.audience", &jwt.audience)?;
    }
    check_each("auth.operators", &auth.operators, |key, caller| check_not_blank(key, caller))
}

fn validate_backend(key: &str, entry: &BackendSettings) -> CheckResult {
    let get_key = |name: &str| format!("{key}.{name}");
    entry.plugin.iter().try_for_each(|plugin| check_not_blank(&get_key("plugin"), plugin))?;
    let limits = &entry.limits;
    check_range(&get_key("limits.memoryMb"), limits.memory_mb, 1, 4096)?;
    check_range(&get_key("limits.cpuMs"), limits.cpu_ms, 1, YEAR_MS)?;
    check_range(&get_key("limits.wallMs"), limits.wall_ms.unwrap_or(0), 0, YEAR_MS)?;
    check_range(&get_key("limits.outputMb"), limits.output_mb, 1, MAX_MB)?;
    check_range(&get_key("limits.handles"), limits.handles, 1, MAX_COUNT)?;
    check_range(&get_key("limits.children"), limits.children, 0, MAX_COUNT)?;
    check_range(&get_key("limits.concurrentTasks"), limits.concurrent_tasks, 1, MAX_COUNT)?;
    let Some(grants) = &entry.grants else { return Ok(()) };
    check_each(&get_key("grants.http"), &grants.http, |key, origin| parse_http_url(key, origin).map(drop))?;
    for (name, origin) in &grants.secrets {
        parse_http_url(&get_key(&format!("grants.secrets.{name}")), origin)?;
    }
    for (name, list) in [
        ("grants.programs", &grants.programs),
        ("grants.folders.read", &grants.folders.read),
        ("grants.folders.write", &grants.folders.write),
        ("grants.backends", &grants.backends),
    ] {
        check_each(&get_key(name), list, |key, item| check_not_blank(key, item))?;
    }
    Ok(())
}
