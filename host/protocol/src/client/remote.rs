//! A client for another agent, in the version and binding that its card offers.

use a2a_host_domain::contract::Skill;
use a2a_host_domain::{Content, SendRequest};
use a2a_host_egress::{Client, Origin, Policy, ScopedKey, generate_placeholder};
use http::{HeaderMap, HeaderName};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use url::Url;

use super::limits::ResponseLimits;
use super::{CallError, Connection, TaskReport};
use crate::names::{Dialect, METHODS, Method};
use crate::version::Version;

const CARD_PATHS: [&str; 2] = ["/.well-known/agent-card.json", "/.well-known/agent.json"];

const SEGMENT_ESCAPES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

/// The configured address and credential of an agent.
pub struct RemoteAgentAddress<'a> {
    /// The card's URL, or a base URL under which the card is found.
    pub url: &'a str,
    /// Whether requests go to the origin of `url`, regardless of the origin in the card.
    pub is_pinned: bool,
    /// The header name, the value prefix (such as `Bearer `), and the secret.
    pub credential: Option<(&'a str, &'a str, &'a str)>,
}

pub struct RemoteAgent {
    pub description: String,
    pub skills: Vec<Skill>,
    connection: Connection,
    interface: Interface,
}

#[derive(Debug, PartialEq)]
struct Interface {
    url: Url,
    version: Version,
    is_rest: bool,
    tenant: Option<String>,
}

impl RemoteAgent {
    pub async fn discover(address: RemoteAgentAddress<'_>) -> Result<Self, CallError> {
        let configured_origin: Origin = address.url.parse().map_err(CallError::transport)?;
        let mut connection = Connection {
            // The card is untrusted, so any other origin that it names must be public.
            http: Client::new(
                Policy::public_with_allowlist(&[configured_origin.to_string()])
                    .map_err(CallError::transport)?,
            ),
            url: String::new(),
            version: Version::Current,
            headers: HeaderMap::new(),
            keys: Vec::new(),
            auth_hint: "check its `auth`, which is sent only to the origin of its agentCardUrl or endpointUrlOverride",
            limits: ResponseLimits::REMOTE_AGENT,
        };
        if let Some((name, scheme, secret)) = address.credential {
            let placeholder = generate_placeholder();
            let value = format!("{scheme}{placeholder}").parse().map_err(CallError::transport)?;
            connection.headers.insert(name.parse::<HeaderName>().map_err(CallError::transport)?, value);
            connection.keys.push(
                ScopedKey::new(&placeholder, secret, configured_origin.clone())
                    .map_err(CallError::transport)?,
            );
        }
        let card = find_card(&connection, address.url, &configured_origin).await?;
        let no_interface_message = "its card offers neither JSON-RPC nor HTTP+JSON in A2A 1.0 or 0.3";
        let interface = select_interface(&card).ok_or_else(|| CallError::transport(no_interface_message))?;

        let mut origin: Origin = interface.url.as_str().parse().map_err(CallError::transport)?;
        if address.is_pinned {
            origin = configured_origin;
        } else if origin != configured_origin {
            connection.headers.clear();
            connection.http.policy().check_origin(&origin).map_err(|error| {
                CallError::Transport(format!("{error}, which its card names; set endpointUrlOverride"))
            })?;
        }
        connection.url =
            format!("{origin}{}", &interface.url[url::Position::BeforePath..url::Position::AfterQuery]);
        connection.version = interface.version;
        let skill = |skill: &Value| Skill {
            id: get_str(&skill["id"]).into(),
            name: get_str(&skill["name"]).into(),
            description: get_str(&skill["description"]).into(),
            ..Skill::default()
        };
        let skills = iter_array(&card["skills"]).map(skill).filter(|skill| !skill.id.is_empty()).collect();
        Ok(Self { description: get_str(&card["description"]).into(), skills, connection, interface })
    }

    /// Returns as soon as the agent accepts the message. Only text and data parts are sent.
    pub async fn send_message(&self, request: &SendRequest) -> Result<TaskReport, CallError> {
        let dialect = self.dialect();
        let with_kind = |kind: &str, mut object: Value| {
            if dialect == Dialect::LegacyRpc {
                object["kind"] = kind.into();
            }
            object
        };
        let parts = request.message.parts.iter().filter_map(|part| match &part.content {
            Content::Text(text) => Some(with_kind("text", json!({ "text": text }))),
            Content::Data(data) if dialect == Dialect::LegacyRest => {
                Some(json!({ "data": { "data": data } }))
            }
            Content::Data(data) => Some(with_kind("data", json!({ "data": data }))),
            Content::Raw(_) | Content::Url(_) => None,
        });
        let mut message =
            json!({ "messageId": request.message.id, "role": dialect.get_role_name(request.message.role) });
        message[if dialect == Dialect::LegacyRest { "content" } else { "parts" }] = parts.collect();
        for (name, id) in [("contextId", &request.context_id), ("taskId", &request.task_id)] {
            if let Some(id) = id {
                message[name] = json!(id);
            }
        }
        let configuration = match dialect {
            Dialect::Current => json!({ "returnImmediately": true }),
            _ => json!({ "blocking": false }),
        };
        let mut params = json!({ "message": with_kind("message", message), "configuration": configuration });
        if let Some(metadata) = &request.metadata {
            params["metadata"] = json!(metadata);
        }
        let mut connection = self.connection.clone();
        request
            .trace
            .iter()
            .for_each(|trace| a2a_host_egress::inject_trace_context(&mut connection.headers, trace));
        self.call(&connection, Method::Send, "message:send".into(), params).await
    }

    pub async fn get_task(&self, task_id: &str) -> Result<TaskReport, CallError> {
        self.call(
            &self.connection,
            Method::Get,
            format!("tasks/{}", encode_segment(task_id)),
            json!({ "id": task_id }),
        )
        .await
    }

