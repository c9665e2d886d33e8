//! The SQLite store, in WAL mode with a sync on every commit.

mod file;
mod group_commit;
mod list;
mod prune;
mod rows;
mod task_store;
mod usage_store;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use parking_lot::Mutex;
use rusqlite::Connection;
use rusqlite::TransactionBehavior::{Deferred, Immediate};

pub(crate) use self::file::{create_backup, inspect};
use self::group_commit::Worker;
use crate::Result;

pub(crate) struct SqliteStore {
    writer: Worker,
    /// The connection of [`Self::read_inline`]. `None` once the store is closed.
    inline_reader: Mutex<Option<Connection>>,
    /// Runs point lookups, which are on the critical path of a send.
    lookups: Worker,
    /// Runs reads that can be slow.
    scans: Worker,
    lock: File,
    path: PathBuf,
}

impl SqliteStore {
    pub fn open(path: &Path) -> Result<Self> {
        let open = || -> Result<Self> {
            let lock = file::acquire_lock(path)?;
            let (writer, check_identity) = (file::open_writer(path)?, file::create_identity_check(path)?);
            let inline_reader = file::open_reader(path)?;
            inline_reader.busy_timeout(Duration::ZERO)?;
            Ok(Self {
                lock,
                path: path.canonicalize()?,
                inline_reader: Mutex::new(Some(inline_reader)),
                writer: Worker::spawn("store-writer", writer, Immediate, check_identity)?,
                lookups: Worker::spawn("store-lookups", file::open_reader(path)?, Deferred, || Ok(()))?,
                scans: Worker::spawn("store-scans", file::open_reader(path)?, Deferred, || Ok(()))?,
            })
        };
        open().map_err(|error| file::add_path_context(path, error))
    }

    /// Runs a single-row read on the calling thread, which is faster than waking a worker. It waits for no
    /// lock, and blocks at most one runtime thread at a time.
    async fn read_inline<T: Send + 'static>(
        &self,
        read: impl Fn(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        // Each commit invalidates a reader's page cache, so batched reads are cheaper while the writer is
        // busy.
        if self.writer.is_busy() {
            return self.lookups.run(read).await;
        }
        let output = self.inline_reader.try_lock().and_then(|connection| read(connection.as_ref()?).ok());
        match output {
            Some(output) => Ok(output),
            None => self.lookups.run(read).await,
        }
    }
}
