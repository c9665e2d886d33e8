//! The parameters of every operation in every dialect, and their validation into an [`Operation`].
//!
//! One struct has all fields, so a request is parsed in one pass even if its method comes last. As in
//! ProtoJSON, null and the empty string mean absent, and a field's snake_case name is accepted too.

mod message;
mod push;

use a2a_host_domain::{Json, ListRequest, SendRequest, Text};
use serde::Deserialize;

pub use self::message::{MessageParams, PartParams};
pub use self::push::{AuthParams, PushParams};
use crate::error::{ProtocolError, truncate_middle};
use crate::json::{Object, Scalar};
use crate::names::{Dialect, Method, parse_state};
use crate::operation::Operation;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Params {
    pub tenant: Option<Text>,
    pub message: Option<Object<MessageParams>>,
    pub configuration: Option<Object<Configuration>>,
    pub metadata: Option<Json>,

    pub id: Option<Text>,
    #[serde(alias = "task_id")]
    pub task_id: Option<Text>,
    #[serde(alias = "history_length")]
    pub history_length: Option<Scalar>,

    #[serde(alias = "context_id")]
    pub context_id: Option<Text>,
    pub status: Option<Scalar>,
    #[serde(alias = "page_size")]
    pub page_size: Option<Scalar>,
    #[serde(alias = "page_token")]
    pub page_token: Option<Text>,
    #[serde(alias = "status_timestamp_after")]
    pub status_timestamp_after: Option<Text>,
    #[serde(alias = "include_artifacts")]
    pub include_artifacts: Option<Scalar>,

    // 1.0 has the fields of a push config at the top level.
    pub url: Option<Text>,
    pub token: Option<Text>,
    pub authentication: Option<Box<Object<AuthParams>>>,
    // 0.3 nests those fields, and over HTTP+JSON its Python client adds a `config` wrapper.
    #[serde(alias = "push_notification_config")]
    pub push_notification_config: Option<Box<Object<PushParams>>>,
    pub config: Option<Box<Object<push::Wrapper>>>,
    #[serde(alias = "push_notification_config_id", alias = "configId", alias = "config_id")]
    pub push_notification_config_id: Option<Text>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Configuration {
    #[serde(alias = "history_length")]
    pub history_length: Option<Scalar>,
    #[serde(alias = "return_immediately")]
    pub return_immediately: Option<Scalar>,
    pub blocking: Option<Scalar>,
    #[serde(alias = "task_push_notification_config")]
    #[serde(alias = "pushNotificationConfig", alias = "push_notification_config")]
    #[serde(alias = "pushNotification", alias = "push_notification")]
    pub task_push_notification_config: Option<Box<Object<PushParams>>>,
}

impl Params {
    pub fn into_operation(self, method: Method, dialect: Dialect) -> Result<Operation, ProtocolError> {
        Ok(match method {
            Method::Send => Operation::Send(self.into_send(dialect)?),
            Method::Stream => Operation::Stream { request: self.into_send(dialect)?, last_event_id: None },
            Method::Get => Operation::Get {
                task_id: require_text(self.id, "id")?,
                history_length: parse_count(self.history_length, "historyLength")?,
            },
            Method::List => Operation::List(self.into_list()?),
            Method::Cancel => Operation::Cancel { task_id: require_text(self.id, "id")? },
            Method::Subscribe => {
                Operation::Subscribe { task_id: require_text(self.id, "id")?, last_event_id: None }
            }
            Method::CreatePush => self.into_create_push(dialect)?,
            Method::GetPush if dialect == Dialect::LegacyRpc => Operation::GetPush {
                task_id: self.get_push_task_id(dialect)?,
                id: non_empty(self.push_notification_config_id),
            },
            Method::GetPush => Operation::GetPush {
                task_id: self.get_push_task_id(dialect)?,
                id: Some(self.get_push_config_id(dialect)?),
            },
            Method::ListPush => Operation::ListPush {
                task_id: self.get_push_task_id(dialect)?,
                page_size: parse_count(self.page_size, "pageSize")?.filter(|&size| size > 0),
                page_token: non_empty(self.page_token),
            },
            Method::DeletePush => Operation::DeletePush {
                task_id: self.get_push_task_id(dialect)?,
                id: self.get_push_config_id(dialect)?,
            },
            Method::ExtendedCard => Operation::ExtendedCard,
        })
    }

    fn into_send(self, dialect: Dialect) -> Result<SendRequest, ProtocolError> {
        let Object(mut message) = self.message.ok_or_else(|| ProtocolError::missing_param("message"))?;
        let is_configured = self.configuration.is_some();
        let Object(configuration) = self.configuration.unwrap_or_default();
        let return_immediately = match dialect {
            Dialect::Current => {
                parse_boolean(configuration.return_immediately, "configuration.returnImmediately")?
                    .unwrap_or(false)
            }
            // ProtoJSON omits false, so over HTTP+JSON a configuration without `blocking` means non-blocking.
            _ => parse_boolean(configuration.blocking, "configuration.blocking")?
                .map_or(dialect == Dialect::LegacyRest && is_configured, |blocking| !blocking),
        };
        let push_field_prefix = match dialect {
            Dialect::Current => "configuration.taskPushNotificationConfig.",
            Dialect::LegacyRpc => "configuration.pushNotificationConfig.",
            Dialect::LegacyRest => "configuration.pushNotification.",
        };
        let push = configuration.task_push_notification_config;
        Ok(SendRequest {
            task_id: non_empty(message.task_id.take()),
            context_id: non_empty(message.context_id.take()),
            message: message.into_message(dialect)?,
            metadata: require_object(self.metadata, "metadata")?,
            return_immediately,
            history_length: parse_count(configuration.history_length, "configuration.historyLength")?,
            push: push.map(|push| push.0.into_config(dialect, push_field_prefix)).transpose()?,
            ..SendRequest::default()
        })
    }

    fn into_list(self) -> Result<ListRequest, ProtocolError> {
        let state = match self.status.as_ref().map(|status| status.0.as_str()) {
            None | Some("" | "0" | "TASK_STATE_UNSPECIFIED") => None,
            Some(name) => Some(parse_state(name).ok_or_else(|| {
                ProtocolError::invalid_param(
                    "status",
                    format!("{} is not a task state", truncate_middle(name)),
                )
            })?),
        };
        let changed_since = non_empty(self.status_timestamp_after).map(|time| time.parse()).transpose();
        Ok(ListRequest {
            context_id: non_empty(self.context_id),
            state,
            changed_since: changed_since.map_err(|_| {
                ProtocolError::invalid_param(
                    "statusTimestampAfter",
                    "must be a time like 2026-01-31T12:00:00Z",
                )
            })?,
            page_size: parse_count(self.page_size, "pageSize")?,
            page_token: non_empty(self.page_token),
            history_length: parse_count(self.history_length, "historyLength")?,
            include_artifacts: parse_boolean(self.include_artifacts, "includeArtifacts")?.unwrap_or(false),
        })
    }
}

pub fn non_empty(text: Option<Text>) -> Option<Text> {
    text.filter(|text| !text.is_empty())
}

pub fn require_text(text: Option<Text>, field: &str) -> Result<Text, ProtocolError> {
    non_empty(text).ok_or_else(|| ProtocolError::missing_param(field))
}

fn parse_count(value: Option<Scalar>, field: &str) -> Result<Option<usize>, ProtocolError> {
    let parse = |Scalar(text)| text.parse::<u32>().map(|count| count as usize);
    value
        .map(parse)
        .transpose()
        .map_err(|_| ProtocolError::invalid_param(field, "must be a whole number, not negative"))
}

fn parse_boolean(value: Option<Scalar>, field: &str) -> Result<Option<bool>, ProtocolError> {
    match value {
        None => Ok(None),
        // Python clients write `True` in a query.
        Some(Scalar(text)) if text.eq_ignore_ascii_case("true") => Ok(Some(true)),
        Some(Scalar(text)) if text.eq_ignore_ascii_case("false") => Ok(Some(false)),
        Some(_) => Err(ProtocolError::invalid_param(field, "must be true or false")),
    }
}

pub fn require_object(json: Option<Json>, field: &str) -> Result<Option<Json>, ProtocolError> {
    match json {
        Some(json) if !json.is_object() => Err(ProtocolError::invalid_param(field, "must be an object")),
        json => Ok(json),
    }
}