    pub async fn cancel_task(&self, task_id: &str) -> Result<TaskReport, CallError> {
        self.call(
            &self.connection,
            Method::Cancel,
            format!("tasks/{}:cancel", encode_segment(task_id)),
            json!({ "id": task_id }),
        )
        .await
    }

    fn dialect(&self) -> Dialect {
        match self.interface.version {
            Version::Current => Dialect::Current,
            Version::Legacy if self.interface.is_rest => Dialect::LegacyRest,
            Version::Legacy => Dialect::LegacyRpc,
        }
    }

    async fn call(
        &self,
        connection: &Connection,
        method: Method,
        route: String,
        mut params: Value,
    ) -> Result<TaskReport, CallError> {
        let (dialect, tenant) = (self.dialect(), self.interface.tenant.as_deref());
        let response = if self.interface.is_rest {
            let mut url = self.connection.url.trim_end_matches('/').to_owned();
            url.extend(tenant.map(|tenant| format!("/{}", encode_segment(tenant))));
            url.push_str(if dialect == Dialect::LegacyRest { "/v1/" } else { "/" });
            let body = match method {
                Method::Send => Some(params),
                Method::Cancel => Some(json!({})),
                _ => None,
            };
            connection.fetch_json(&(url + &route), body).await?
        } else {
            if let Some(tenant) = tenant {
                params["tenant"] = tenant.into();
            }
            let names = METHODS.iter().find(|names| names.0 == method);
            let name = names.map_or("", |names| if dialect == Dialect::Current { names.1 } else { names.2 });
            connection.call(name, params).await?
        };
        TaskReport::decode(response, dialect)
            .map_err(|reason| CallError::Transport(format!("its reply cannot be read: {reason}")))
    }
}

async fn find_card(
    connection: &Connection,
    url: &str,
    configured_origin: &Origin,
) -> Result<Value, CallError> {
    if Url::parse(url).is_ok_and(|url| url.path().ends_with(".json")) {
        return connection.fetch_json(url, None).await;
    }
    let mut bases = vec![url.trim_end_matches('/').to_owned(), configured_origin.to_string()];
    bases.dedup();
    let mut result = Err(CallError::transport("no card"));
    for url in bases.iter().flat_map(|base| CARD_PATHS.map(|path| format!("{base}{path}"))) {
        result = connection.fetch_json(&url, None).await;
        if !matches!(&result, Err(CallError::ErrorResponse { status, .. }) if matches!(status.as_u16(), 404 | 405))
        {
            break;
        }
    }
    result
}

/// The card's first supported interface, preferring the newer version.
fn select_interface(card: &Value) -> Option<Interface> {
    let parse_interface = |url: &Value, binding: &str, version: &str, tenant: &str| {
        let is_rest = match binding.to_ascii_uppercase().as_str() {
            "JSONRPC" | "" => false,
            "HTTP+JSON" | "REST" => true,
            _ => return None,
        };
        let version = if version.starts_with("0.") { Version::Legacy } else { Version::Current };
        let tenant = (!tenant.is_empty() && version == Version::Current).then(|| tenant.into());
        Some(Interface { url: get_str(url).parse().ok()?, version, is_rest, tenant })
    };
    let current = iter_array(&card["supportedInterfaces"])
        .filter(|entry| {
            ["", "0", "1"].contains(&get_str(&entry["protocolVersion"]).split('.').next().unwrap_or(""))
        })
        .map(|entry| {
            parse_interface(
                &entry["url"],
                get_str(&entry["protocolBinding"]),
                get_str(&entry["protocolVersion"]),
                get_str(&entry["tenant"]),
            )
        });
    let preferred = parse_interface(&card["url"], get_str(&card["preferredTransport"]), "0.3", "");
    let additional = iter_array(&card["additionalInterfaces"])
        .map(|entry| parse_interface(&entry["url"], get_str(&entry["transport"]), "0.3", ""));
    current
        .chain([preferred])
        .chain(additional)
        .flatten()
        .min_by_key(|entry| entry.version == Version::Legacy)
}

fn encode_segment(id: &str) -> String {
    utf8_percent_encode(id, SEGMENT_ESCAPES).to_string()
}

fn get_str(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn iter_array(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn first_supported_interface_of_newest_version_is_selected() {
        let entry = |path: &str, binding: &str, version: &str| json!({ "url": format!("http://a.test/{path}"), "protocolBinding": binding, "protocolVersion": version });
        let offers = [
            entry("a", "GRPC", "1.0"),
            entry("b", "JSONRPC", "2.0"),
            entry("c", "JSONRPC", "0.3"),
            entry("d", "HTTP+JSON", "1.0"),
            entry("e", "JSONRPC", "1.0"),
        ];
        let rest = json!([{ "url": "http://a.test/g", "transport": "REST" }]);
        for (card, expected) in [
            (json!({ "supportedInterfaces": offers }), Some(("/d", Version::Current, true))),
            (json!({ "supportedInterfaces": offers[..3] }), Some(("/c", Version::Legacy, false))),
            (json!({ "supportedInterfaces": offers[..2] }), None),
            (json!({ "url": "http://a.test/f" }), Some(("/f", Version::Legacy, false))),
            (
                json!({ "url": "http://a.test/f", "preferredTransport": "GRPC", "additionalInterfaces": rest }),
                Some(("/g", Version::Legacy, true)),
            ),
        ] {
            let selected = select_interface(&card);
            assert_eq!(
                selected.as_ref().map(|interface| (
                    interface.url.path(),
                    interface.version,
                    interface.is_rest
                )),
                expected,
                "{card}"
            );
        }
    }
}
