//! Renders a task's events: the answer on stdout and progress on stderr, without repeating output after a resume.

mod summary;
mod tool_call;

use std::collections::HashMap;
use std::io::{self, IsTerminal, Write};

use a2a_host_domain::workspace::{PATCH_ARTIFACT, PATCH_OMISSION_ARTIFACT};
use serde_json::Value;

use self::summary::Summary;
use self::tool_call::{ToolCallFormatter, abbreviate_value};
use super::json::{decode_raw_part, get_str, iter_array, join_text_parts};
use crate::terminal::{escape_control_characters, print_stderr, supports_color};

#[derive(Clone, Copy, PartialEq)]
pub enum TaskPhase {
    Running,
    Paused,
    Completed,
    /// Holds the phrase that completes "The task ...".
    Failed(&'static str),
}

/// An offset into an artifact. Text is counted in bytes, because a snapshot joins the streamed chunks into one part.
#[derive(Clone, Copy, Default)]
struct ArtifactOffset {
    text_bytes: usize,
    non_text_parts: usize,
}

#[derive(Default)]
pub struct Transcript {
    pub task_id: Option<String>,
    pub context_id: Option<String>,
    /// A direct message reply, which has no task.
    pub reply: Option<Value>,
    /// Whether the task has a `patch` or `patch.omitted` artifact.
    pub has_changes: bool,
    status: Value,
    /// By artifact id: how much has been printed.
    shown_offsets: HashMap<String, ArtifactOffset>,
    is_silent: bool,
    has_printed_answer: bool,
    is_mid_line: bool,
    /// The id of the artifact that was last written to stdout.
    current_artifact_id: String,
    tool_calls: ToolCallFormatter,
    summary: Summary,
}

impl Transcript {
    pub fn new(is_silent: bool) -> Self {
        Self { is_silent, ..Self::default() }
    }

    pub fn get_phase(&self) -> TaskPhase {
        match self.status["state"].as_str().unwrap_or_default() {
            _ if self.reply.is_some() => TaskPhase::Completed,
            "TASK_STATE_COMPLETED" => TaskPhase::Completed,
            "TASK_STATE_INPUT_REQUIRED" | "TASK_STATE_AUTH_REQUIRED" => TaskPhase::Paused,
            "TASK_STATE_FAILED" => TaskPhase::Failed("failed"),
            "TASK_STATE_REJECTED" => TaskPhase::Failed("was rejected"),
            "TASK_STATE_CANCELED" => TaskPhase::Failed("was canceled"),
            _ => TaskPhase::Running,
        }
    }

    pub fn status_message(&self) -> &Value {
        &self.status["message"]
    }

    pub fn get_status_text(&self) -> String {
        join_text_parts(self.status_message())
    }

    /// Records the existing output of `task` as shown, because an earlier command printed it.
    pub fn mark_as_shown(&mut self, task: &Value) {
        let is_silent = std::mem::replace(&mut self.is_silent, true);
        // Nothing is written, so nothing can fail.
        let _ = self.handle_snapshot(task);
        self.is_silent = is_silent;
    }

    pub fn handle_event(&mut self, event: &Value) -> io::Result<()> {
        if let Some(task) = event.get("task") {
            self.handle_snapshot(task)
        } else if let Some(update) = event.get("statusUpdate") {
            self.handle_status(update)
        } else if let Some(update) = event.get("artifactUpdate") {
            let previous_offset = self
                .shown_offsets
                .get(get_artifact_id(&update["artifact"]))
                .filter(|_| update["append"] == true);
            self.print_artifact(
                &update["artifact"],
                previous_offset.copied().unwrap_or_default(),
                ArtifactOffset::default(),
            )
        } else if let Some(reply) = event.get("message") {
            self.context_id = reply["contextId"].as_str().map(Into::into);
            self.reply = Some(reply.clone());
            self.print_artifact(reply, ArtifactOffset::default(), ArtifactOffset::default())
        } else {
            Ok(())
        }
    }

    fn handle_snapshot(&mut self, task: &Value) -> io::Result<()> {
        self.task_id = task["id"].as_str().map(Into::into);
        self.context_id = task["contextId"].as_str().map(Into::into);
        for artifact in iter_array(&task["artifacts"]) {
            let shown_offset = self.shown_offsets.get(get_artifact_id(artifact)).copied().unwrap_or_default();
            self.print_artifact(artifact, ArtifactOffset::default(), shown_offset)?;
        }
        self.handle_status(task)
    }

    fn handle_status(&mut self, task_or_update: &Value) -> io::Result<()> {
        let status = &task_or_update["status"];
        self.summary.add_status(task_or_update);
        let has_new_message = status["message"] != *self.status_message();
        self.status = status.clone();
        match self.get_phase() {
            TaskPhase::Completed if !self.has_printed_answer => {
                self.print_artifact(&status["message"], ArtifactOffset::default(), ArtifactOffset::default())
            }
            TaskPhase::Running | TaskPhase::Completed if has_new_message => {
                self.print_progress(&self.get_status_text())
            }
            _ => Ok(()),
        }?;
        if let TaskPhase::Completed | TaskPhase::Failed(_) = self.get_phase() {
            let lines = std::mem::take(&mut self.summary).format_lines();
            self.print_progress(&lines.join("\n"))?;
        }
        Ok(())
    }

