//! The agent card, in the format that a client's version requires.

mod canonical;
mod security;
mod signer;

use std::collections::BTreeMap;
use std::sync::Arc;

use a2a_host_config::{CardSettings, CardSkill, ExtendedCard, Settings};
use a2a_host_domain::TRACE_EXTENSION;
use a2a_host_domain::executor::BackendSet;
use a2a_host_domain::{Error, Text};
use http::request::Parts;
use serde_json::{Value, json};

use self::security::{SecurityScheme, list_schemes};
pub use self::signer::{Signer, SigningKeyError};
use crate::compat::omniroute::add_omniroute_fields;
use crate::negotiation::get_requested_version;
use crate::paths::{JSONRPC_PATH, JWKS_PATH, REST_PATH, SHARED_PATH};
use crate::version::Version;

/// The extension whose `params` hold the input schema of each skill that has one.
const SKILL_INPUT_EXTENSION: &str = "urn:x-a2a:skill-input:v1";

/// The address and authentication of one agent, as its card advertises them.
#[derive(Clone)]
pub struct AgentEndpoint {
    /// The agent's public URL, without a trailing slash.
    pub base_url: String,
    /// The agent's name, on a host with several agents. gRPC has no path prefix to select one.
    pub tenant: Option<Text>,
    /// Whether callers must authenticate.
    pub authenticated: bool,
    pub signer: Option<Arc<Signer>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CardFormat {
    /// Only 1.0's fields.
    Current,
    /// The fields of 0.3 and 1.0, because 1.0 clients also fetch the card without naming a version.
    Merged,
    /// Adds OmniRoute's fields to [`Self::Merged`]. Its `url` is the route that serves every dialect.
    OmniRoute,
}

impl CardFormat {
    pub fn from_request(head: &Parts, settings: &Settings) -> Self {
        Self::for_version(get_requested_version(head).unwrap_or(Version::Current), settings)
    }

    fn for_version(version: Version, settings: &Settings) -> Self {
        if version == Version::Legacy && version.is_served(settings) { Self::Merged } else { Self::Current }
    }
}

/// The inputs of one agent's card.
#[derive(Clone, Copy)]
pub struct CardSource<'a> {
    settings: &'a Settings,
    backend_set: &'a BackendSet,
    endpoint: &'a AgentEndpoint,
    /// Set when the extended card is built.
    extended_settings: Option<&'a ExtendedCard>,
}

impl<'a> CardSource<'a> {
    pub fn new(settings: &'a Settings, backend_set: &'a BackendSet, endpoint: &'a AgentEndpoint) -> Self {
        Self { settings, backend_set, endpoint, extended_settings: None }
    }

    pub(crate) fn build_extended(self, version: Version) -> Result<Value, Error> {
        let extended = self.get_extended_settings().ok_or_else(|| match version {
            Version::Current => Error::UnsupportedOperation(Error::ExtendedCardNotConfigured.to_string()),
            Version::Legacy => Error::ExtendedCardNotConfigured,
        })?;
        Self { extended_settings: Some(extended), ..self }
            .build(CardFormat::for_version(version, self.settings))
    }

