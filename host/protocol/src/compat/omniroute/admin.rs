//! OmniRoute's query parameters and response shapes for the operator's task API, below `/api/a2a`.

use std::str::FromStr;

use a2a_host_domain::{Task, TaskState, Text, Timestamp};
use http::header::CACHE_CONTROL;
use http::{HeaderValue, Response};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::encode;
use crate::body::Body;
use crate::error::ProtocolError;
use crate::json::{JSON, Writer};
use crate::names::{Dialect, parse_state};
use crate::operation::TaskRecord;
use crate::params::non_empty;

/// What a task list has for each task.
#[derive(Clone, Copy, PartialEq)]
pub enum ListDetail {
    Full,
    Summary,
}

pub struct ListQuery {
    pub state: Option<TaskState>,
    pub skill: Option<Text>,
    pub from: Option<Timestamp>,
    pub to: Option<Timestamp>,
    pub offset: usize,
    pub limit: usize,
    detail: ListDetail,
    has_preview: bool,
}

#[derive(Deserialize)]
struct QueryParams {
    state: Option<Text>,
    skill: Option<Text>,
    from: Option<Text>,
    to: Option<Text>,
    limit: Option<Text>,
    offset: Option<Text>,
    #[serde(default)]
    preview: bool,
}

impl ListQuery {
    pub fn parse(query: &str, detail: ListDetail) -> Result<Self, ProtocolError> {
        let params: QueryParams = serde_urlencoded::from_str(query)
            .map_err(|error| ProtocolError::invalid_param("query", error))?;
        let (default_limit, max_limit) = if detail == ListDetail::Full { (50, 200) } else { (100, 500) };
        let parse_number = |text, field| parse_param::<i64>(text, field, "must be a whole number");
        let parse_time = |text, field| parse_param(text, field, "must be a time like 2026-01-31T12:00:00Z");
        Ok(Self {
            limit: parse_number(params.limit, "limit")?.unwrap_or(default_limit).clamp(1, max_limit) as usize,
            offset: parse_number(params.offset, "offset")?.unwrap_or(0).max(0) as usize,
            // As in OmniRoute, an unknown state name disables the filter.
            state: params.state.and_then(|name| parse_state(&name.replace("cancelled", "canceled"))),
            skill: non_empty(params.skill),
            from: parse_time(params.from, "from")?,
            to: parse_time(params.to, "to")?,
            detail,
            has_preview: params.preview,
        })
    }

    pub fn encode_page(&self, records: &[TaskRecord], total: u64) -> Response<Body> {
        let offset = self.offset;
        // A page of large tasks is truncated. `limit` then tells the client where the next page starts.
        let is_truncated = !records.is_empty() && (offset.saturating_add(records.len()) as u64) < total;
        let limit = if is_truncated { records.len() } else { self.limit };
        encode_with(|writer| {
            writer.raw(r#"{"tasks":"#).list(records, |writer, record| {
                let state = record.task.status.state;
                _ = match self.detail {
                    ListDetail::Full => encode::write_record(writer, record, state),
                    ListDetail::Summary if self.has_preview => {
                        encode::write_preview(encode::open_summary(writer, record, state), &record.task)
                            .raw("}")
                    }
                    ListDetail::Summary => encode::open_summary(writer, record, state).raw("}"),
                };
            });
            writer.display(format_args!(r#","total":{total},"limit":{limit},"offset":{offset}}}"#))
        })
    }
}

fn parse_param<T: FromStr>(
    text: Option<Text>,
    field: &str,
    reason: &str,
) -> Result<Option<T>, ProtocolError> {
    non_empty(text)
        .map(|text| text.parse().map_err(|_| ProtocolError::invalid_param(field, reason)))
        .transpose()
}

pub struct AgentStatus {
    /// In the order of [`TaskState::ALL`].
    pub counts_by_state: [u64; TaskState::ALL.len()],
    pub last_change: Option<Timestamp>,
    pub open_stream_count: usize,
    /// None if A2A is disabled for the agent.
    pub card: Option<Value>,
}

pub fn encode_status(
    AgentStatus { counts_by_state, last_change, open_stream_count, card }: AgentStatus,
) -> Response<Body> {
    let names = TaskState::ALL.map(|state| encode::get_state_name(state).to_owned());
    let is_enabled = card.is_some();
    let mut status = json!({
        "status": if is_enabled { "ok" } else { "disabled" },
        "online": is_enabled,
        "enabled": is_enabled,
        "tasks": {
            "counts": names.into_iter().zip(counts_by_state.map(Value::from)).collect::<Map<_, _>>(),
            "total": counts_by_state.iter().sum::<u64>(),
            "activeStreams": open_stream_count,
            "lastTaskAt": last_change.map(|time| time.to_string()),
        },
        "agent": null,
        "capabilities": null,
        "skills": [],
    });
    if let Some(mut card) = card {
        for key in ["name", "description", "version", "url"] {
            status["agent"][key] = card[key].take();
        }
        for key in ["capabilities", "skills"] {
            status[key] = card[key].take();
        }
    }
    encode_json(&status)
}

pub fn encode_record(record: &TaskRecord) -> Response<Body> {
    encode_with(|writer| {
        encode::write_record(writer.raw(r#"{"task":"#), record, record.task.status.state).raw("}")
    })
}

pub fn encode_canceled_task(task: &Task) -> Response<Body> {
    encode_with(|writer| encode::open_result(writer, &task.header, task.status.state).raw("}"))
}

pub fn encode_error(error: ProtocolError) -> Response<Body> {
    let mut response = encode_json(&json!({ "error": error.message }));
    *response.status_mut() = error.kind.rest_status();
    error.insert_header(response.headers_mut());
    response
}

pub fn encode_json(value: &Value) -> Response<Body> {
    encode_with(|writer| writer.display(value))
}

fn encode_with(write: impl FnOnce(&mut Writer) -> &mut Writer) -> Response<Body> {
    let mut writer = Writer::new(Dialect::LegacyRpc, 1024);
    write(&mut writer);
    let mut response = Body::from(writer.into_bytes()).into_response(HeaderValue::from_static(JSON));
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}
