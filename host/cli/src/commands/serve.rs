//! `serve`: runs the daemon in the foreground.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;

use a2a_host_config::{LogFormat, SettingOverride};
use a2a_host_daemon::{DaemonBuilder, DaemonOptions, HostRecord, KeySource};
use a2a_host_domain::secrets::SecretMasker;
use a2a_host_server::keys::DefaultKey;
use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::{error, info, warn};

use crate::args::{PathArgs, SettingFlags};
use crate::assets::BUNDLED_PLUGINS;
use crate::exit_code;
use crate::terminal::{get_program_name, init_logging, print_stderr, print_stdout, shell_quote};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    flags: SettingFlags,
    /// Let anyone who can reach the port call, with no key
    #[arg(long)]
    no_auth: bool,
    /// Save every turn in this directory, as cases for `plugin test`
    #[arg(long, value_name = "DIR")]
    record: Option<PathBuf>,
    /// Print the address, and the log, as JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(paths: &PathArgs, args: Args, secrets: &SecretMasker) -> Result<ExitCode> {
    let shutdown = handle_shutdown_signals()?;
    let mut sources = paths.to_sources(&args.flags);
    if args.json {
        let json_logs =
            SettingOverride { source_name: "--json", key: "logging.format", value: "json".into() };
        sources.flags.insert(0, json_logs);
    }
    let builder = DaemonBuilder::load(sources)?;
    let logging = &builder.configuration().logging;
    init_logging(logging, secrets)?;
    let logs_json = logging.format == LogFormat::Json && tracing::enabled!(tracing::Level::ERROR);

    let options = DaemonOptions {
        data_dir: paths.data_dir.clone(),
        bundled_plugins: BUNDLED_PLUGINS,
        no_auth: args.no_auth,
        recording_dir: args.record,
        secrets: secrets.clone(),
    };
    let daemon = match shutdown.run_until_cancelled(builder.start(options)).await {
        None => return Ok(ExitCode::SUCCESS),
        Some(Ok(daemon)) => daemon,
        Some(Err(error)) if logs_json => {
            error!("{error:#}");
            return Ok(ExitCode::FAILURE);
        }
        Some(Err(error)) => return Err(error),
    };
    let host = daemon.to_record();
    print_banner(paths, &host, daemon.default_key());
    // The parent process may have closed stdout.
    let _ = match args.json {
        true => print_stdout(serde_json::json!({ "url": host.url })),
        false => print_stdout(format_args!("Listening on {}", host.url)),
    };
    daemon.run(shutdown).await?;
    Ok(ExitCode::SUCCESS)
}

/// The first SIGTERM or SIGINT cancels the returned token, and the second exits the process.
fn handle_shutdown_signals() -> io::Result<CancellationToken> {
    let (mut sigterm, mut sigint) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let shutdown = CancellationToken::new();
    let token = shutdown.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = sigterm.recv() => {}
                _ = sigint.recv() => {}
            }
            if shutdown.is_cancelled() {
                // Child processes exit with the host, and the store recovers as it does from a crash.
                std::process::exit(exit_code::INTERRUPTED.into());
            }
            shutdown.cancel();
        }
    });
    Ok(token)
}

/// None unless stderr is a terminal, because the link would make any reader of the log an operator.
fn create_console_link(paths: &PathArgs, base_url: &str) -> Option<String> {
    let data_dir = paths.locate_data_dir().ok().filter(|_| io::stderr().is_terminal())?;
    let link = a2a_host_server::create_sign_in_link(data_dir.path(), base_url);
    link.inspect_err(|error| warn!("Cannot make a link to the console: {error}")).ok()
}

/// Explains how to call the host. A new key is shown once, on a terminal, and is never logged.
fn print_banner(paths: &PathArgs, host: &HostRecord, default_key: Option<&DefaultKey>) {
    let Some(first_agent) = host.agents.first() else { return };
    let has_several_agents = host.agents.len() > 1;
    let data_dir_flag =
        paths.data_dir.as_ref().map_or_default(|path| format!(" --data-dir {}", shell_quote(path.display())));
    let [mut send_command, console_command] =
        ["send", "console"].map(|subcommand| format!("{} {subcommand}{data_dir_flag}", get_program_name()));
    if has_several_agents {
        send_command += &format!(" --agent {}", first_agent.name);
    }
    let mut lines = vec![format!("Try it: {send_command} \"Hello\"")];
    lines.push(match create_console_link(paths, &host.call_url) {
        Some(link) => {
            format!("Console: {link} (signs in once, within 10 minutes; `{console_command}` prints another)")
        }
        None => format!(
            "Console: {}{}; `{console_command}` prints a link that signs in",
            host.call_url,
            a2a_host_server::CONSOLE_PATH
        ),
    });
    for agent in &host.agents {
        let prefix = if has_several_agents { format!("/agents/{}", agent.name) } else { String::new() };
        lines.push(format!("Agent card: {}{prefix}/.well-known/agent-card.json", host.call_url));
    }
    lines.extend(default_key.map(|key| {
        format!("Other clients send `Authorization: Bearer KEY`; the key is in {}", key.path.display())
    }));
    if first_agent.key == KeySource::None {
        warn!("--no-auth: anyone who can reach {} can call", host.url);
    }

    if !io::stderr().is_terminal() {
        return lines.iter().for_each(|line| info!("{line}"));
    }
    lines.extend(default_key.filter(|key| key.is_new).map(|key| format!("New key: {}", key.key)));
    print_stderr(format_args!("\n  {}\n", lines.join("\n  ")));
}