    /// The extended card is for authenticated callers, so a host without authentication has none.
    fn get_extended_settings(&self) -> Option<&'a ExtendedCard> {
        self.settings.agent_card.extended.as_ref().filter(|_| self.endpoint.authenticated)
    }

    pub fn build(&self, format: CardFormat) -> Result<Value, Error> {
        let mut card = self.build_current_fields();
        let legacy = (format != CardFormat::Current && Version::Legacy.is_served(self.settings))
            .then(|| self.build_legacy_fields(format));
        let signatures = self.endpoint.signer.as_ref().map(|signer| {
            let jwks_url = format!("{}{JWKS_PATH}", self.endpoint.base_url);
            let payloads = canonical::build_signing_payloads(&card, legacy.as_ref())?;
            payloads.iter().map(|payload| signer.sign(payload, &jwks_url)).collect::<Result<Value, Error>>()
        });
        if let Some(legacy) = legacy {
            merge_objects(&mut card, legacy);
        }
        if format == CardFormat::OmniRoute {
            add_omniroute_fields(&mut card, self.get_shared_url(), self.endpoint.authenticated);
        }
        if let Some(signatures) = signatures {
            card["signatures"] = signatures?;
        }
        Ok(card)
    }

    /// Fields with default values are omitted unless the proto requires them, as signing specifies.
    fn build_current_fields(&self) -> Value {
        let mut card = self.build_common_fields();
        card["supportedInterfaces"] = self.list_interfaces().into();
        if self.get_extended_settings().is_some() {
            card["capabilities"]["extendedAgentCard"] = true.into();
        }
        for SecurityScheme { name, kind, fields, scopes } in self.list_security_schemes() {
            card["securitySchemes"][name] = json!({ kind.current_field: fields });
            let list = if scopes.is_empty() { json!({}) } else { json!({ "list": scopes }) };
            append_to_array(&mut card["securityRequirements"], json!({ "schemes": { name: list } }));
        }
        card
    }

    fn get_shared_url(&self) -> String {
        format!("{}{SHARED_PATH}", self.endpoint.base_url)
    }

    fn build_legacy_fields(&self, format: CardFormat) -> Value {
        let mut card = self.build_common_fields();
        let mut interfaces = self.list_json_interfaces();
        if format == CardFormat::OmniRoute {
            interfaces[0].1 = self.get_shared_url();
        }
        card["protocolVersion"] = "0.3.0".into();
        (card["preferredTransport"], card["url"]) = (interfaces[0].0.into(), interfaces[0].1.clone().into());
        card["additionalInterfaces"] =
            interfaces.iter().map(|(transport, url)| json!({ "transport": transport, "url": url })).collect();
        if self.get_extended_settings().is_some() {
            card["supportsAuthenticatedExtendedCard"] = true.into();
        }
        for SecurityScheme { name, kind, mut fields, scopes } in self.list_security_schemes() {
            fields["type"] = kind.legacy_type.into();
            card["securitySchemes"][name] = fields;
            append_to_array(&mut card["security"], json!({ name: scopes }));
        }
        card
    }

    /// The fields that are identical in both versions.
    fn build_common_fields(&self) -> Value {
        let (card_settings, manifest) =
            (&self.settings.agent_card, &self.backend_set.default.info().manifest);
        let description = self
            .extended_settings
            .and_then(|extended| extended.description.as_ref())
            .or(card_settings.description.as_ref());
        let input_modes = match &card_settings.default_input_modes {
            Some(modes) => json!(modes),
            None if manifest.input_modes.is_empty() => json!(["text/plain", "*/*"]),
            None => json!(manifest.input_modes),
        };
        let mut card = json!({
            "name": card_settings.name,
            "description": description.unwrap_or(&manifest.description),
            "version": card_settings.version,
            "capabilities": {
                "streaming": card_settings.streaming,
                "pushNotifications": card_settings.push_notifications,
                "extensions": list_extensions(card_settings),
            },
            "defaultInputModes": input_modes,
            "defaultOutputModes": card_settings.default_output_modes.clone().unwrap_or_else(|| vec!["text/plain".into()]),
            "skills": self.list_skills(),
        });
        let inputs = self
            .backend_set
            .list_offered_skills()
            .filter_map(|skill| Some((&skill.id, skill.input_schema.as_ref()?)));
        let schemas: BTreeMap<_, _> = inputs.collect();
        if !schemas.is_empty() {
            let description = "By skill id, the JSON Schema that a message's data parts must fit";
            let entry = json!({ "uri": SKILL_INPUT_EXTENSION, "description": description, "params": { "schemas": schemas } });
            append_to_array(&mut card["capabilities"]["extensions"], entry);
        }
        if let Some(provider) = &card_settings.provider {
            let url = provider.url.as_ref().unwrap_or(&self.endpoint.base_url);
            card["provider"] = json!({ "organization": provider.organization, "url": url });
        }
        for (key, url) in
            [("documentationUrl", &card_settings.documentation_url), ("iconUrl", &card_settings.icon_url)]
        {
            if let Some(url) = url {
                card[key] = url.as_str().into();
            }
        }
        card
    }

    /// Configured skills come first, and override a plugin's skill with the same id.
    fn list_skills(&self) -> Vec<Value> {
        let extended = self.extended_settings.iter().flat_map(|extended| &extended.skills);
        let configured = extended.chain(&self.settings.agent_card.skills).cloned();
        let offered = self.backend_set.list_offered_skills().cloned().map(|skill| CardSkill {
            id: skill.id,
            name: skill.name,
            description: skill.description,
            tags: skill.tags,
            examples: skill.examples,
        });
        let mut skills: Vec<CardSkill> = configured.chain(offered).collect();
        if skills.is_empty() {
            // A card must list a skill.
            let manifest = &self.backend_set.default.info().manifest;
            let (name, description) = (manifest.name.clone(), manifest.description.clone());
            skills.push(CardSkill {
                id: name.clone(),
                name,
                description,
                tags: Vec::new(),
                examples: Vec::new(),
            });
        }
        let mut seen_ids = std::collections::HashSet::new();
        skills.iter().filter(|skill| seen_ids.insert(&skill.id)).map(encode_skill).collect()
    }

    fn list_json_interfaces(&self) -> [(&'static str, String); 2] {
        let base = &self.endpoint.base_url;
        [("JSONRPC", format!("{base}{JSONRPC_PATH}")), ("HTTP+JSON", format!("{base}{REST_PATH}"))]
    }

    fn list_interfaces(&self) -> Vec<Value> {
        let mut interfaces = Vec::new();
        for version in Version::ALL.into_iter().filter(|version| version.is_served(self.settings)) {
            let interface = |(binding, url)| json!({ "url": url, "protocolBinding": binding, "protocolVersion": version.name() });
            interfaces.extend(self.list_json_interfaces().map(interface));
            if let (Version::Current, Some(address)) = (version, get_grpc_address(&self.endpoint.base_url)) {
                let mut grpc = interface(("GRPC", address));
                if let Some(tenant) = &self.endpoint.tenant {
                    grpc["tenant"] = tenant.as_str().into();
                }
                interfaces.push(grpc);
            }
        }
        interfaces
    }

    fn list_security_schemes(&self) -> Vec<SecurityScheme<'_>> {
        if self.endpoint.authenticated { list_schemes(&self.settings.auth) } else { Vec::new() }
    }
}

