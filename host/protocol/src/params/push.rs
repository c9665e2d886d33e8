use a2a_host_domain::{PushAuth, PushConfig, Text};
use serde::Deserialize;

use super::{Params, non_empty, require_text};
use crate::error::ProtocolError;
use crate::json::{List, Object};
use crate::names::Dialect;
use crate::operation::{DEFAULT_PUSH_ID, Operation};

#[derive(Deserialize)]
pub struct PushParams {
    pub id: Option<Text>,
    pub url: Option<Text>,
    pub token: Option<Text>,
    pub authentication: Option<Box<Object<AuthParams>>>,
}

#[derive(Deserialize)]
pub struct AuthParams {
    pub scheme: Option<Text>,
    /// 0.3 lists the schemes that the receiver accepts. The first is used.
    pub schemes: Option<List<Text>>,
    pub credentials: Option<Text>,
}

#[derive(Deserialize)]
pub struct Wrapper {
    #[serde(alias = "pushNotificationConfig")]
    push_notification_config: Option<Box<Object<PushParams>>>,
}

impl PushParams {
    /// `prefix` is the config's path in the request, for error messages.
    pub fn into_config(self, dialect: Dialect, prefix: &str) -> Result<PushConfig, ProtocolError> {
        let mut auth = None;
        if let Some(Object(authentication)) = self.authentication.map(|authentication| *authentication) {
            let credentials = non_empty(authentication.credentials);
            match non_empty(authentication.scheme.or_else(|| authentication.schemes?.0.into_iter().next())) {
                Some(scheme) => auth = Some(PushAuth { scheme, credentials }),
                None if credentials.is_none() => {}
                None if dialect == Dialect::Current => {
                    return Err(ProtocolError::missing_param(&format!("{prefix}authentication.scheme")));
                }
                None => return Err(ProtocolError::missing_param(&format!("{prefix}authentication.schemes"))),
            }
        }
        let default_id = if dialect == Dialect::Current { "" } else { DEFAULT_PUSH_ID };
        Ok(PushConfig {
            id: non_empty(self.id).unwrap_or(Text::new_static(default_id)),
            url: require_text(self.url, &format!("{prefix}url"))?,
            token: non_empty(self.token),
            auth,
            format: Text::new_static(dialect.version().name()),
        })
    }
}

impl Params {
    pub(super) fn into_create_push(self, dialect: Dialect) -> Result<Operation, ProtocolError> {
        let task_id = require_text(self.task_id, "taskId")?;
        let config = if dialect == Dialect::Current {
            let Self { id, url, token, authentication, .. } = self;
            PushParams { id, url, token, authentication }.into_config(dialect, "")?
        } else {
            let nested = self.push_notification_config.or_else(|| self.config?.0.push_notification_config);
            let Object(mut nested) =
                *nested.ok_or_else(|| ProtocolError::missing_param("pushNotificationConfig"))?;
            nested.id = non_empty(nested.id).or(self.push_notification_config_id);
            nested.into_config(dialect, "pushNotificationConfig.")?
        };
        Ok(Operation::CreatePush { task_id, config })
    }

    /// The id of the task whose configs are read or deleted.
    pub(super) fn get_push_task_id(&self, dialect: Dialect) -> Result<Text, ProtocolError> {
        match dialect {
            Dialect::LegacyRpc => require_text(self.id.clone().or_else(|| self.task_id.clone()), "id"),
            _ => require_text(self.task_id.clone(), "taskId"),
        }
    }

    pub(super) fn get_push_config_id(&self, dialect: Dialect) -> Result<Text, ProtocolError> {
        match dialect {
            Dialect::LegacyRpc => {
                require_text(self.push_notification_config_id.clone(), "pushNotificationConfigId")
            }
            _ => require_text(self.id.clone(), "id"),
        }
    }
}
