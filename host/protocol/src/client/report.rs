use a2a_host_domain::TRACE_EXTENSION;
use a2a_host_domain::{Artifact, Json, Message, Part, Role, SendResult, Task, TaskState, Text};
use serde::Deserialize;
use serde_json::Value;

use crate::json::{List, Object, Scalar, Writer};
use crate::names::{Dialect, parse_role, parse_state};
use crate::params::{MessageParams, PartParams};

/// The state of an agent's task, without traces. A message response is a completed task with no id.
#[derive(Clone, Debug, PartialEq)]
pub struct TaskReport {
    pub task_id: Option<Text>,
    pub context_id: Option<Text>,
    pub state: TaskState,
    pub message: Option<Message>,
    pub artifacts: Vec<Artifact>,
    pub metadata: Option<Json>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WireTask {
    id: Text,
    context_id: Option<Text>,
    status: WireStatus,
    artifacts: Option<Vec<WireArtifact>>,
    history: Option<Vec<MessageParams>>,
    metadata: Option<Json>,
}

#[derive(Deserialize)]
struct WireStatus {
    state: Option<Scalar>,
    message: Option<MessageParams>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WireArtifact {
    artifact_id: Option<Text>,
    name: Option<Text>,
    parts: Option<List<Object<PartParams>>>,
    metadata: Option<Json>,
    extensions: Option<Vec<Text>>,
}

impl TaskReport {
    #[doc(hidden)]
    pub fn decode(mut response: Value, dialect: Dialect) -> Result<Self, String> {
        if let Some(inner) = ["task", "message"].into_iter().find(|name| response[name].is_object()) {
            response = response[inner].take();
        }
        let parts = |parts: Option<List<Object<PartParams>>>| -> Result<Vec<Part>, &str> {
            parts.into_iter().flat_map(|list| list.0).map(|Object(part)| part.into_part(dialect)).collect()
        };
        let message = |wire: MessageParams| -> Result<Message, &str> {
            let id = wire.message_id.unwrap_or_default();
            Ok(Message { id, ..Message::from_agent(parts(wire.parts)?) })
        };
        if response["status"].is_null() {
            let wire = MessageParams::deserialize(response).map_err(|error| error.to_string())?;
            if wire.parts.is_none() {
                return Err("it is neither a task nor a message".into());
            }
            return Ok(Self::from_message(wire.context_id.clone(), message(wire)?));
        }
        let task = WireTask::deserialize(response).map_err(|error| error.to_string())?;
        let state =
            task.status.state.and_then(|Scalar(name)| parse_state(&name)).unwrap_or(TaskState::Working);
        let mut artifacts = Vec::new();
        for wire in task.artifacts.into_iter().flatten() {
            artifacts.push(Artifact {
                id: wire.artifact_id.unwrap_or_default(),
                name: wire.name.unwrap_or_default(),
                parts: parts(wire.parts)?,
                metadata: wire.metadata,
                extensions: wire.extensions.unwrap_or_default(),
            });
        }
        artifacts.retain(is_content);
        // Some agents return their answer only as the last message of the history.
        let is_answer = |last: &MessageParams| {
            let role = last.role.as_ref().and_then(|Scalar(name)| parse_role(name));
            state == TaskState::Completed && artifacts.is_empty() && role == Some(Role::Agent)
        };
        let final_message = task.status.message.or_else(|| task.history?.pop().filter(is_answer));
        let message = final_message.map(message).transpose()?;
        Ok(Self {
            task_id: Some(task.id),
            context_id: task.context_id,
            state,
            message,
            artifacts,
            metadata: task.metadata,
        })
    }

    fn from_message(context_id: Option<Text>, message: Message) -> Self {
        let (state, message) = (TaskState::Completed, Some(message));
        Self { task_id: None, context_id, state, message, artifacts: Vec::new(), metadata: None }
    }

    /// Such as `input-required`.
    pub fn state_name(&self) -> &'static str {
        Dialect::LegacyRpc.get_state_name(self.state)
    }

    /// Encodes a JSON array in the current version's format.
    pub fn encode_artifacts(artifacts: &[Artifact]) -> String {
        let mut writer = Writer::new(Dialect::Current, 256);
        writer.write_artifacts(artifacts);
        writer.into_string()
    }
}

fn is_content(artifact: &Artifact) -> bool {
    !artifact.name.starts_with("trace.") && artifact.extensions.iter().all(|uri| uri != TRACE_EXTENSION)
}

impl From<Task> for TaskReport {
    fn from(task: Task) -> Self {
        Self {
            task_id: Some(task.header.id.to_string().into()),
            context_id: Some(task.header.context_id.clone()),
            state: task.status.state,
            message: task.status.message.as_deref().cloned(),
            artifacts: task.artifacts.into_iter().filter(is_content).collect(),
            metadata: task.metadata,
        }
    }
}

impl From<SendResult> for TaskReport {
    fn from(result: SendResult) -> Self {
        match result {
            SendResult::Task(task) => task.into(),
            SendResult::Message { context_id, message } => {
                Self::from_message(Some(context_id), (*message).clone())
            }
        }
    }
}
