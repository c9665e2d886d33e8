//! Encodes the task model as response messages.

use a2a_host_domain::{
    Artifact, Content, Error, Event, Message, Part, PushConfig, RESPONSE_ARTIFACT, Role, SendResult, Status,
    StreamUpdate, Task, TaskHeader, TaskId, Text,
};
use a2a_pb as pb;
use bytes::Bytes;
use serde::Deserialize;

use super::wire::Writer;
use super::{write_frame, write_prost_frame};
use crate::json::estimate_update_size;
use crate::names::get_state_number;
use crate::operation::OperationResult;

pub fn encode_result(result: &OperationResult, capacity: usize) -> Result<Vec<u8>, Error> {
    let mut output = Vec::with_capacity(capacity);
    match result {
        // A SendMessageResponse is a StreamResponse with only its first two cases.
        OperationResult::Send(result) => write_frame(&mut output, |writer| writer.write_send_result(result)),
        OperationResult::Task(task) => write_frame(&mut output, |writer| writer.write_task(task)),
        OperationResult::Record(record) => write_frame(&mut output, |writer| writer.write_task(&record.task)),
        OperationResult::Page(page) => write_frame(&mut output, |writer| {
            page.tasks.iter().for_each(|task| writer.write_message(1, |writer| writer.write_task(task)));
            writer.write_string(2, page.next_page_token.as_deref().unwrap_or_default());
            writer.write_integer(3, page.page_size as u64);
            writer.write_integer(4, page.total.min(i32::MAX as u64));
        }),
        OperationResult::PushConfig { task_id, config } => {
            write_prost_frame(&convert_push_config(task_id, config), &mut output)
        }
        OperationResult::PushConfigPage { task_id, configs, next_page_token } => {
            let page = pb::ListTaskPushNotificationConfigsResponse {
                configs: configs.iter().map(|config| convert_push_config(task_id, config)).collect(),
                next_page_token: copy_text(next_page_token),
            };
            write_prost_frame(&page, &mut output);
        }
        OperationResult::Deleted => write_prost_frame(&(), &mut output),
        OperationResult::Card(card) => {
            let card = pb::protojson::AgentCard::deserialize(card)
                .map_err(|error| Error::Internal(format!("The card has no protobuf form: {error}")))?;
            write_prost_frame(&card, &mut output);
        }
    }
    Ok(output)
}

/// One `StreamResponse` for each update.
pub fn encode_updates(header: &TaskHeader, updates: &[StreamUpdate]) -> Bytes {
    let mut output =
        Vec::with_capacity(updates.iter().map(|update| 128 + estimate_update_size(update)).sum());
    for update in updates {
        write_frame(&mut output, |writer| match update {
            StreamUpdate::Initial { result, .. } => writer.write_send_result(result),
            StreamUpdate::Event { event, .. } => writer.write_event(header, event),
        });
    }
    output.into()
}

