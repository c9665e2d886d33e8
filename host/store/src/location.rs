//! Resolves `store.url` to a store implementation.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use a2a_host_config::StoreSettings;

use crate::postgres::{self, PostgresStore};
use crate::sqlite::{self, SqliteStore};
use crate::{MemoryStore, Result, StoreError, TaskStore, pruner};

enum Location<'a> {
    Memory,
    Sqlite(PathBuf),
    Postgres(&'a str),
}

fn parse_location<'a>(settings: &'a StoreSettings, data_dir: &Path) -> Result<Location<'a>> {
    let Some(url) = &settings.url else { return Ok(Location::Sqlite(data_dir.join("tasks.db"))) };
    match url.split_once(':') {
        None if url == "memory" => Ok(Location::Memory),
        Some(("sqlite", path)) if !path.is_empty() => Ok(Location::Sqlite(path.into())),
        Some(("postgres" | "postgresql", _)) => Ok(Location::Postgres(url)),
        // The message omits the URL, which may contain a password.
        _ => Err(StoreError::Other("store.url must be `memory`, `sqlite:PATH` or `postgres://...`".into())),
    }
}

/// Whether several hosts can use the store at once.
pub fn is_shared(settings: &StoreSettings) -> bool {
    matches!(parse_location(settings, Path::new("")), Ok(Location::Postgres(_)))
}

/// Returns a URL that names the same store from any working directory. Returns `None` for PostgreSQL, whose
/// URL may contain a password.
pub fn resolve_local_url(settings: &StoreSettings, data_dir: &Path) -> Option<String> {
    match parse_location(settings, data_dir).ok()? {
        Location::Memory => settings.url.clone(),
        Location::Sqlite(path) => Some(format!("sqlite:{}", std::path::absolute(path).ok()?.display())),
        Location::Postgres(_) => None,
    }
}

/// Opens the store, creates or migrates its schema, and enforces retention while it is open. Only one host at
/// a time can open a SQLite store.
pub async fn open(settings: &StoreSettings, data_dir: &Path) -> Result<Arc<dyn TaskStore>> {
    let store: Arc<dyn TaskStore> = match parse_location(settings, data_dir)? {
        Location::Memory => Arc::new(MemoryStore::new(settings.memory_mb.saturating_mul(1 << 20))),
        Location::Sqlite(path) => Arc::new(SqliteStore::open(&path)?),
        Location::Postgres(url) => Arc::new(open_postgres(url, settings).await?),
    };
    tokio::spawn(pruner::prune_periodically(Arc::downgrade(&store), settings.retention.clone()));
    Ok(store)
}

/// Opens the store only if several hosts can share it, for a command that runs alongside those hosts.
pub async fn open_shared(settings: &StoreSettings) -> Result<Option<Arc<dyn TaskStore>>> {
    let Location::Postgres(url) = parse_location(settings, Path::new(""))? else { return Ok(None) };
    Ok(Some(Arc::new(open_postgres(url, settings).await?)))
}

async fn open_postgres(url: &str, settings: &StoreSettings) -> Result<PostgresStore> {
    PostgresStore::open(url, Duration::from_millis(settings.lease_ms)).await
}

/// Describes the store without locking or modifying it. Fails if the store could not be opened.
pub async fn inspect(settings: &StoreSettings, data_dir: &Path) -> Result<String> {
    match parse_location(settings, data_dir)? {
        Location::Memory => {
            Ok(format!("memory, up to {} MB; tasks end with the process", settings.memory_mb))
        }
        Location::Sqlite(path) => sqlite::inspect(&path),
        Location::Postgres(url) => postgres::inspect(url).await,
    }
}

/// Copies a SQLite store to a new file, even while a host is using the store.
pub fn create_backup(settings: &StoreSettings, data_dir: &Path, destination: &Path) -> Result<()> {
    match parse_location(settings, data_dir)? {
        Location::Sqlite(path) => sqlite::create_backup(&path, destination),
        Location::Memory => Err(StoreError::Other("the memory store cannot be backed up".into())),
        Location::Postgres(_) => {
            Err(StoreError::Other("back up a PostgreSQL store with `pg_dump --schema=a2a_host`".into()))
        }
    }
}
