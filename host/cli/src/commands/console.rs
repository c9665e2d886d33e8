//! `console`: prints a new sign-in link for the running host's console.

use a2a_host_daemon::HostRecord;
use anyhow::{Context, Result};
use serde_json::json;

use crate::args::PathArgs;
use crate::terminal::CommandOutput;

#[derive(clap::Args)]
pub struct Args {
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(paths: &PathArgs, Args { json }: Args) -> Result<()> {
    let data_dir = paths.locate_data_dir()?;
    let host = HostRecord::read(&data_dir).with_context(|| {
        format!(
            "no host is running on {}; start one with `a2a-host serve`, or give --data-dir",
            data_dir.path().display()
        )
    })?;
    let link = a2a_host_server::create_sign_in_link(data_dir.path(), &host.call_url)
        .with_context(|| format!("cannot write in {}", data_dir.path().display()))?;
    CommandOutput { json: json!({ "url": link }), text: link }.print_as(json)
}
