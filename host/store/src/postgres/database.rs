//! The connection pool and the schema migrations.

use rustls::CertificateError;
use std::io;
use std::sync::Arc;
use std::time::Duration;
use tokio_postgres::error::{DbError, Severity};

use deadpool_postgres::{Hook, HookError, Manager, Object, Pool, PoolError};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, Config, GenericClient, Row, SimpleQueryMessage};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::tls::{TlsMode, TlsParameters};
use crate::error::check_schema_version;
use crate::{Result, StoreError};

/// Each migration increments the schema version. A released migration must never change.
const MIGRATIONS: [&str; 1] = [concat!(include_str!("v1.sql"), include_str!("../usage_store/v1.sql"))];

const POOL_SIZE: usize = 16;
/// A pooler with no free server connection stalls a new client connection. After this timeout, the request
/// waits for an open connection instead, and the pool shrinks by one for `SHRINK_DURATION`.
const STALL_TIMEOUT: Duration = Duration::from_secs(1);
const SHRINK_DURATION: Duration = Duration::from_secs(30);
const POOLING_PROBE_ROUNDS: usize = 4;

/// The timeout of a connection attempt or a statement, after which the store is considered unavailable.
pub(super) const TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) type Params<'a> = &'a [&'a (dyn ToSql + Sync)];

#[derive(Clone)]
pub(crate) struct Database {
    pub(super) config: Config,
    pub(super) tls: MakeRustlsConnect,
    pool: Pool,
    permits: Arc<Semaphore>,
}

impl From<tokio_postgres::Error> for StoreError {
    fn from(error: tokio_postgres::Error) -> Self {
        let cause = std::error::Error::source(&error);
        let message = match cause {
            Some(cause) => format!("PostgreSQL: {error}: {cause}"),
            None => format!("PostgreSQL: {error}"),
        };
        let tls_error = cause.and_then(|cause| cause.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref());
        match (error.as_db_error().and_then(DbError::parsed_severity), tls_error) {
            (Some(Severity::Error), _) => Self::RolledBack(message),
            (_, Some(rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer))) => {
                Self::UnknownIssuer(message)
            }
            _ => Self::Other(message),
        }
    }
}

pub(super) async fn with_timeout<T>(
    future: impl Future<Output = Result<T, impl Into<StoreError>>>,
) -> Result<T> {
    match timeout(TIMEOUT, future).await {
        Ok(result) => result.map_err(Into::into),
        Err(_) => Err(StoreError::Other(format!("PostgreSQL did not respond within {TIMEOUT:?}"))),
    }
}

/// These are not startup parameters, which PgBouncer refuses or ignores. Without the timeout, an abandoned
/// statement would keep running and hold its connection.
pub(super) async fn configure_session(client: &Client) -> Result<(), tokio_postgres::Error> {
    let timeout_ms = TIMEOUT.as_millis();
    client.batch_execute(&format!("SET search_path = a2a_host; SET statement_timeout = {timeout_ms}")).await
}

impl Database {
    pub async fn connect(url: &str) -> Result<Self> {
        let (mut config, tls, mode) = parse_url(url)?;
        if config.get_application_name().is_none() {
            config.application_name("a2a-host");
        }
        config.connect_timeout(TIMEOUT);
        let tls = tls.build_connector(mode)?;
        let configure = Hook::async_fn(|client, _| {
            Box::pin(async move { configure_session(client).await.map_err(HookError::Backend) })
        });
        let pool = Pool::builder(Manager::new(config.clone(), tls.clone())).max_size(POOL_SIZE);
        let pool =
            pool.post_create(configure).build().map_err(|error| StoreError::Other(error.to_string()))?;
        let database = Self { pool, config, tls, permits: Arc::new(Semaphore::new(POOL_SIZE)) };
        database.check_session_pooling().await?;
        Ok(database)
    }

    /// Fails unless each client connection has a server process to itself. It changes no session state.
    async fn check_session_pooling(&self) -> Result<()> {
        let connect = async || -> Result<Client> {
            let (client, connection) = with_timeout(self.config.connect(self.tls.clone())).await?;
            tokio::spawn(connection);
            Ok(client)
        };
        let (first, second) = tokio::try_join!(connect(), connect())?;
        let mut process_ids = Vec::new();
        for client in [[&first, &first, &second]; POOLING_PROBE_ROUNDS].concat() {
            let messages = with_timeout(client.simple_query("SELECT pg_backend_pid()")).await?;
            process_ids.push(messages.iter().find_map(|message| match message {
                SimpleQueryMessage::Row(row) => row.get(0).map(String::from),
                _ => None,
            }));
        }
        let expected = [&process_ids[0], &process_ids[0], &process_ids[2]];
        let is_stable = process_ids.chunks(expected.len()).all(|round| round.iter().eq(expected));
        (is_stable && expected[0] != expected[2]).ok_or_else(|| {
            StoreError::Other(
                "store.url points to a connection pooler in transaction or statement mode, which cannot carry \
                 LISTEN or session settings. Set pool_mode = session, or connect to PostgreSQL directly"
                    .into(),
            )
        })
    }

