//! Formats a task report as a tool result, for each response mode.

use a2a_host_config::ResponseMode;
use a2a_host_domain::{Artifact, Content, Part, TaskState};
use a2a_host_protocol::client::TaskReport;
use base64::{Engine, prelude::BASE64_STANDARD};
use rmcp::model::{CallToolResult, ContentBlock, Resource, ResourceContents};
use serde_json::{Value, json};

use super::catalog::TaskTool;

const MAX_COMPACT_CHARS: usize = 280;

/// A report, with the signed ids that the model receives.
pub struct SignedReport {
    pub report: TaskReport,
    pub task_id: Option<String>,
    pub session_id: Option<String>,
}

impl SignedReport {
    pub fn to_status_result(&self) -> CallToolResult {
        CallToolResult::success(vec![ContentBlock::text(self.format_summary(usize::MAX))])
    }

    pub fn to_full_result(&self, mode: ResponseMode) -> CallToolResult {
        let (artifacts, summary) =
            (self.collect_artifacts(), ContentBlock::text(self.format_summary(usize::MAX)));
        let blocks = artifacts.iter().flat_map(|artifact| join_text_parts(&artifact.parts));
        let blocks = blocks.map(|part| to_content_block(&part));
        let mut result = CallToolResult::success(match mode {
            ResponseMode::Artifact => blocks.chain([summary]).collect(),
            // Not every program shows the structured content to its model.
            ResponseMode::Structured => {
                blocks.filter(|block| block.as_text().is_some()).chain([summary]).collect()
            }
            ResponseMode::Compact => vec![ContentBlock::text(self.format_summary(MAX_COMPACT_CHARS))],
            ResponseMode::Raw => vec![ContentBlock::text(TaskReport::encode_artifacts(&artifacts)), summary],
        });
        if mode == ResponseMode::Structured {
            result.structured_content = Some(json!({
                "status": self.report.state_name(),
                "summary": self.format_summary(usize::MAX),
                "artifacts": serde_json::from_str::<Value>(&TaskReport::encode_artifacts(&artifacts)).unwrap_or_default(),
                "metadata": self.report.metadata,
                "sessionId": self.session_id,
                "taskId": self.task_id,
            }));
        }
        result.is_error = Some(self.report.state.is_terminal() && self.report.state != TaskState::Completed);
        result
    }

    /// Empty while the task is working, because a model would mistake a partial answer for a complete one.
    fn collect_artifacts(&self) -> Vec<Artifact> {
        let TaskReport { state, message, artifacts, .. } = &self.report;
        let final_message = message.iter().filter(|_| *state == TaskState::Completed);
        let response = final_message.map(|message| Artifact::response(message.parts.clone()));
        artifacts.iter().filter(|_| state.is_terminal_or_paused()).cloned().chain(response).collect()
    }

    /// Gives the state, the next step and the status message. Only the status message is truncated to `max_chars`.
    fn format_summary(&self, max_chars: usize) -> String {
        let (state, state_name) = (self.report.state, self.report.state_name());
        let (next_step, label, id) = match state {
            _ if state.is_terminal() => (String::new(), "sessionId", &self.session_id),
            _ if state.is_paused() => {
                (" To answer, call the same tool with this taskId.".into(), "taskId", &self.task_id)
            }
            _ => (
                format!(" Call {} to wait for the answer.", TaskTool::Result.name()),
                "taskId",
                &self.task_id,
            ),
        };
        let id = id.as_ref().map(|id| format!(" {label}: {id}")).unwrap_or_default();
        let line = format!("[{state_name}]{next_step}{id}");
        let status = self.report.message.iter().filter(|_| state != TaskState::Completed);
        let status: String = status.map(|message| format!("\n{}", message.to_text())).collect();
        let remaining_chars = max_chars.saturating_sub(line.chars().count());
        line.chars().chain(status.chars().take(remaining_chars)).collect()
    }
}

/// A streamed answer may be stored as one part for each chunk.
fn join_text_parts(parts: &[Part]) -> impl Iterator<Item = Part> {
    parts.chunk_by(|a, b| a.as_text().and(b.as_text()).is_some()).map(|group| match group {
        [only] => only.clone(),
        texts => Part::text(texts.iter().filter_map(Part::as_text).collect::<String>()),
    })
}

fn to_content_block(part: &Part) -> ContentBlock {
    let media_type = part.media_type.as_deref().unwrap_or_default();
    let name = part.filename.as_deref().unwrap_or("file");
    match &part.content {
        Content::Text(text) => ContentBlock::text(text.as_str()),
        Content::Data(data) => ContentBlock::text(data.as_str()),
        Content::Url(url) => ContentBlock::resource_link(Resource::new(url.as_str(), name)),
        Content::Raw(bytes) => match (media_type.split('/').next(), str::from_utf8(bytes)) {
            (Some("image"), _) => ContentBlock::image(BASE64_STANDARD.encode(bytes), media_type),
            (Some("audio"), _) => ContentBlock::audio(BASE64_STANDARD.encode(bytes), media_type),
            (_, Ok(text)) => ContentBlock::text(format!("{name}:\n{text}")),
            _ => ContentBlock::resource(
                ResourceContents::blob(BASE64_STANDARD.encode(bytes), "a2a:file").with_mime_type(media_type),
            ),
        },
    }
}
