//! `completions`: prints a shell completion script.

use anyhow::Result;
use clap_complete::Shell;
use serde_json::json;

use crate::terminal::CommandOutput;

#[derive(clap::Args)]
pub struct Args {
    shell: Shell,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(mut command: clap::Command, Args { shell, json }: Args) -> Result<()> {
    // `generate` panics on a write error such as a closed pipe, so it writes to a buffer.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, env!("CARGO_BIN_NAME"), &mut script);
    // For bash, clap_complete 4.6 encodes the hyphen of `a2a-host` in two ways, so that no subcommand matches.
    let script = String::from_utf8(script)?.replace("a2a__subcmd__host", "a2a__host");
    CommandOutput { json: json!({ "shell": shell.to_string(), "script": script }), text: script }
        .print_as(json)
}
