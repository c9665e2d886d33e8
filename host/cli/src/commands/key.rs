//! `key`: callers' bearer keys, and the key that signs the agent card.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use a2a_host_daemon::DataDir;
use a2a_host_protocol::Signer;
use a2a_host_server::keys::{KeyInfo, KeyStore};
use anyhow::{Context, Result};
use serde_json::json;

use crate::args::PathArgs;
use crate::terminal::{CommandOutput, print_stderr};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Create a key for a caller, and show it once
    #[command(visible_alias = "create")]
    New {
        /// The caller's name; a later key with the same name sees the same tasks
        name: String,
        /// Restrict the key to this agent
        #[arg(long, value_name = "NAME")]
        agent: Option<String>,
        /// Also give the key operator permissions
        #[arg(long)]
        operator: bool,
    },
    /// List the keys in the data directory
    List,
    /// Revoke a key, in a running host too
    Revoke { name: String },
    /// Create the private key that signs the agent card
    Signing {
        /// Where to write it [default: card-signing.jwk in the data directory]
        file: Option<PathBuf>,
    },
}

pub async fn run(paths: &PathArgs, args: Args) -> Result<()> {
    let data_dir = paths.open_data_dir()?;
    let uses_store =
        !matches!(args.command, Command::Signing { .. }) && paths.may_use_shared_store(&data_dir);
    let shared_store = if uses_store {
        a2a_host_store::open_shared(&paths.resolve_store_settings(&data_dir)?).await?
    } else {
        None
    };
    let result =
        run_subcommand(&data_dir, &data_dir.open_key_store().with_shared_store(shared_store.clone()), args)
            .await;
    if let Some(store) = shared_store {
        store.close().await;
    }
    result
}

async fn run_subcommand(data_dir: &DataDir, keys: &KeyStore, Args { command, json }: Args) -> Result<()> {
    let (value, text) = match command {
        Command::New { name, agent, operator } => {
            let key = keys.create(&name, agent.as_deref(), operator).await?;
            print_stderr("Only a hash of this key is kept, so it cannot be shown again.");
            (json!({ "name": name, "key": key }), key)
        }
        Command::List => {
            let keys = keys.list().await?;
            (json!(keys), format_key_table(&keys))
        }
        Command::Revoke { name } => {
            keys.revoke(&name).await?;
            (json!({ "revoked": name }), format!("Revoked the key of {name}."))
        }
        Command::Signing { file } => {
            let file = std::path::absolute(file.unwrap_or_else(|| data_dir.path().join("card-signing.jwk")))?;
            let id = write_signing_key(&file)?;
            let text =
                format!("Made the key {id}. To sign with it, set agentCard.signing.keyFile to {file:?}");
            (json!({ "keyId": id, "keyFile": file.display().to_string() }), text)
        }
    };
    CommandOutput { json: value, text }.print_as(json)
}

fn format_key_table(keys: &[KeyInfo]) -> String {
    if keys.is_empty() {
        return "There are no keys. `a2a-host key new NAME` makes one.".into();
    }
    let width = keys.iter().map(|key| key.name.len()).max().unwrap_or(0).max("NAME".len());
    let format_row =
        |name: &str, role, created: &str, agent| format!("{name:width$}  {role:8}  {created:24}  {agent}\n");
    let rows = keys.iter().map(|key| {
        let role = if key.operator { "operator" } else { "caller" };
        format_row(&key.name, role, &key.created.to_string(), key.agent.as_deref().unwrap_or("(all)"))
    });
    std::iter::once(format_row("NAME", "RIGHTS", "CREATED", "AGENT")).chain(rows).collect()
}

/// Returns the key id. Never overwrites a file, because clients may have pinned the old key.
fn write_signing_key(path: &Path) -> Result<String> {
    let jwk = Signer::generate_jwk()?;
    File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(path)
        .and_then(|mut file| writeln!(file, "{jwk}").and_then(|()| file.sync_all()))
        .with_context(|| format!("cannot write a new key to {}", path.display()))?;
    Ok(Signer::from_jwk(&jwk)?.key_id().into())
}
