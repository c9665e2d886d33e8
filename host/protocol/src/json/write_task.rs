//! Tasks, messages and events in each dialect.

use a2a_host_domain::{
    Artifact, Content, Event, Json, Message, Part, RESPONSE_ARTIFACT, SendResult, Status, Task, TaskHeader,
    TaskId, TextChunk,
};

use super::Writer;
use crate::names::COMPAT_FLAG;
use crate::names::Dialect::{Current, LegacyRest, LegacyRpc};

impl Writer {
    pub fn write_send_result(&mut self, result: &SendResult) {
        match result {
            SendResult::Task(task) => self.write_wrapper(r#"{"task":"#).write_task(task),
            SendResult::Message { context_id, message } => {
                self.write_wrapper(r#"{"message":"#).write_message(message, None, context_id);
            }
        }
        self.write_wrapper("}");
    }

    pub fn write_task(&mut self, task: &Task) {
        let header = &task.header;
        self.open_object(r#"{"kind":"task","#).raw(r#""id":"#).write_task_id(&header.id);
        self.raw(r#","contextId":"#).string(&header.context_id).write_status(header, &task.status);
        if !task.artifacts.is_empty() {
            self.raw(r#","artifacts":"#).write_artifacts(&task.artifacts);
        }
        if !task.history.is_empty() {
            self.raw(r#","history":"#).list(&task.history, |writer, message| {
                writer.write_message(message, Some(&header.id), &header.context_id);
            });
        }
        self.write_metadata(&task.metadata).raw("}");
    }

    pub fn write_event(&mut self, header: &TaskHeader, event: &Event, ends_stream: bool) {
        match event {
            Event::Status(change) => {
                self.write_wrapper(r#"{"statusUpdate":"#)
                    .open_object(r#"{"kind":"status-update","#)
                    .write_ids(header);
                self.write_status(header, &change.status).write_metadata(&change.metadata);
                if self.dialect != Current {
                    self.raw(r#","final":"#).boolean(ends_stream);
                }
                self.raw("}").write_wrapper("}");
            }
            Event::Text(chunk) => self.write_text_prefix(header).write_text_suffix(chunk),
            Event::Artifact(chunk) => {
                self.open_artifact_update(header).write_artifact(&chunk.artifact);
                self.close_artifact_update(chunk.append, chunk.last);
            }
        }
    }

    /// The start of a text chunk's event, which [`Self::write_text_suffix`] completes.
    pub fn write_text_prefix(&mut self, header: &TaskHeader) -> &mut Self {
        self.open_artifact_update(header)
            .open_artifact(RESPONSE_ARTIFACT, RESPONSE_ARTIFACT)
            .raw("[")
            .open_text()
    }

    pub fn write_text_suffix(&mut self, chunk: &TextChunk) {
        self.string(&chunk.text).raw("}]}").close_artifact_update(chunk.append, chunk.last);
    }

    /// ProtoJSON distinguishes result types by a wrapper object.
    fn write_wrapper(&mut self, wrapper: &str) -> &mut Self {
        if self.dialect == LegacyRpc { self } else { self.raw(wrapper) }
    }

    /// 0.3's JSON-RPC distinguishes result types by a `kind` member.
    fn open_object(&mut self, with_kind: &str) -> &mut Self {
        self.raw(if self.dialect == LegacyRpc { with_kind } else { "{" })
    }

    fn write_task_id(&mut self, id: &TaskId) -> &mut Self {
        self.raw("\"").raw(id.hyphenated().encode_lower(&mut TaskId::encode_buffer())).raw("\"")
    }

    fn write_ids(&mut self, header: &TaskHeader) -> &mut Self {
        self.raw(r#""taskId":"#).write_task_id(&header.id).raw(r#","contextId":"#).string(&header.context_id)
    }

    fn write_status(&mut self, header: &TaskHeader, status: &Status) -> &mut Self {
        let state = self.dialect.get_state_name(status.state);
        self.raw(r#","status":{"state":""#)
            .raw(state)
            .raw(r#"","timestamp":""#)
            .display(status.time)
            .raw("\"");
        if let Some(message) = &status.message {
            self.raw(r#","message":"#).write_message(message, Some(&header.id), &header.context_id);
        }
        self.raw("}")
    }

    fn write_message(&mut self, message: &Message, task_id: Option<&TaskId>, context_id: &str) {
        let dialect = self.dialect;
        self.open_object(r#"{"kind":"message","#).raw(r#""messageId":"#).string(&message.id);
        self.raw(r#","contextId":"#).string(context_id);
        if let Some(task_id) = task_id {
            self.raw(r#","taskId":"#).write_task_id(task_id);
        }
        self.raw(r#","role":""#).raw(dialect.get_role_name(message.role));
        self.raw(if dialect == LegacyRest { r#"","content":"# } else { r#"","parts":"# });
        self.list(&message.parts, Self::write_part).write_metadata(&message.metadata);
        self.write_string_list(r#","extensions":"#, &message.extensions);
        // 0.3's proto has no such field, and its Python client rejects unknown fields.
        if dialect != LegacyRest {
            self.write_string_list(r#","referenceTaskIds":"#, &message.reference_task_ids);
        }
        self.raw("}");
    }

    fn open_artifact_update(&mut self, header: &TaskHeader) -> &mut Self {
        self.write_wrapper(r#"{"artifactUpdate":"#)
            .open_object(r#"{"kind":"artifact-update","#)
            .write_ids(header);
        self.raw(r#","artifact":"#)
    }

    fn close_artifact_update(&mut self, append: bool, last: bool) {
        self.raw(r#","append":"#)
            .boolean(append)
            .raw(r#","lastChunk":"#)
            .boolean(last)
            .raw("}")
            .write_wrapper("}");
    }

    fn open_artifact(&mut self, id: &str, name: &str) -> &mut Self {
        self.raw(r#"{"artifactId":"#).string(id).raw(r#","name":"#).string(name).raw(r#","parts":"#)
    }

    pub fn write_artifacts(&mut self, artifacts: &[Artifact]) {
        self.list(artifacts, Self::write_artifact);
    }

    fn write_artifact(&mut self, artifact: &Artifact) {
        self.open_artifact(&artifact.id, &artifact.name).list(&artifact.parts, Self::write_part);
        self.write_metadata(&artifact.metadata)
            .write_string_list(r#","extensions":"#, &artifact.extensions)
            .raw("}");
    }

    fn open_text(&mut self) -> &mut Self {
        self.open_object(r#"{"kind":"text","#).raw(r#""text":"#)
    }

    fn write_part(&mut self, part: &Part) {
        match (&part.content, self.dialect) {
            (Content::Text(text), _) => self.open_text().string(text),
            (Content::Raw(bytes), Current) => self.raw(r#"{"raw":"#).base64(bytes),
            (Content::Url(url), Current) => self.raw(r#"{"url":"#).string(url),
            (Content::Data(data), Current) => self.raw(r#"{"data":"#).raw(data.as_str()),
            (Content::Raw(bytes), LegacyRpc) => {
                self.raw(r#"{"kind":"file","file":{"bytes":"#).base64(bytes).close_file(part)
            }
            (Content::Url(url), LegacyRpc) => {
                self.raw(r#"{"kind":"file","file":{"uri":"#).string(url).close_file(part)
            }
            (Content::Raw(bytes), LegacyRest) => {
                self.raw(r#"{"file":{"fileWithBytes":"#).base64(bytes).close_file(part)
            }
            (Content::Url(url), LegacyRest) => {
                self.raw(r#"{"file":{"fileWithUri":"#).string(url).close_file(part)
            }
            (Content::Data(data), _) => return self.write_legacy_data(data, &part.metadata),
        };
        if self.dialect == Current {
            self.write_optional_string(r#","mediaType":"#, &part.media_type)
                .write_optional_string(r#","filename":"#, &part.filename);
        }
        self.write_metadata(&part.metadata).raw("}");
    }

    fn close_file(&mut self, part: &Part) -> &mut Self {
        self.write_optional_string(r#","mimeType":"#, &part.media_type)
            .write_optional_string(r#","name":"#, &part.filename)
            .raw("}")
    }

    fn write_legacy_data(&mut self, data: &Json, metadata: &Option<Json>) {
        self.open_object(r#"{"kind":"data","#).raw(r#""data":"#).write_wrapper(r#"{"data":"#);
        if data.is_object() {
            self.raw(data.as_str()).write_wrapper("}").write_metadata(metadata);
        } else {
            self.raw(r#"{"value":"#).raw(data.as_str()).raw("}").write_wrapper("}");
            self.raw(r#","metadata":{""#).raw(COMPAT_FLAG).raw(r#"":true"#);
            let members = metadata.as_ref().and_then(|metadata| metadata.as_str().strip_prefix('{'));
            match members.map(str::trim_start) {
                None | Some("}") => self.raw("}"),
                Some(members) => self.raw(",").raw(members),
            };
        }
        self.raw("}");
    }
}