    fn format_trace(&mut self, name: &str, trace: &Value) -> String {
        self.summary.has_tool_calls |= name == "trace.mcp";
        let (label, detail) = match name {
            "trace.thinking" => ("thinking".into(), &trace["content"]),
            "trace.mcp.start" => return self.tool_calls.format_start(trace),
            "trace.mcp" => return self.tool_calls.format_end(trace),
            "trace.decision" => match trace["kind"].as_str().unwrap_or_default() {
                "file_change" if self.tool_calls.was_last_call_an_edit => return String::new(),
                "file_change" => {
                    let paths = iter_array(&trace["changes"]).filter_map(|change| change["path"].as_str());
                    let paths: Vec<_> = paths.map(|path| self.tool_calls.relativize_path(path)).collect();
                    return format!("[changed] {}", paths.join(", "));
                }
                "limit_exceeded" => ("limit exceeded".into(), &trace["limit"]),
                "todo_list" => ("to do".into(), &trace["items"]),
                "auto_answer" if trace["accepted"] == true => {
                    ("answered by rule".into(), &trace["interaction"])
                }
                "auto_answer" => ("declined by rule".into(), &trace["interaction"]),
                _ => (abbreviate_value(&trace["tool"]) + " denied", &trace["message"]),
            },
            "trace.lifecycle" => ("agent".into(), &trace["state"]),
            _ => (name.into(), trace),
        };
        format!("[{label}] {}", abbreviate_value(detail))
    }

    /// Prints the parts of `artifact`, which start at `offset`, skipping everything before `shown_offset`.
    fn print_artifact(
        &mut self,
        artifact: &Value,
        mut offset: ArtifactOffset,
        shown_offset: ArtifactOffset,
    ) -> io::Result<()> {
        let (id, name) = (get_artifact_id(artifact), artifact["name"].as_str().unwrap_or_default());
        self.has_changes |= [PATCH_ARTIFACT, PATCH_OMISSION_ARTIFACT].contains(&name);
        for part in iter_array(&artifact["parts"]) {
            if let Some(text) = part["text"].as_str() {
                let new_text =
                    text.get(shown_offset.text_bytes.saturating_sub(offset.text_bytes)..).unwrap_or_default();
                if name == PATCH_ARTIFACT {
                    self.summary.add_patch(new_text.as_bytes());
                }
                self.print_answer(id, new_text)?;
                offset.text_bytes += text.len();
                continue;
            }
            offset.non_text_parts += 1;
            if offset.non_text_parts <= shown_offset.non_text_parts {
                continue;
            }
            match (part.get("data"), part["url"].as_str()) {
                (Some(trace), _) if name.starts_with("trace.") => {
                    let text = self.format_trace(name, trace);
                    self.print_progress(&text)?;
                }
                (Some(data), _) => self.print_answer_line(id, &data.to_string())?,
                (_, Some(url)) => self.print_answer_line(id, url)?,
                _ if name == PATCH_ARTIFACT => {
                    let bytes = decode_raw_part(part)?;
                    self.summary.add_patch(&bytes);
                    self.print_answer(id, &String::from_utf8_lossy(&bytes))?;
                }
                _ => {
                    let file = part["filename"].as_str().unwrap_or(name);
                    self.print_progress(&format!("[file {file}; --json gives its bytes]"))?;
                }
            }
        }
        self.shown_offsets.insert(id.into(), offset);
        Ok(())
    }

    fn print_answer(&mut self, artifact_id: &str, text: &str) -> io::Result<()> {
        if self.is_silent || text.is_empty() {
            return Ok(());
        }
        if self.current_artifact_id != artifact_id {
            self.end_line()?;
            self.current_artifact_id = artifact_id.into();
        }
        (self.has_printed_answer, self.is_mid_line) = (true, !text.ends_with('\n'));
        io::stdout().write_all(escape_control_characters(text).as_bytes())?;
        io::stdout().flush()
    }

    fn print_answer_line(&mut self, artifact_id: &str, line: &str) -> io::Result<()> {
        self.end_line()?;
        self.print_answer(artifact_id, &format!("{line}\n"))
    }

    pub fn end_line(&mut self) -> io::Result<()> {
        if std::mem::take(&mut self.is_mid_line) { writeln!(io::stdout()) } else { Ok(()) }
    }

    /// Ends the current line only on a terminal, so that a prompt starts on a new line and piped output stays intact.
    pub fn end_terminal_line(&mut self) -> io::Result<()> {
        if io::stdout().is_terminal() { self.end_line() } else { Ok(()) }
    }

    fn print_progress(&mut self, text: &str) -> io::Result<()> {
        if self.is_silent || text.is_empty() {
            return Ok(());
        }
        self.end_terminal_line()?;
        if supports_color(&io::stderr()) {
            return io::stderr().write_all(
                escape_control_characters(text).lines().map(colorize_line).collect::<String>().as_bytes(),
            );
        }
        print_stderr(text);
        Ok(())
    }
}

fn get_artifact_id(artifact: &Value) -> &str {
    get_str(&artifact["artifactId"])
}

/// Colors a diff's added and removed lines, and dims all others.
fn colorize_line(line: &str) -> String {
    let code = match line.as_bytes().first() {
        Some(b'+') => 32,
        Some(b'-') => 31,
        _ => 2,
    };
    format!("\x1b[{code}m{line}\x1b[0m\n")
}
