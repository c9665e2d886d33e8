//! The HTTP+JSON binding.

use a2a_host_domain::{Error, Text};
use http::header::{ACCEPT, CONTENT_TYPE};
use http::request::Parts;
use percent_encoding::percent_decode_str;

use crate::error::{ProtocolError, truncate_middle};
use crate::json::{self, A2A_JSON, Envelope, JsonFormat};
use crate::names::{Dialect, Method};
use crate::negotiation::{create_version_mismatch, get_requested_version};
use crate::operation::Operation;
use crate::params::Params;
use crate::version::Version;

const PUSH_CONFIGS_SEGMENT: &str = "pushNotificationConfigs";

/// The resource that a path identifies. Ids are still percent-encoded.
#[derive(Clone, Copy)]
enum Resource<'a> {
    Send,
    Stream,
    Tasks,
    Task(&'a str),
    Cancel(&'a str),
    Subscribe(&'a str),
    Configs(&'a str),
    Config(&'a str, &'a str),
    Card,
}

struct Route<'a> {
    tenant: Option<&'a str>,
    version: Version,
    resource: Resource<'a>,
}

/// Only a path under `/v1` gets 0.3 responses, so that errors on other routes have the current shape.
pub fn get_format(head: &Parts, path: &str) -> JsonFormat {
    let is_legacy = matches!(get_requested_version(head), Ok(Version::Legacy)) && path.contains("/v1/");
    let mut media_types =
        [ACCEPT, CONTENT_TYPE].into_iter().filter_map(|name| head.headers.get(name)?.to_str().ok());
    let use_a2a_json = !is_legacy && media_types.any(|types| types.contains(A2A_JSON));
    let dialect = if is_legacy { Dialect::LegacyRest } else { Dialect::Current };
    JsonFormat { envelope: Envelope::Rest { use_a2a_json }, dialect }
}

/// Sets `tenant` as far as it can be determined, even on an error.
pub fn parse_request(
    head: &Parts,
    path: &str,
    body: &[u8],
    dialect: Dialect,
    tenant: &mut Option<Text>,
) -> Result<Operation, ProtocolError> {
    let route = Route::find(path, get_requested_version(head)?)?;
    *tenant = route.tenant.map(decode_segment);
    let method = route.resource.resolve_method(head.method.as_str())?;
    let mut params = decode_params(head, body)?;
    *tenant = tenant.take().or(params.tenant.take());
    route.resource.copy_ids_to(&mut params);
    params.into_operation(method, dialect)
}

/// 1.0 parses the `/v1` of a 0.3 route as a tenant. If no agent has that name, the real error is the version.
pub fn explain_tenant_error(error: Error, version: Version, path: &str) -> Error {
    let is_legacy_route = version == Version::Current && path.starts_with("/v1/");
    match error {
        Error::InvalidParams(_) if is_legacy_route => Error::VersionNotSupported(
            "This route belongs to A2A 0.3; leave out /v1, or send the header A2A-Version: 0.3".into(),
        ),
        other => other,
    }
}

fn decode_params(head: &Parts, body: &[u8]) -> Result<Params, ProtocolError> {
    if head.method == http::Method::POST && !body.is_empty() {
        return json::decode_params(json::get_body_text(head, body)?);
    }
    let query = url::form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
    json::decode_with_field_path(serde_urlencoded::Deserializer::new(query))
}

impl<'a> Route<'a> {
    fn find(path: &'a str, requested: Version) -> Result<Self, ProtocolError> {
        let mut segments = [""; 6];
        let mut rest = path.trim_matches('/').split('/');
        let count = segments.iter_mut().zip(&mut rest).map(|(slot, segment)| *slot = segment).count();
        let segments = if rest.next().is_none() { &segments[..count] } else { &[] };
        let route = Self::match_version(segments, requested)
            .or_else(|| Version::ALL.into_iter().find_map(|version| Self::match_version(segments, version)))
            .ok_or_else(|| {
                ProtocolError::route_not_found(format!("No such route: {}", truncate_middle(path)))
            })?;
        if route.version == requested {
            Ok(route)
        } else {
            Err(create_version_mismatch("This route", route.version))
        }
    }

    fn match_version(segments: &[&'a str], version: Version) -> Option<Self> {
        let route = |tenant, segments: &[&'a str]| {
            let remaining =
                if version == Version::Legacy { segments.strip_prefix(&["v1"])? } else { segments };
            Some(Self { tenant, version, resource: Resource::from_segments(remaining, version)? })
        };
        route(None, segments).or_else(|| {
            let (tenant, remaining) = segments.split_first()?;
            route(Some(tenant), remaining)
        })
    }
}

impl<'a> Resource<'a> {
    fn from_segments(segments: &[&'a str], version: Version) -> Option<Self> {
        Some(match *segments {
            ["message:send"] => Self::Send,
            ["message:stream"] => Self::Stream,
            ["tasks"] => Self::Tasks,
            ["tasks", task] => match task.rsplit_once(':') {
                Some((task, "cancel")) => Self::Cancel(task),
                Some((task, "subscribe")) => Self::Subscribe(task),
                _ => Self::Task(task),
            },
            ["tasks", task, PUSH_CONFIGS_SEGMENT] => Self::Configs(task),
            ["tasks", task, PUSH_CONFIGS_SEGMENT, id] => Self::Config(task, id),
            ["extendedAgentCard"] if version == Version::Current => Self::Card,
            ["card"] if version == Version::Legacy => Self::Card,
            _ => return None,
        })
    }

    fn resolve_method(self, http_method: &str) -> Result<Method, ProtocolError> {
        Ok(match (self, http_method) {
            (Self::Send, "POST") => Method::Send,
            (Self::Stream, "POST") => Method::Stream,
            (Self::Tasks, "GET") => Method::List,
            (Self::Task(_), "GET") => Method::Get,
            (Self::Cancel(_), "POST") => Method::Cancel,
            // The proto file says GET, and the prose POST.
            (Self::Subscribe(_), "GET" | "POST") => Method::Subscribe,
            (Self::Configs(_), "POST") => Method::CreatePush,
            (Self::Configs(_), "GET") => Method::ListPush,
            (Self::Config(..), "GET") => Method::GetPush,
            (Self::Config(..), "DELETE") => Method::DeletePush,
            (Self::Card, "GET") => Method::ExtendedCard,
            (Self::Send | Self::Stream | Self::Cancel(_), _) => {
                return Err(ProtocolError::method_not_allowed("POST"));
            }
            (Self::Tasks | Self::Task(_) | Self::Card, _) => {
                return Err(ProtocolError::method_not_allowed("GET"));
            }
            (Self::Subscribe(_) | Self::Configs(_), _) => {
                return Err(ProtocolError::method_not_allowed("GET, POST"));
            }
            (Self::Config(..), _) => return Err(ProtocolError::method_not_allowed("GET, DELETE")),
        })
    }

    /// Ids in the path override those in the body.
    fn copy_ids_to(self, params: &mut Params) {
        match self {
            Self::Task(task) | Self::Cancel(task) | Self::Subscribe(task) => {
                params.id = Some(decode_segment(task))
            }
            Self::Configs(task) => params.task_id = Some(decode_segment(task)),
            Self::Config(task, id) => {
                (params.task_id, params.id) = (Some(decode_segment(task)), Some(decode_segment(id)))
            }
            Self::Send | Self::Stream | Self::Tasks | Self::Card => {}
        }
    }
}

fn decode_segment(segment: &str) -> Text {
    Text::new(percent_decode_str(segment).decode_utf8_lossy())
}