    async fn acquire_connection(&self) -> Result<(OwnedSemaphorePermit, Object)> {
        let convert_error = |error| match error {
            PoolError::Backend(error) | PoolError::PostCreateHook(HookError::Backend(error)) => {
                StoreError::from(error)
            }
            other => StoreError::Other(format!("PostgreSQL: {other}")),
        };
        with_timeout(async {
            loop {
                let permit = self.permits.clone().acquire_owned().await;
                let permit = permit.map_err(|_| convert_error(PoolError::Closed))?;
                tokio::select! {
                    biased;
                    connection = self.pool.get() => return Ok::<_, StoreError>((permit, connection.map_err(convert_error)?)),
                    () = sleep(STALL_TIMEOUT), if self.pool.status().size > 0 => {
                        tokio::spawn(async move {
                            sleep(SHRINK_DURATION).await;
                            drop(permit);
                        });
                    }
                }
            }
        })
        .await
    }

    /// Runs one statement, which is its own transaction.
    pub async fn query(&self, sql: &str, params: Params<'_>) -> Result<Vec<Row>> {
        let (_permit, connection) = self.acquire_connection().await?;
        let query = async { connection.query(&connection.prepare_cached(sql).await?, params).await };
        let rows = with_timeout(query).await;
        if rows.is_err() {
            // Discards the connection, which may be stalled or connected to a server that is no longer the
            // primary.
            drop(Object::take(connection));
        }
        rows
    }

    pub(super) async fn get_schema_version(&self) -> Result<usize> {
        let (_permit, connection) = self.acquire_connection().await?;
        with_timeout(read_schema_version(&**connection)).await
    }

    pub(super) async fn migrate(&self) -> Result<()> {
        if self.get_schema_version().await? == MIGRATIONS.len() {
            return Ok(());
        }
        let (_permit, mut connection) = self.acquire_connection().await?;
        let transaction = connection.transaction().await?;
        transaction.batch_execute("SET LOCAL statement_timeout = 0").await?;
        transaction.batch_execute("SELECT pg_advisory_xact_lock(hashtext('a2a_host.migrate'))").await?;
        let version = read_schema_version(&*transaction).await?;
        if version == 0 {
            // Even with IF NOT EXISTS, CREATE SCHEMA needs the CREATE privilege on the database.
            if transaction.query("SELECT FROM pg_namespace WHERE nspname = 'a2a_host'", &[]).await?.is_empty()
            {
                transaction.batch_execute("CREATE SCHEMA a2a_host").await?;
            }
            transaction.batch_execute("CREATE TABLE a2a_host.format AS SELECT 0 AS version").await?;
        }
        for migration in &MIGRATIONS[version..] {
            transaction.batch_execute(migration).await?;
        }
        transaction.execute("UPDATE format SET version = $1", &[&(MIGRATIONS.len() as i32)]).await?;
        Ok(transaction.commit().await?)
    }

    pub(super) fn close(&self) {
        self.pool.close();
    }
}

async fn read_schema_version(client: &impl GenericClient) -> Result<usize> {
    let sql = "SELECT FROM pg_tables WHERE schemaname = 'a2a_host' AND tablename = 'format'";
    if client.query(sql, &[]).await?.is_empty() {
        return Ok(0);
    }
    let version: i32 = client.query_one("SELECT version FROM a2a_host.format", &[]).await?.try_get(0)?;
    check_schema_version(version as usize, MIGRATIONS.len())
}

fn parse_url(url: &str) -> Result<(Config, TlsParameters, TlsMode)> {
    let (address, query) = url.split_once('?').unwrap_or((url, ""));
    let (mut tls, mut other_parameters) = (TlsParameters::default(), Vec::new());
    for pair in query.split('&') {
        if url::form_urlencoded::parse(pair.as_bytes())
            .next()
            .is_some_and(|(name, value)| !tls.set(&name, &value))
        {
            other_parameters.push(pair);
        }
    }
    let mut config: Config = format!("{address}?{}", other_parameters.join("&"))
        .parse()
        .map_err(|error| StoreError::Other(format!("store.url: {}", StoreError::from(error))))?;
    let is_local = |host: &Host| match host {
        Host::Tcp(name) => {
            name == "localhost" || name.parse::<std::net::IpAddr>().is_ok_and(|address| address.is_loopback())
        }
        Host::Unix(_) => true,
    };
    let is_local_server = config.get_hosts().iter().all(is_local)
        && config.get_hostaddrs().iter().all(|address| address.is_loopback());
    let mode = tls.get_mode(is_local_server)?;
    config.ssl_mode(if mode == TlsMode::Disabled { SslMode::Disable } else { SslMode::Require });
    Ok((config, tls, mode))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn remote_server_requires_tls_by_default() {
        for (url, mode) in [
            ("postgres://u@db.example.com/a", SslMode::Require),
            ("postgres://u@db.example.com/a?sslmode=prefer", SslMode::Require),
            ("postgres://u@localhost/a?hostaddr=192.0.2.1", SslMode::Require),
            ("postgres://u@db.example.com/a?port=5&sslmode=disable", SslMode::Disable),
            ("postgres://u@127.0.0.1/a", SslMode::Disable),
            ("postgresql:///a?host=/run/postgresql", SslMode::Disable),
            ("postgres://u@localhost/a?sslmode=verify-full", SslMode::Require),
        ] {
            assert_eq!(parse_url(url).unwrap().0.get_ssl_mode(), mode, "{url}");
        }
    }

    #[test]
    fn invalid_url_error_omits_password() {
        let error = parse_url("postgres://u:hunter2@db.example.com/a?colour=red").err().unwrap().to_string();
        assert!(error.contains("colour") && !error.contains("hunter2"), "{error}");
    }
}
