//! The database file: locking, connections, schema version and backups.

use std::fs::{File, TryLockError};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags};

use crate::error::check_schema_version;
use crate::{Result, StoreError};

/// Each migration increments the schema version. A released migration must never change.
const MIGRATIONS: [&str; 1] = [concat!(include_str!("v1.sql"), include_str!("../usage_store/v1.sql"))];

/// "a2ah", which distinguishes a store from other SQLite databases.
const APPLICATION_ID: i32 = 0x6132_6168;

/// Long enough for a checkpoint, and short enough that a locked store fails a request quickly.
const BUSY_TIMEOUT: Duration = Duration::from_secs(2);

/// Idempotency keys are written to random pages. With four times SQLite's defaults, fewer pages are read and
/// checkpointed twice.
const WRITER_CACHE_KB: i32 = 8000;
const CHECKPOINT_PAGES: i32 = 4000;

const MAX_STATEMENTS: usize = 64;
const PRIVATE_FILE_MODE: u32 = 0o600;

pub(super) fn add_path_context(path: &Path, error: impl std::fmt::Display) -> StoreError {
    StoreError::Other(format!("the store {}: {error}", path.display()))
}

/// Acquires the file lock that excludes a second host, and creates the database file if it is missing.
pub(super) fn acquire_lock(path: &Path) -> Result<File> {
    if let Some(directory) = path.parent() {
        std::fs::create_dir_all(directory)?;
    }
    let mut options = File::options();
    options.create(true).append(true).mode(PRIVATE_FILE_MODE);
    // Closing any descriptor of a file releases SQLite's POSIX locks on that file, so the lock uses a
    // separate file.
    if !path.exists() {
        options.open(path)?;
    }
    let lock = options.open(path.canonicalize()?.with_added_extension("lock"))?;
    match lock.try_lock() {
        Ok(()) => Ok(lock),
        Err(TryLockError::WouldBlock) => Err(StoreError::Other(
            "another a2a-host is using it. Stop that one, or give this one its own --data-dir or store.url"
                .into(),
        )),
        Err(TryLockError::Error(error)) => Err(error.into()),
    }
}

pub(super) fn open_writer(path: &Path) -> Result<Connection> {
    let mut connection = connect(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    let version = read_schema_version(&connection)?;
    connection.pragma_update(None, "journal_mode", "WAL")?;
    connection.pragma_update(None, "synchronous", "FULL")?;
    connection.pragma_update(None, "fullfsync", true)?;
    connection.pragma_update(None, "cache_size", -WRITER_CACHE_KB)?;
    connection.pragma_update(None, "wal_autocheckpoint", CHECKPOINT_PAGES)?;
    // The first read creates the WAL file.
    read_schema_version(&connection)?;
    if version < MIGRATIONS.len() {
        let transaction = connection.transaction()?;
        for migration in &MIGRATIONS[version..] {
            transaction.execute_batch(migration)?;
        }
        transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
        transaction.pragma_update(None, "user_version", MIGRATIONS.len() as u32)?;
        transaction.commit()?;
    }
    Ok(connection)
}

/// Returns a check that the database and WAL paths still refer to the opened files. SQLite would otherwise
/// keep writing to deleted files and report success.
pub(super) fn create_identity_check(path: &Path) -> Result<impl Fn() -> Result<()> + use<>> {
    let path = path.canonicalize()?;
    let mut wal_path = path.clone().into_os_string();
    wal_path.push("-wal");
    let files = [path, wal_path.into()];
    let get_identity =
        |file: &std::path::PathBuf| file.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()));
    let expected = files.each_ref().map(get_identity);
    Ok(move || match files.each_ref().map(get_identity) == expected {
        true => Ok(()),
        false => Err(add_path_context(
            &files[0],
            "it has been moved, replaced or deleted. Put it back, or restart the host",
        )),
    })
}

/// Copies a consistent snapshot, even while a host is writing. `destination` appears only once it is
/// complete.
pub(crate) fn create_backup(path: &Path, destination: &Path) -> Result<()> {
    let source = open_reader(path)
        .and_then(|source| read_schema_version(&source).map(|_| source))
        .map_err(|error| add_path_context(path, error))?;
    let destination = std::path::absolute(destination)?;
    let write = || -> Result<()> {
        let directory = destination.parent().unwrap_or(&destination);
        let temporary = tempfile::NamedTempFile::new_in(directory)?;
        source.execute("VACUUM INTO ?", [temporary.path().to_string_lossy()])?;
        temporary.as_file().sync_all()?;
        temporary.persist_noclobber(&destination).map_err(|persist_error| persist_error.error)?;
        Ok(File::open(directory)?.sync_all()?)
    };
    write().map_err(|error| StoreError::Other(format!("cannot write {}: {error}", destination.display())))
}

pub(super) fn open_reader(path: &Path) -> Result<Connection> {
    connect(path, OpenFlags::SQLITE_OPEN_READ_ONLY)
}

/// Rejects a large write unless the disk can hold it twice, in the WAL and in the database. A write that fits
/// only in the WAL would commit, and then every checkpoint and every later write would fail.
pub(super) fn check_free_space(path: &Path, write_bytes: usize) -> Result<()> {
    const MIN_CHECKED_BYTES: usize = 1 << 20;
    const WAL_BYTES: u64 = CHECKPOINT_PAGES as u64 * 4096;
    if write_bytes < MIN_CHECKED_BYTES {
        return Ok(());
    }
    // Some file systems report no size. The write itself then fails if the disk is full.
    let Some(disk) = rustix::fs::statvfs(path).ok().filter(|disk| disk.f_blocks > 0) else { return Ok(()) };
    let (free, required) = (disk.f_bavail.saturating_mul(disk.f_frsize), 2 * write_bytes as u64 + WAL_BYTES);
    if free >= required {
        return Ok(());
    }
    let cause = format!("the disk is full: a write needs {required} bytes, and {free} are free");
    Err(StoreError::DiskFull(add_path_context(path, cause).to_string()))
}

/// A no-op write that still requires the write lock and the disk.
pub(super) fn write_noop(connection: &Connection) -> Result<()> {
    Ok(connection.pragma_update(None, "application_id", APPLICATION_ID)?)
}

pub(crate) fn inspect(path: &Path) -> Result<String> {
    if !path.exists() {
        return Ok(format!("SQLite at {}, created on the first start", path.display()));
    }
    let version = open_reader(path)
        .and_then(|connection| read_schema_version(&connection))
        .map_err(|error| add_path_context(path, error))?;
    Ok(format!("SQLite at {}, format {version}", path.display()))
}

fn connect(path: &Path, access: OpenFlags) -> Result<Connection> {
    let connection = Connection::open_with_flags(path, access | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    // Each statement is compiled once: the cache holds all of them, and a new `LIMIT` value does not cause
    // replanning.
    connection.set_prepared_statement_cache_capacity(MAX_STATEMENTS);
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    Ok(connection)
}

/// Fails if the file belongs to another program or has a newer schema.
fn read_schema_version(connection: &Connection) -> Result<usize> {
    let query_integer = |sql| connection.query_row(sql, [], |row| row.get::<_, i32>(0));
    if query_integer("PRAGMA application_id")? != APPLICATION_ID {
        return match query_integer("SELECT count(*) FROM sqlite_schema")? {
            0 => Ok(0),
            _ => Err(StoreError::Other("it is another program's database".into())),
        };
    }
    check_schema_version(query_integer("PRAGMA user_version")? as usize, MIGRATIONS.len())
}