/// Each method writes the fields of one message of a2a.proto, with the field numbers that it has there.
impl Writer<'_> {
    fn write_send_result(&mut self, result: &SendResult) {
        match result {
            SendResult::Task(task) => self.write_message(1, |writer| writer.write_task(task)),
            SendResult::Message { context_id, message } => {
                self.write_message(2, |writer| writer.write_a2a_message(message, None, context_id));
            }
        }
    }

    fn write_event(&mut self, header: &TaskHeader, event: &Event) {
        self.write_message(if event.as_status().is_some() { 3 } else { 4 }, |writer| {
            writer.write_task_id(1, &header.id);
            writer.write_string(2, &header.context_id);
            let (append, last) = match event {
                Event::Status(change) => {
                    writer.write_message(3, |writer| writer.write_status(header, &change.status));
                    return writer.write_metadata(4, &change.metadata);
                }
                Event::Text(chunk) => {
                    writer.write_message(3, |writer| {
                        writer.write_string(1, RESPONSE_ARTIFACT);
                        writer.write_string(2, RESPONSE_ARTIFACT);
                        writer.write_message(4, |writer| writer.write_bytes(1, chunk.text.as_bytes()));
                    });
                    (chunk.append, chunk.last)
                }
                Event::Artifact(chunk) => {
                    writer.write_message(3, |writer| writer.write_artifact(&chunk.artifact));
                    (chunk.append, chunk.last)
                }
            };
            writer.write_flag(4, append);
            writer.write_flag(5, last);
        });
    }

    fn write_task(&mut self, task: &Task) {
        let header = &task.header;
        self.write_task_id(1, &header.id);
        self.write_string(2, &header.context_id);
        self.write_message(3, |writer| writer.write_status(header, &task.status));
        for artifact in &task.artifacts {
            self.write_message(4, |writer| writer.write_artifact(artifact));
        }
        for message in &task.history {
            self.write_message(5, |writer| {
                writer.write_a2a_message(message, Some(&header.id), &header.context_id)
            });
        }
        self.write_metadata(6, &task.metadata);
    }

    fn write_status(&mut self, header: &TaskHeader, status: &Status) {
        self.write_integer(1, get_state_number(status.state) as u64);
        if let Some(message) = &status.message {
            self.write_message(2, |writer| {
                writer.write_a2a_message(message, Some(&header.id), &header.context_id)
            });
        }
        self.write_message(3, |timestamp| {
            timestamp.write_integer(1, status.time.0.div_euclid(1000) as u64);
            timestamp.write_integer(2, status.time.0.rem_euclid(1000) as u64 * 1_000_000);
        });
    }

    fn write_a2a_message(&mut self, message: &Message, task_id: Option<&TaskId>, context_id: &str) {
        self.write_string(1, &message.id);
        self.write_string(2, context_id);
        if let Some(task_id) = task_id {
            self.write_task_id(3, task_id);
        }
        self.write_integer(
            4,
            if message.role == Role::Agent { pb::Role::Agent } else { pb::Role::User } as u64,
        );
        message.parts.iter().for_each(|part| self.write_message(5, |writer| writer.write_part(part)));
        self.write_metadata(6, &message.metadata);
        message.extensions.iter().for_each(|uri| self.write_bytes(7, uri.as_bytes()));
        message.reference_task_ids.iter().for_each(|id| self.write_bytes(8, id.as_bytes()));
    }

    fn write_artifact(&mut self, artifact: &Artifact) {
        self.write_string(1, &artifact.id);
        self.write_string(2, &artifact.name);
        artifact.parts.iter().for_each(|part| self.write_message(4, |writer| writer.write_part(part)));
        self.write_metadata(5, &artifact.metadata);
        artifact.extensions.iter().for_each(|uri| self.write_bytes(6, uri.as_bytes()));
    }

    fn write_part(&mut self, part: &Part) {
        match &part.content {
            Content::Text(text) => self.write_bytes(1, text.as_bytes()),
            Content::Raw(bytes) => self.write_bytes(2, bytes),
            Content::Url(url) => self.write_bytes(3, url.as_bytes()),
            Content::Data(data) => self.write_json_value(4, data),
        }
        self.write_metadata(5, &part.metadata);
        self.write_string(6, part.filename.as_deref().unwrap_or_default());
        self.write_string(7, part.media_type.as_deref().unwrap_or_default());
    }

    fn write_task_id(&mut self, tag: u64, id: &TaskId) {
        self.write_string(tag, id.hyphenated().encode_lower(&mut TaskId::encode_buffer()));
    }
}

fn copy_text(text: &Text) -> String {
    text.as_str().to_owned()
}

fn copy_optional_text(text: &Option<Text>) -> String {
    text.as_ref().map(copy_text).unwrap_or_default()
}

fn convert_push_config(task_id: &Text, config: &PushConfig) -> pb::TaskPushNotificationConfig {
    pb::TaskPushNotificationConfig {
        tenant: String::new(),
        id: copy_text(&config.id),
        task_id: copy_text(task_id),
        url: copy_text(&config.url),
        token: copy_optional_text(&config.token),
        authentication: config.auth.as_ref().map(|auth| pb::AuthenticationInfo {
            scheme: copy_text(&auth.scheme),
            credentials: copy_optional_text(&auth.credentials),
        }),
    }
}
