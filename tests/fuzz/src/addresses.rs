//! Origins, allowlists, and host and trace headers. All functions under test are pure.

use std::net::{IpAddr, Ipv4Addr};

use a2a_host_config::ServerSettings;
use a2a_host_domain::TraceContext;
use a2a_host_egress::{AddressClass, Origin, Policy};
use http::Uri;
use http::request::Parts;

use crate::input::parse_request;
use a2a_host_server::fuzzing::{BaseUrlResolver, HostPolicy, ListenerInfo};

const TRUSTED_PROXY: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 7));
const UNTRUSTED_PEER: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 8));
const ALLOWED_HOST: &str = "agent.test";

pub fn check_input(input: &[u8]) {
    if let Some((head, _)) = parse_request(input) {
        check_host_headers(&head);
    }
    if let Ok(text) = str::from_utf8(input) {
        let (first_line, remainder) = text.split_once('\n').unwrap_or((text, ""));
        check_origin(first_line, remainder);
        check_trace_context(first_line, remainder);
    }
}

fn check_origin(text: &str, path: &str) {
    let policy = Policy::public_with_allowlist(&[text.into()]);
    let uri_origin = text.parse::<Uri>().ok().and_then(|uri| Origin::from_uri(&uri).ok());
    let Ok(origin) = text.parse::<Origin>() else { return };
    assert!(uri_origin.is_none_or(|uri_origin| uri_origin == origin));
    assert_eq!(origin.to_string().parse().as_ref(), Ok(&origin));
    if let Ok(uri) = origin.join(path) {
        assert_eq!(Origin::from_uri(&uri).as_ref(), Ok(&origin), "joining path {path:?} changed the origin");
    }
    if text.contains("://") {
        policy.unwrap().check_origin(&origin).unwrap();
    }
    // The OS parses an IP literal in the URI host, so `Origin::address` must return the same address.
    let host_address =
        origin.join("").unwrap().host().unwrap().trim_matches(['[', ']']).parse::<IpAddr>().ok();
    assert_eq!(origin.address(), host_address);
    let is_allowed = Policy::public_with_allowlist(&[]).unwrap().check_origin(&origin).is_ok();
    assert!(host_address.is_none_or(|address| is_allowed == (AddressClass::from_address(address) == AddressClass::Public)));
}

fn check_trace_context(parent: &str, state: &str) {
    let context = TraceContext { traceparent: parent.into(), tracestate: state.into() };
    if let Some((trace_id, span_id)) = a2a_host_telemetry::parse_trace_ids(&context) {
        assert!(parent.trim()[2..].starts_with(&format!("-{trace_id}-{span_id}-")));
        assert!([trace_id, span_id].iter().all(|id| id.contains(|digit| digit != '0')));
    }
}

/// Without authentication, the server accepts only IP literals, localhost names and `ALLOWED_HOST`.
/// The base URL has no userinfo, query or fragment.
fn check_host_headers(head: &Parts) {
    let settings = ServerSettings {
        allowed_hosts: vec![ALLOWED_HOST.into()],
        trust_proxy: vec![TRUSTED_PROXY.to_string()],
        ..ServerSettings::default()
    };
    let listener = ListenerInfo { url: "http://127.0.0.1:3000".into(), is_loopback: true, no_auth: true };
    let policy = HostPolicy::new(&settings, &listener).unwrap();
    let resolver = BaseUrlResolver::new(&settings, &listener.url).unwrap();
    for peer in
        [TRUSTED_PROXY, UNTRUSTED_PEER].into_iter().filter(|peer| policy.check_request(head, *peer).is_ok())
    {
        let base_url = resolver.resolve(head, policy.parse_forwarded(head, peer));
        let url: Uri = base_url.parse().unwrap();
        assert!(!base_url.contains(['?', '#']) && !base_url.ends_with('/'), "{base_url}");
        assert!(!url.authority().unwrap().as_str().contains('@'), "{base_url}");
        assert!(peer == TRUSTED_PROXY || (url.scheme_str(), url.path()) == (Some("http"), "/"), "{base_url}");
        let hostname = url.host().unwrap().trim_matches(['[', ']']).to_ascii_lowercase();
        let is_local = hostname.parse::<IpAddr>().is_ok() || format!(".{hostname}").ends_with(".localhost");
        assert!(is_local || hostname == ALLOWED_HOST, "{base_url}");
    }
}
