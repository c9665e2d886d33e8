//! The replica's dedicated connection for heartbeats and `LISTEN`/`NOTIFY`, so that neither waits for a busy
//! pool.

use std::collections::HashSet;
use std::future::poll_fn;
use std::time::Duration;

use a2a_host_domain::{TaskId, Text};
use tokio::sync::{broadcast, mpsc, watch};
use tokio::time::{Instant, interval, sleep, sleep_until};
use tokio_postgres::{AsyncMessage, Client};

use super::database::{Database, Params, configure_session, with_timeout};
use crate::{Notification, Result, StoreError};

/// A `NOTIFY` payload must be shorter than 8,000 bytes.
const MAX_NOTIFICATIONS_PER_PAYLOAD: usize = 200;
const RENEWALS_PER_LEASE: u32 = 4;
const RECONNECT_DELAY: Duration = Duration::from_millis(200);

/// Returns whether the replica's previous heartbeat had expired.
const RENEW_HEARTBEAT: &str = "WITH was AS (SELECT FROM replicas WHERE id = $1 AND expires > now())
    INSERT INTO replicas VALUES ($1, now() + make_interval(secs => $2))
    ON CONFLICT (id) DO UPDATE SET expires = excluded.expires RETURNING NOT EXISTS (SELECT FROM was)";

pub(super) struct HeartbeatConnection {
    pub database: Database,
    pub replica_id: Text,
    pub lease_duration: Duration,
    pub incoming: broadcast::Sender<Notification>,
    pub lease_expiry: watch::Sender<()>,
}

impl HeartbeatConnection {
    pub async fn register_replica(&self) -> Result<()> {
        let params: Params = &[&&*self.replica_id, &self.lease_duration.as_secs_f64()];
        self.database.query(RENEW_HEARTBEAT, params).await.map(drop)
    }

    pub async fn run(self, mut outgoing: mpsc::UnboundedReceiver<Notification>) {
        let (renewed_at, mut renewal_receiver) = watch::channel(Instant::now());
        let reconnect_loop = async {
            let mut last_warned_renewal = None;
            loop {
                let Err(error) = self.run_connection(&mut outgoing, &renewed_at).await;
                let last_renewal = Some(*renewed_at.borrow());
                if std::mem::replace(&mut last_warned_renewal, last_renewal) != last_renewal {
                    tracing::warn!(%error, "lost the PostgreSQL connection for heartbeats and notifications");
                }
                sleep(RECONNECT_DELAY).await;
            }
        };
        // Other replicas take over when the lease expires, even if this replica cannot reach the database to
        // find out.
        let expiry_timer = async {
            loop {
                let expires_at = *renewal_receiver.borrow_and_update() + self.lease_duration;
                tokio::select! {
                    _ = renewal_receiver.changed() => {}
                    () = sleep_until(expires_at) => {
                        self.lease_expiry.send_replace(());
                        let _ = renewal_receiver.changed().await;
                    }
                }
            }
        };
        tokio::join!(reconnect_loop, expiry_timer);
    }

    async fn run_connection(
        &self,
        outgoing: &mut mpsc::UnboundedReceiver<Notification>,
        renewed_at: &watch::Sender<Instant>,
    ) -> Result<!> {
        let (client, mut connection) =
            with_timeout(self.database.config.connect(self.database.tls.clone())).await?;
        let listen = async {
            while let Some(message) = poll_fn(|context| connection.poll_message(context)).await {
                if let AsyncMessage::Notification(message) = message? {
                    for notification in message.payload().split(' ').filter_map(decode_notification) {
                        // The send fails if there is no subscriber.
                        let _ = self.incoming.send(notification);
                    }
                }
            }
            Err(StoreError::Other("the connection closed".into()))
        };
        tokio::select! {
            result = listen => result,
            result = self.send_loop(&client, outgoing, renewed_at) => result,
        }
    }

    async fn send_loop(
        &self,
        client: &Client,
        outgoing: &mut mpsc::UnboundedReceiver<Notification>,
        renewed_at: &watch::Sender<Instant>,
    ) -> Result<!> {
        with_timeout(configure_session(client)).await?;
        // Notifications are sent separately from the writes that they announce. `NOTIFY` holds a server-wide
        // lock until its transaction is synced, and these transactions need no sync.
        with_timeout(client.batch_execute("SET synchronous_commit = off; LISTEN a2a_host")).await?;
        let mut renewal_interval = interval(self.lease_duration / RENEWALS_PER_LEASE);
        renewal_interval.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let mut batch = Vec::new();
        loop {
            tokio::select! {
                biased;
                _ = renewal_interval.tick() => {
                    let sent_at = Instant::now();
                    let params: Params = &[&&*self.replica_id, &self.lease_duration.as_secs_f64()];
                    let row = with_timeout(client.query_one(RENEW_HEARTBEAT, params)).await?;
                    if row.try_get(0)? {
                        self.lease_expiry.send_replace(());
                    }
                    renewed_at.send_replace(sent_at);
                }
                1.. = outgoing.recv_many(&mut batch, MAX_NOTIFICATIONS_PER_PAYLOAD) => {
                    let items: HashSet<_> = batch.drain(..).map(encode_notification).collect();
                    let statement = format!("NOTIFY a2a_host, '{}'", Vec::from_iter(items).join(" "));
                    with_timeout(client.batch_execute(&statement)).await?;
                }
            }
        }
    }
}

/// The result is alphanumeric, so it needs no escaping in a SQL literal.
fn encode_notification(notification: Notification) -> String {
    match notification {
        Notification::TaskUpdated(id) => format!("t{}", id.simple()),
        Notification::CommandEnqueued => "o".into(),
        Notification::CommandCompleted(id) => format!("r{id}"),
    }
}

fn decode_notification(item: &str) -> Option<Notification> {
    match item.split_at_checked(1)? {
        ("t", id) => TaskId::try_parse(id).ok().map(Notification::TaskUpdated),
        ("o", _) => Some(Notification::CommandEnqueued),
        ("r", id) => id.parse().ok().map(Notification::CommandCompleted),
        _ => None,
    }
}
