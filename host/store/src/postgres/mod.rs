//! The PostgreSQL store, which several replicas can share. Its tables are in the schema `a2a_host`.

mod cluster_store;
mod database;
mod heartbeat;
mod list;
mod rows;
mod task_store;
mod tls;
mod usage_store;

use std::time::Duration;

use a2a_host_domain::{Text, new_id};
use tokio::sync::{broadcast, mpsc, watch};
use tokio::task::AbortHandle;
use tokio_postgres::Row;

use self::database::{Database, Params};
use self::heartbeat::HeartbeatConnection;
use crate::{Notification, Result};

/// A subscriber that lags by more notifications than this must poll the tables.
const NOTIFICATION_CAPACITY: usize = 4096;

pub(crate) struct PostgresStore {
    database: Database,
    replica_id: Text,
    incoming: broadcast::Sender<Notification>,
    outgoing: mpsc::UnboundedSender<Notification>,
    lease_expiry: watch::Receiver<()>,
    heartbeat_task: AbortHandle,
}

pub(crate) async fn inspect(url: &str) -> Result<String> {
    Ok(match Database::connect(url).await?.get_schema_version().await? {
        0 => "PostgreSQL; its tables are created on the first start".into(),
        version => format!("PostgreSQL, format {version}"),
    })
}

impl PostgresStore {
    pub async fn open(url: &str, lease_duration: Duration) -> Result<Self> {
        let database = Database::connect(url).await?;
        database.migrate().await?;
        let (replica_id, incoming) = (new_id(), broadcast::Sender::new(NOTIFICATION_CAPACITY));
        let (expiry_sender, lease_expiry) = watch::channel(());
        let (outgoing, outgoing_receiver) = mpsc::unbounded_channel();
        let heartbeat = HeartbeatConnection {
            database: database.clone(),
            replica_id: replica_id.clone(),
            lease_duration,
            incoming: incoming.clone(),
            lease_expiry: expiry_sender,
        };
        heartbeat.register_replica().await?;
        let heartbeat_task = tokio::spawn(heartbeat.run(outgoing_receiver)).abort_handle();
        Ok(Self { database, replica_id, incoming, outgoing, lease_expiry, heartbeat_task })
    }

    fn publish(&self, notification: Notification) {
        // The send fails only after `close`.
        let _ = self.outgoing.send(notification);
    }

    async fn select<T>(&self, sql: &str, params: Params<'_>, read: fn(&Row) -> Result<T>) -> Result<Vec<T>> {
        self.database.query(sql, params).await?.iter().map(read).collect()
    }

    /// For a statement that returns at most one row.
    async fn select_one<T>(
        &self,
        sql: &str,
        params: Params<'_>,
        read: fn(&Row) -> Result<T>,
    ) -> Result<Option<T>> {
        self.database.query(sql, params).await?.last().map(read).transpose()
    }

    async fn returns_rows(&self, sql: &str, params: Params<'_>) -> Result<bool> {
        Ok(!self.database.query(sql, params).await?.is_empty())
    }

    async fn execute(&self, sql: &str, params: Params<'_>) -> Result<()> {
        self.database.query(sql, params).await.map(drop)
    }
}

impl Drop for PostgresStore {
    fn drop(&mut self) {
        self.heartbeat_task.abort();
    }
}
