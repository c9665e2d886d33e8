//! `send`: sends one message, and follows its task until it ends or needs an answer that cannot be prompted for.

mod answer;
mod input;

use std::path::PathBuf;
use std::process::ExitCode;

use a2a_host_domain::new_id;
use a2a_host_domain::workspace::CATCH_UP_METADATA_KEY;
use a2a_host_protocol::client::{CallError, Connection, ResponseStream};
use anyhow::{Context, Result};
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, sleep};

use crate::args::PathArgs;
use crate::client::patch::{ApplyMode, apply_patches, fetch_patches};
use crate::client::transcript::{TaskPhase, Transcript};
use crate::client::{EndpointArgs, RECONNECT_INTERVAL, RECONNECT_TIMEOUT};
use crate::exit_code;
use crate::terminal::{get_program_name, print_json, print_stderr, shell_quote};

#[derive(clap::Args)]
pub struct Args {
    /// The message. Piped input is appended to it
    text: Vec<String>,
    /// Continue this conversation
    #[arg(long, value_name = "ID")]
    context: Option<String>,
    /// Answer this paused task
    #[arg(long, value_name = "ID")]
    task: Option<String>,
    /// The skill that should answer
    #[arg(long, value_name = "ID")]
    skill: Option<String>,
    /// Attach a file; may be repeated
    #[arg(long, short, value_name = "PATH")]
    file: Vec<PathBuf>,
    #[command(flatten)]
    endpoint: EndpointArgs,
    /// Apply the conversation's changes to the repository or directory that you are in, without asking
    #[arg(long)]
    apply: bool,
    /// First merge the original's latest changes into the conversation's clone
    #[arg(long, requires = "context", conflicts_with = "task")]
    catch_up: bool,
    /// Print the final task, or the reply, as A2A 1.0 JSON, and ask nothing
    #[arg(long)]
    json: bool,
}

pub async fn run(paths: &PathArgs, args: Args) -> Result<ExitCode> {
    let (base_url, client) = args.endpoint.connect(paths)?;
    let parts = input::build_parts(&args.text, &args.file)?;
    let mut interrupts = signal(SignalKind::interrupt())?;
    let mut session = SendSession { client, transcript: Transcript::new(args.json), pending_request: None };

    let result = tokio::select! {
        result = session.run_conversation(&args, parts) => Some(result),
        _ = interrupts.recv() => None,
    };
    session.transcript.end_line()?;
    let Some(result) = result else {
        tokio::select! {
            canceled = session.cancel_task() => canceled.context("the task may still be running")?,
            _ = interrupts.recv() => print_stderr("Not waiting; the task may still be running."),
        }
        return Ok(exit_code::INTERRUPTED.into());
    };
    result?;
    let phase = session.transcript.get_phase();
    // The changes of a task that did not complete are applied only after an interactive confirmation.
    let apply_mode = match args.apply && phase == TaskPhase::Completed {
        true => Some(ApplyMode::Complete),
        false => (session.transcript.has_changes && phase != TaskPhase::Paused && !args.json)
            .then_some(ApplyMode::Prompt),
    };
    if args.json {
        print_json(&session.fetch_result().await?)?;
    }
    let code = report_outcome(paths, &args, &session.transcript);
    if let Some((mode, task_id)) = apply_mode.zip(session.transcript.task_id.as_ref()) {
        let apply =
            async { apply_patches(&fetch_patches(&session.client, &base_url, task_id).await?, mode).await };
        tokio::select! {
            applied = apply => applied?,
            _ = interrupts.recv() => return Ok(exit_code::INTERRUPTED.into()),
        }
    }
    Ok(code)
}

struct SendSession {
    client: Connection,
    transcript: Transcript,
    /// The in-flight send request. Ctrl-C does not drop it, because only its response has the task id to cancel.
    pending_request: Option<tokio::task::JoinHandle<Result<(Value, ResponseStream)>>>,
}

impl SendSession {
    async fn run_conversation(&mut self, args: &Args, mut parts: Vec<Value>) -> Result<()> {
        if let Some(id) = &args.task {
            self.transcript.mark_as_shown(&self.client.call("GetTask", json!({ "id": id })).await?);
        }
        loop {
            let mut message = json!({ "messageId": new_id(), "role": "ROLE_USER", "parts": parts });
            let context = args.context.as_ref().or(self.transcript.context_id.as_ref());
            for (name, id) in [("contextId", context), ("taskId", self.transcript.task_id.as_ref())] {
                if let Some(id) = id {
                    message[name] = json!(id);
                }
            }
            if let Some(skill) = &args.skill {
                message["metadata"] = json!({ "skill": skill });
            }
            if args.catch_up {
                message["metadata"][CATCH_UP_METADATA_KEY] = true.into();
            }
            self.pending_request = Some(tokio::spawn(send_message(self.client.clone(), message)));
            if let Some(events) = self.wait_for_response().await? {
                self.follow_task(events).await?;
            }
            if self.transcript.get_phase() != TaskPhase::Paused || args.json {
                return Ok(());
            }
            self.transcript.end_terminal_line()?;
            match answer::prompt_for_answer(self.transcript.status_message().clone()).await? {
                Some(answer) => parts = vec![answer],
                None => return Ok(()),
            }
        }
    }

