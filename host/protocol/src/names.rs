//! Each dialect's names for methods, states and roles.

use a2a_host_domain::{Role, TaskState};

use crate::version::Version;

/// Data in 0.3 is always an object. The official SDKs wrap any other value as `{"value": ...}`, and set this
/// flag in the part's metadata.
pub const COMPAT_FLAG: &str = "data_part_compat";

/// The three JSON shapes of one model.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dialect {
    /// 1.0, on every binding.
    Current,
    /// 0.3 over JSON-RPC, where objects carry a `kind`.
    LegacyRpc,
    /// 0.3 over HTTP+JSON, which is the ProtoJSON of 0.3's proto file.
    LegacyRest,
}

impl Dialect {
    pub fn version(self) -> Version {
        if self == Self::Current { Version::Current } else { Version::Legacy }
    }

    pub fn get_state_name(self, state: TaskState) -> &'static str {
        let (proto, lowercase) = match state {
            TaskState::Submitted => ("TASK_STATE_SUBMITTED", "submitted"),
            TaskState::Working => ("TASK_STATE_WORKING", "working"),
            TaskState::InputRequired => ("TASK_STATE_INPUT_REQUIRED", "input-required"),
            TaskState::AuthRequired => ("TASK_STATE_AUTH_REQUIRED", "auth-required"),
            TaskState::Completed => ("TASK_STATE_COMPLETED", "completed"),
            TaskState::Failed => ("TASK_STATE_FAILED", "failed"),
            TaskState::Canceled if self == Self::LegacyRest => ("TASK_STATE_CANCELLED", "canceled"),
            TaskState::Canceled => ("TASK_STATE_CANCELED", "canceled"),
            TaskState::Rejected => ("TASK_STATE_REJECTED", "rejected"),
        };
        if self == Self::LegacyRpc { lowercase } else { proto }
    }

    /// A2A has only two roles, so a system prompt is encoded as the user's.
    pub fn get_role_name(self, role: Role) -> &'static str {
        match (self, role) {
            (Self::LegacyRpc, Role::Agent) => "agent",
            (Self::LegacyRpc, _) => "user",
            (_, Role::Agent) => "ROLE_AGENT",
            _ => "ROLE_USER",
        }
    }
}

pub fn get_state_number(state: TaskState) -> i32 {
    match state {
        TaskState::Submitted => 1,
        TaskState::Working => 2,
        TaskState::Completed => 3,
        TaskState::Failed => 4,
        TaskState::Canceled => 5,
        TaskState::InputRequired => 6,
        TaskState::Rejected => 7,
        TaskState::AuthRequired => 8,
    }
}

/// Accepts the state's name in any dialect, or its protobuf number.
pub fn parse_state(name: &str) -> Option<TaskState> {
    let dialects = [Dialect::Current, Dialect::LegacyRpc, Dialect::LegacyRest];
    TaskState::ALL.into_iter().find(|&state| {
        dialects.iter().any(|dialect| dialect.get_state_name(state) == name)
            || name.parse() == Ok(get_state_number(state))
    })
}

/// Accepts the role's name in any dialect, or its protobuf number.
pub fn parse_role(name: &str) -> Option<Role> {
    match name {
        "ROLE_USER" | "user" | "1" => Some(Role::User),
        "ROLE_AGENT" | "agent" | "2" => Some(Role::Agent),
        _ => None,
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    Send,
    Stream,
    Get,
    List,
    Cancel,
    Subscribe,
    CreatePush,
    GetPush,
    ListPush,
    DeletePush,
    ExtendedCard,
}

/// Each method with its names in 1.0 and 0.3.
pub const METHODS: [(Method, &str, &str); 11] = [
    (Method::Send, "SendMessage", "message/send"),
    (Method::Stream, "SendStreamingMessage", "message/stream"),
    (Method::Get, "GetTask", "tasks/get"),
    (Method::List, "ListTasks", "tasks/list"),
    (Method::Cancel, "CancelTask", "tasks/cancel"),
    (Method::Subscribe, "SubscribeToTask", "tasks/resubscribe"),
    (Method::CreatePush, "CreateTaskPushNotificationConfig", "tasks/pushNotificationConfig/set"),
    (Method::GetPush, "GetTaskPushNotificationConfig", "tasks/pushNotificationConfig/get"),
    (Method::ListPush, "ListTaskPushNotificationConfigs", "tasks/pushNotificationConfig/list"),
    (Method::DeletePush, "DeleteTaskPushNotificationConfig", "tasks/pushNotificationConfig/delete"),
    (Method::ExtendedCard, "GetExtendedAgentCard", "agent/getAuthenticatedExtendedCard"),
];

impl Method {
    /// Returns the method, and the version that defines `name`.
    pub fn parse(name: &str) -> Option<(Self, Version)> {
        METHODS.iter().find_map(|&(method, current, legacy)| match name {
            _ if name == current => Some((method, Version::Current)),
            _ if name == legacy => Some((method, Version::Legacy)),
            _ => None,
        })
    }
}
