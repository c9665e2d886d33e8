//! `task`: operates on the tasks of a running host. An operator's key has access to every caller's tasks.

mod watch;

use std::process::ExitCode;

use a2a_host_domain::TaskId;
use anyhow::{Context, Result};
use serde_json::{Value, json};

use self::watch::watch_task;
use crate::args::PathArgs;
use crate::client::EndpointArgs;
use crate::client::json::{get_str, iter_array};
use crate::client::patch::{ApplyMode, apply_patches, fetch_patches, print_patches};
use crate::terminal::{print_json, print_stderr, print_stdout};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    endpoint: EndpointArgs,
    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List tasks, the most recently changed first
    List {
        #[arg(long, value_parser = STATES)]
        state: Option<String>,
        #[arg(long, value_name = "N", default_value_t = 50, value_parser = clap::value_parser!(u8).range(1..=200))]
        limit: u8,
        /// Skip this many tasks
        #[arg(long, value_name = "N", default_value_t = 0)]
        offset: u32,
    },
    /// Show a task's message, states and output
    Show { id: String },
    /// Show a task's output from its start, and follow it until the task ends
    Watch { id: String },
    /// Cancel a task, and wait until its work has stopped
    Cancel { id: String },
    /// Print the changes of a task's conversation, up to that task
    Patch { id: TaskId },
    /// Apply the changes of a task's conversation, up to that task, to the repository or directory that you are in
    Apply {
        id: TaskId,
        /// Apply them even if the patches omit some files
        #[arg(long)]
        partial: bool,
    },
}

const STATES: [&str; 8] = [
    "submitted",
    "working",
    "input-required",
    "auth-required",
    "completed",
    "failed",
    "cancelled",
    "rejected",
];

pub async fn run(paths: &PathArgs, Args { command, endpoint, json }: Args) -> Result<ExitCode> {
    let (url, connection) = endpoint.connect(paths)?;
    let tasks_url = format!("{url}/api/a2a/tasks");
    let get_task_url = |id: &str| {
        TaskId::try_parse(id)
            .map(|id| format!("{tasks_url}/{id}"))
            .with_context(|| format!("{id:?} is not a task's id"))
    };
    let (reply, format_reply): (_, fn(&Value) -> String) = match &command {
        Command::List { state, limit, offset } => {
            let state = state.as_ref().map(|state| format!("&state={state}")).unwrap_or_default();
            (
                connection
                    .fetch_json(&format!("{tasks_url}?limit={limit}&offset={offset}{state}"), None)
                    .await?,
                format_task_table,
            )
        }
        Command::Show { id } => (connection.fetch_json(&get_task_url(id)?, None).await?, |reply| {
            format_task_details(&reply["task"])
        }),
        Command::Watch { id } => return watch_task(&connection, &get_task_url(id)?, json).await,
        Command::Cancel { id } => {
            let reply =
                connection.fetch_json(&format!("{}/cancel", get_task_url(id)?), Some(json!({}))).await?;
            (reply, |reply| format!("Canceled {}.", get_str(&reply["task"]["id"])))
        }
        Command::Patch { id } => {
            let history = fetch_patches(&connection, &url, &id.to_string()).await?;
            return if json { print_json(&history) } else { print_patches(&history) }
                .map(|()| ExitCode::SUCCESS);
        }
        Command::Apply { id, partial } => {
            let mode = if *partial { ApplyMode::Partial } else { ApplyMode::Complete };
            return apply_patches(&fetch_patches(&connection, &url, &id.to_string()).await?, mode)
                .await
                .map(|()| ExitCode::SUCCESS);
        }
    };
    if json {
        return print_json(&reply).map(|()| ExitCode::SUCCESS);
    }
    print_stdout(format_reply(&reply))?;
    if let Some(total) = reply["total"].as_u64() {
        print_stderr(format_args!("{} of {total} tasks", iter_array(&reply["tasks"]).count()));
    }
    Ok(ExitCode::SUCCESS)
}

fn format_task_table(page: &Value) -> String {
    let format_row = |[id, state, updated_at, backend, caller]: [&str; 5]| {
        format!("{id:36}  {state:14}  {updated_at:24}  {backend:16}  {caller}")
    };
    let rows = iter_array(&page["tasks"]).map(|task| {
        format_row(["id", "state", "updatedAt", "backend", "caller"].map(|key| get_str(&task[key])))
    });
    std::iter::once(format_row(["ID", "STATE", "CHANGED", "BACKEND", "CALLER"]))
        .chain(rows)
        .collect::<Vec<_>>()
        .join("\n")
}

fn format_task_details(task: &Value) -> String {
    let fields = [
        ("Task", "id"),
        ("State", "state"),
        ("Caller", "caller"),
        ("Context", "contextId"),
        ("Backend", "backend"),
    ];
    let mut lines: Vec<_> =
        fields.iter().map(|(label, key)| format!("{label:8} {}", get_str(&task[key]))).collect();
    lines.push(String::new());
    lines.extend(
        iter_array(&task["events"])
            .map(|event| ["timestamp", "state", "message"].map(|key| get_str(&event[key])).join("  ")),
    );
    lines.extend(
        iter_array(&task["input"]["messages"])
            .map(|message| format!("\n{}: {}", get_str(&message["role"]), get_str(&message["content"]))),
    );
    lines.extend(
        iter_array(&task["artifacts"]).map(|artifact| format!("\n{}", get_str(&artifact["content"]))),
    );
    lines.join("\n")
}
