//! Encodes a task in OmniRoute's shapes.

use a2a_host_domain::TRACE_EXTENSION;
use a2a_host_domain::{
    Artifact, Content, Json, Part, RESPONSE_ARTIFACT, Role, Status, Task, TaskHeader, TaskState, Timestamp,
};

use crate::json::Writer;
use crate::names::Dialect;
use crate::operation::TaskRecord;

/// The artifact name for the parts of a task's final message.
pub const CONCLUSION: &str = "conclusion";

pub fn get_state_name(state: TaskState) -> &'static str {
    if state == TaskState::Canceled { "cancelled" } else { Dialect::LegacyRpc.get_state_name(state) }
}

/// OmniRoute has no rejected state, and its clients would not recognize it as terminal.
pub fn to_supported_state(state: TaskState) -> TaskState {
    if state == TaskState::Rejected { TaskState::Failed } else { state }
}

/// Opens the object that is common to every result and stream event.
pub fn open_result<'a>(writer: &'a mut Writer, header: &TaskHeader, state: TaskState) -> &'a mut Writer {
    writer.raw(r#"{"task":{"id":""#).display(header.id).raw(r#"","state":""#);
    writer.raw(get_state_name(to_supported_state(state))).raw(r#""}"#)
}

pub fn write_completed_task(writer: &mut Writer, task: &Task) {
    write_artifacts(open_result(writer, &task.header, task.status.state), task);
    write_metadata(writer, &task.metadata).raw("}");
}

pub fn write_failed_task(writer: &mut Writer, id: &str, task: &Task) {
    writer.raw(r#"{"jsonrpc":"2.0","id":"#).raw(id).raw(r#","error":{"code":-32603,"message":"#);
    writer
        .string(&format!("Skill execution failed: {}", get_failure_reason(&task.status)))
        .raw(r#","data":"#);
    write_metadata(open_result(writer, &task.header, task.status.state), &task.metadata).raw("}}}");
}

/// The reason why a task ended without completing.
pub fn get_failure_reason(status: &Status) -> String {
    status.message.as_ref().map_or_else(|| "Cancelled".into(), |message| message.to_text())
}

pub fn write_metadata<'a>(writer: &'a mut Writer, metadata: &Option<Json>) -> &'a mut Writer {
    writer.raw(r#","metadata":"#).raw(metadata.as_ref().map_or("{}", Json::as_str))
}

pub fn is_trace(artifact: &Artifact) -> bool {
    artifact.extensions.iter().any(|uri| uri == TRACE_EXTENSION)
}

pub fn write_text<'a>(writer: &'a mut Writer, text: &str) -> &'a mut Writer {
    writer.raw(r#"{"type":"text","content":"#).string(text).raw("}")
}

/// Writes one part as an OmniRoute artifact.
pub fn write_part<'a>(writer: &'a mut Writer, name: &str, part: &Part) -> &'a mut Writer {
    match &part.content {
        Content::Text(text) => writer.raw(r#"{"type":"text","content":"#).string(text),
        Content::Data(data) => writer.raw(r#"{"type":"json","content":"#).string(data.as_str()),
        Content::Raw(bytes) => writer.raw(r#"{"type":"base64","content":"#).base64(bytes),
        Content::Url(url) => writer.raw(r#"{"type":"url","content":"#).string(url),
    };
    writer.raw(r#","name":"#).string(name).raw("}")
}

/// Clients read only the first artifact, so that artifact has the whole response text.
fn write_artifacts(writer: &mut Writer, task: &Task) {
    let state = task.status.state;
    let conclusion = task.status.message.iter().filter(|_| state == TaskState::Completed);
    let visible = task.artifacts.iter().filter(|artifact| !is_trace(artifact));
    let parts = visible
        .flat_map(|artifact| artifact.parts.iter().map(|part| (artifact.name.as_str(), part)))
        .chain(conclusion.flat_map(|message| &message.parts).map(|part| (CONCLUSION, part)));
    let is_text_of = |source: &str, (name, part): &(&str, &Part)| *name == source && part.as_text().is_some();
    let source = if parts.clone().any(|entry| is_text_of(RESPONSE_ARTIFACT, &entry)) {
        RESPONSE_ARTIFACT
    } else {
        CONCLUSION
    };
    let answer: String = parts
        .clone()
        .filter(|entry| is_text_of(source, entry))
        .filter_map(|(_, part)| part.as_text())
        .collect();

    writer.raw(r#","artifacts":["#);
    let mut separator = "";
    let mut next_separator = || std::mem::replace(&mut separator, ",");
    if state == TaskState::Completed || !answer.is_empty() {
        write_text(writer.raw(next_separator()), &answer);
    }
    for (name, part) in parts.filter(|entry| !is_text_of(source, entry)) {
        write_part(writer.raw(next_separator()), name, part);
    }
    if to_supported_state(state) == TaskState::Failed {
        writer
            .raw(next_separator())
            .raw(r#"{"type":"error","content":"#)
            .string(&get_failure_reason(&task.status))
            .raw("}");
    }
    writer.raw("]");
}

pub fn write_record<'a>(writer: &'a mut Writer, record: &TaskRecord, state: TaskState) -> &'a mut Writer {
    let (task, header) = (&record.task, &record.task.header);
    open_summary(writer, record, state).raw(r#","input":{"skill":"#);
    write_skill(writer, header).raw(r#","messages":"#);
    let input_messages: Vec<_> = header.earlier.iter().chain(task.history.first()).collect();
    writer.list(&input_messages, |writer, message| {
        let role = match message.role {
            Role::User => "user",
            Role::Agent => "assistant",
            Role::System => "system",
        };
        writer.raw(r#"{"role":"#).string(role).raw(r#","content":"#).string(&message.to_text()).raw("}");
    });
    write_artifacts(writer.write_metadata(&header.request_metadata).raw("}"), task);
    writer.raw(r#","events":"#).list(&record.statuses, |writer, status| {
        write_timestamp(writer.raw(r#"{"timestamp":"#), Some(status.time));
        let text = status.message.as_ref().map(|message| message.to_text().into());
        writer
            .raw(r#","state":"#)
            .string(get_state_name(status.state))
            .write_optional_string(r#","message":"#, &text)
            .raw("}");
    });
    let expires = get_created_at(record).zip(record.timeout).and_then(|(Timestamp(created), limit)| {
        created.checked_add(limit.as_millis().try_into().ok()?).map(Timestamp)
    });
    write_timestamp(writer.raw(r#","expiresAt":"#), expires);
    write_metadata(writer, &header.request_metadata);
    writer.raw(r#","resultMetadata":"#).raw(task.metadata.as_ref().map_or("{}", Json::as_str)).raw("}")
}

/// Opens a task's object with the members that a history row also has.
pub fn open_summary<'a>(writer: &'a mut Writer, record: &TaskRecord, state: TaskState) -> &'a mut Writer {
    let (header, updated_at) = (&record.task.header, record.task.status.time);
    writer.raw(r#"{"id":""#).display(header.id).raw(r#"","state":"#).string(get_state_name(state));
    write_skill(writer.raw(r#","skill":"#), header).raw(r#","caller":"#).string(&header.caller);
    writer.raw(r#","contextId":"#).string(&header.context_id).raw(r#","backend":"#).string(&header.backend);
    write_timestamp(writer.raw(r#","createdAt":"#), get_created_at(record));
    write_timestamp(writer.raw(r#","updatedAt":"#), Some(updated_at));
    write_timestamp(writer.raw(r#","completedAt":"#), state.is_terminal().then_some(updated_at))
}

/// Writes the start of the task's first message, and the task's usage.
pub fn write_preview<'a>(writer: &'a mut Writer, task: &Task) -> &'a mut Writer {
    let mut parts = task.history.iter().take(1).flat_map(|message| &message.parts);
    let usage = task.metadata.as_ref().and_then(|json| json.get_member("x-usage"));
    writer.raw(r#","preview":"#).string(parts.find_map(Part::as_text).unwrap_or_default());
    writer.raw(r#","usage":"#).raw(usage.unwrap_or("null"))
}

fn get_created_at(record: &TaskRecord) -> Option<Timestamp> {
    record.statuses.first().map(|status| status.time)
}

fn write_skill<'a>(writer: &'a mut Writer, header: &TaskHeader) -> &'a mut Writer {
    match &header.skill {
        Some(skill) => writer.string(skill),
        None => writer.raw("null"),
    }
}

fn write_timestamp(writer: &mut Writer, time: Option<Timestamp>) -> &mut Writer {
    match time {
        Some(time) => writer.raw("\"").display(time).raw("\""),
        None => writer.raw("null"),
    }
}
