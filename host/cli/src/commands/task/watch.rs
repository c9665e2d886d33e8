//! `task watch`: replays a task's events, and follows them until the task ends.

use std::process::ExitCode;

use a2a_host_protocol::client::Connection;
use anyhow::{Context, Result};
use tokio::time::{Instant, sleep};

use crate::client::transcript::{TaskPhase, Transcript};
use crate::client::{RECONNECT_INTERVAL, RECONNECT_TIMEOUT};
use crate::exit_code;
use crate::terminal::{print_stderr, print_stdout};

/// Never answers or cancels the task. With `json`, it prints each event as one line.
pub async fn watch_task(connection: &Connection, task_url: &str, json: bool) -> Result<ExitCode> {
    let events_url = format!("{task_url}/events");
    let mut transcript = Transcript::new(json);
    let mut events = connection.open_event_stream(&events_url, None).await?;
    let mut last_event_id = None;
    let mut last_received_at = Instant::now();
    while let TaskPhase::Running | TaskPhase::Paused = transcript.get_phase() {
        let error = match events.next().await {
            Ok(Some(event)) => {
                let previous_message = transcript.status_message().clone();
                transcript.handle_event(&event)?;
                last_event_id = events.last_event_id().or(last_event_id);
                if json {
                    print_stdout(event)?;
                } else if transcript.get_phase() == TaskPhase::Paused
                    && *transcript.status_message() != previous_message
                {
                    transcript.end_terminal_line()?;
                    print_stderr(format_args!("[waiting for an answer] {}", transcript.get_status_text()));
                }
                continue;
            }
            _ => {
                last_received_at = last_received_at.max(events.last_received_at());
                sleep(RECONNECT_INTERVAL).await;
                match connection.open_event_stream(&events_url, last_event_id.as_deref()).await {
                    Ok(resumed) => {
                        events = resumed;
                        continue;
                    }
                    Err(error) => error,
                }
            }
        };
        if !error.is_retryable() || last_received_at.elapsed() > RECONNECT_TIMEOUT {
            return Err(error).context("the task's event stream could not be resumed");
        }
    }
    transcript.end_line()?;
    let TaskPhase::Failed(outcome) = transcript.get_phase() else { return Ok(ExitCode::SUCCESS) };
    if !json {
        print_stderr(format!("The task {outcome}. {}", transcript.get_status_text()).trim());
    }
    Ok(exit_code::TASK_FAILED.into())
}