fn encode_skill(skill: &CardSkill) -> Value {
    // A skill must have a tag.
    let tags = if skill.tags.is_empty() { std::slice::from_ref(&skill.id) } else { &skill.tags };
    let mut entry =
        json!({ "id": skill.id, "name": skill.name, "description": skill.description, "tags": tags });
    if !skill.examples.is_empty() {
        entry["examples"] = json!(skill.examples);
    }
    entry
}

fn list_extensions(card: &CardSettings) -> Vec<Value> {
    let mut entries = Vec::new();
    for extension in &card.extensions {
        let mut entry = json!({ "uri": extension.uri });
        if let Some(description) = extension.description.as_ref().filter(|text| !text.is_empty()) {
            entry["description"] = description.as_str().into();
        }
        if extension.required {
            entry["required"] = true.into();
        }
        if let Some(params) = &extension.params {
            entry["params"] = params.clone().into();
        }
        entries.push(entry);
    }
    if card.extensions.iter().all(|extension| extension.uri != TRACE_EXTENSION) {
        let description = "Reasoning and tool calls, as artifacts named trace.*";
        entries.push(json!({ "uri": TRACE_EXTENSION, "description": description }));
    }
    entries
}

/// `host:port`, which is what gRPC libraries dial.
fn get_grpc_address(base_url: &str) -> Option<String> {
    let url = url::Url::parse(base_url).ok()?;
    Some(format!("{}:{}", url.host_str()?, url.port_or_known_default()?))
}

fn append_to_array(list: &mut Value, entry: Value) {
    match list {
        Value::Array(entries) => entries.push(entry),
        absent => *absent = json!([entry]),
    }
}

fn merge_objects(into: &mut Value, from: Value) {
    match (into, from) {
        (Value::Object(into), Value::Object(from)) => {
            for (key, value) in from {
                merge_objects(into.entry(key).or_insert(Value::Null), value);
            }
        }
        (into, from) => *into = from,
    }
}