    async fn wait_for_response(&mut self) -> Result<Option<ResponseStream>> {
        let Some(pending_request) = &mut self.pending_request else { return Ok(None) };
        let response = pending_request.await;
        self.pending_request = None;
        let (first_event, events) = response??;
        self.transcript.handle_event(&first_event)?;
        Ok(Some(events))
    }

    /// Reads events until the task ends or pauses. A broken stream is resumed from its last event id.
    async fn follow_task(&mut self, mut events: ResponseStream) -> Result<()> {
        let mut last_event_id = events.last_event_id();
        let mut last_received_at = Instant::now();
        while self.transcript.get_phase() == TaskPhase::Running {
            if let Ok(Some(event)) = events.next().await {
                self.transcript.handle_event(&event)?;
                last_event_id = events.last_event_id().or(last_event_id);
                continue;
            }
            last_received_at = last_received_at.max(events.last_received_at());
            sleep(RECONNECT_INTERVAL).await;
            let task = json!({ "id": self.transcript.task_id });
            let error = match self
                .client
                .open_stream("SubscribeToTask", task.clone(), last_event_id.as_deref())
                .await
            {
                Ok(resumed) => {
                    events = resumed;
                    continue;
                }
                // The task has already ended, or the agent does not support streaming.
                Err(error) if error.is_unsupported() => match self.client.call("GetTask", task).await {
                    Ok(task) => {
                        (last_received_at, last_event_id) = (Instant::now(), None);
                        self.transcript.handle_event(&json!({ "task": task }))?;
                        continue;
                    }
                    Err(error) => error,
                },
                Err(error) => error,
            };
            if !error.is_retryable() || last_received_at.elapsed() > RECONNECT_TIMEOUT {
                let id = self.transcript.task_id.as_deref().unwrap_or_default();
                return Err(error).with_context(|| format!("lost the connection to task {id}"));
            }
        }
        Ok(())
    }

    async fn cancel_task(&mut self) -> Result<()> {
        self.wait_for_response().await?;
        if let Some(id) = &self.transcript.task_id {
            match self.client.call("CancelTask", json!({ "id": id })).await {
                Err(error) if error.is_not_cancelable() => {
                    print_stderr(format_args!("Task {id} had already ended."))
                }
                canceled => canceled.map(|_| print_stderr(format_args!("Canceled task {id}.")))?,
            }
        }
        Ok(())
    }

    async fn fetch_result(&self) -> Result<Value, CallError> {
        match &self.transcript.reply {
            Some(reply) => Ok(reply.clone()),
            None => self.client.call("GetTask", json!({ "id": self.transcript.task_id })).await,
        }
    }
}

/// Never retried, because the message may have started a task even if no response arrived.
async fn send_message(client: Connection, message: Value) -> Result<(Value, ResponseStream)> {
    let mut request = json!({ "message": message });
    let mut response = client.open_stream("SendStreamingMessage", request.clone(), None).await;
    if response.as_ref().is_err_and(CallError::is_unsupported) {
        request["configuration"] = json!({ "returnImmediately": true });
        response = client.open_stream("SendMessage", request, None).await;
    }
    let mut events = response?;
    let first_event = events.next().await?.context("the host closed the stream without sending an event")?;
    Ok((first_event, events))
}

/// Prints the task's outcome and the command that continues it, and returns the exit code.
fn report_outcome(paths: &PathArgs, args: &Args, transcript: &Transcript) -> ExitCode {
    let format_command = |flag: &str, id: &Option<String>| {
        let mut command = format!("{} send", get_program_name());
        let files = paths.config.iter().map(|file| ("--config", file));
        let paths = files.chain(paths.data_dir.iter().map(|directory| ("--data-dir", directory)));
        let paths = paths.map(|(flag, path)| (flag, Some(path.display().to_string())));
        let names = [
            ("--url", &args.endpoint.url),
            ("--agent", &args.endpoint.agent),
            ("--skill", &args.skill),
            (flag, id),
        ];
        for (flag, value) in paths.chain(names.map(|(flag, value)| (flag, value.clone()))) {
            command.extend(value.map(|value| format!(" {flag} {}", shell_quote(value))));
        }
        command + if args.apply { " --apply" } else { "" }
    };
    let (code, message) = match transcript.get_phase() {
        TaskPhase::Paused => {
            let command = format_command("--task", &transcript.task_id);
            (
                exit_code::TASK_PAUSED,
                format!("{}\nThe task is waiting. To answer: {command} ANSWER", transcript.get_status_text()),
            )
        }
        TaskPhase::Failed(outcome) => {
            (exit_code::TASK_FAILED, format!("The task {outcome}. {}", transcript.get_status_text()))
        }
        _ => (0, format!("To continue: {} TEXT", format_command("--context", &transcript.context_id))),
    };
    if !args.json {
        print_stderr(message.trim());
    }
    code.into()
}
