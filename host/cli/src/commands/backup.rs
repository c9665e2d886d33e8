//! `backup`: a consistent copy of the store, also while a host is using it.

use std::path::PathBuf;

use anyhow::Result;

use crate::args::PathArgs;
use crate::terminal::CommandOutput;

#[derive(clap::Args)]
pub struct Args {
    /// The file to create. It must not exist
    file: PathBuf,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(paths: &PathArgs, Args { file, json }: Args) -> Result<()> {
    let data_dir = paths.locate_data_dir()?;
    a2a_host_store::create_backup(&paths.resolve_store_settings(&data_dir)?, data_dir.path(), &file)?;
    let text = format!("Backed up the store to {}", file.display());
    CommandOutput { json: serde_json::json!({ "file": file.display().to_string() }), text }.print_as(json)
}
