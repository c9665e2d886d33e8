//! PostgreSQL connection options: PgBouncer, TLS and restricted roles.

use std::fs;
use std::process::{Child, Command};

use a2a_host_test_support::{HostBuilder, build_text_message, get_answer, host, json, wait_until};
use tempfile::TempDir;

use crate::servers::{Postgres, allocate_port, run_command};

struct PgBouncer {
    process: Child,
    url: String,
    _directory: TempDir,
}

impl PgBouncer {
    async fn start(database: &Postgres, settings: &str) -> Self {
        let (directory, port) = (tempfile::tempdir().unwrap(), allocate_port());
        let config = format!(
            "[databases]\npostgres = host=127.0.0.1 port={} user=postgres\n[pgbouncer]\nlisten_addr = 127.0.0.1\n\
             listen_port = {port}\nunix_socket_dir =\nauth_type = any\nserver_tls_sslmode = require\n{settings}\n",
            database.get_port()
        );
        fs::write(directory.path().join("pgbouncer.ini"), config).unwrap();
        run_command(Command::new("chown").args(["-R", "postgres"]).arg(directory.path())).await;
        let process = Command::new("/usr/sbin/pgbouncer")
            .args(["--quiet", "--user=postgres"])
            .arg(directory.path().join("pgbouncer.ini"))
            .spawn()
            .unwrap();
        let url = format!("postgres://postgres@127.0.0.1:{port}/postgres");
        let bouncer = Self { process, url, _directory: directory };
        wait_until("PgBouncer", async || tokio::net::TcpStream::connect(("127.0.0.1", port)).await.ok())
            .await;
        bouncer
    }
}

impl Drop for PgBouncer {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

fn build_host(url: &str) -> HostBuilder {
    host!(json!({"store": {"url": url, "leaseMs": crate::LONG_LEASE_MS}}))
}

async fn run_sql(database: &Postgres, sql: &str) {
    run_command(Command::new("psql").args([&database.address(), "--set=ON_ERROR_STOP=1", "--command", sql]))
        .await;
}

async fn assert_survives_restart(url: &str) {
    let mut host = build_host(url).start().await;
    let task = host.client().send(build_text_message("stored")).await;
    host.restart().await;
    assert_eq!(get_answer(&host.client().get_task(&task).await), "stored");
}

#[tokio::test]
async fn pgbouncer_works_in_session_mode() {
    for settings in ["", "ignore_startup_parameters = options"] {
        let database = Postgres::start().await;
        let bouncer = PgBouncer::start(&database, settings).await;
        assert_survives_restart(&bouncer.url).await;
        let check =
            "DO $$ BEGIN ASSERT NOT EXISTS (SELECT FROM pg_tables WHERE schemaname = 'public'); END $$";
        run_sql(&database, check).await;
    }
}

#[tokio::test]
async fn small_pgbouncer_pool_fails_no_request() {
    let database = Postgres::start().await;
    let bouncer = PgBouncer::start(&database, "default_pool_size = 6").await;
    let host = build_host(&bouncer.url).start().await;
    let client = host.client();
    for task in futures::future::join_all((0..24).map(|_| client.send(build_text_message("hi")))).await {
        assert_eq!(get_answer(&task), "hi");
    }
}

#[tokio::test]
async fn other_pgbouncer_modes_are_rejected() {
    let database = Postgres::start().await;
    for settings in [
        "pool_mode = transaction\nignore_startup_parameters = options",
        "pool_mode = transaction\nserver_round_robin = 1\nmin_pool_size = 3",
        "pool_mode = statement",
    ] {
        let bouncer = PgBouncer::start(&database, settings).await;
        let error = build_host(&bouncer.url).expect_start_failure().await;
        assert!(error.contains("pool_mode = session"), "{error}");
    }
}

#[tokio::test]
async fn sslmode_matches_psql() {
    let (database, other) = tokio::join!(Postgres::start(), Postgres::start());
    let get_root_file = |database: &Postgres| database.url().split_once("sslrootcert=").unwrap().1.to_owned();
    // The certificate names only `localhost`.
    for (host, mode, signer, expected) in [
        ("127.0.0.1", "verify-ca", &database, true),
        ("127.0.0.1", "require", &database, true),
        ("127.0.0.1", "verify-full", &database, false),
        ("localhost", "verify-full", &database, true),
        ("localhost", "verify-ca", &other, false),
        ("localhost", "require", &other, false),
    ] {
        let url = database.address().replace("localhost", host) + "?sslmode=" + mode;
        let explicit_url = format!("{url}&sslrootcert={}", get_root_file(signer));
        let psql = Command::new("psql").args([&explicit_url, "--command=SELECT"]).output().unwrap();
        assert_eq!(psql.status.success(), expected, "{explicit_url}");
        for url in [explicit_url, url] {
            let builder = build_host(&url);
            builder.write("home/.postgresql/root.crt", fs::read(get_root_file(signer)).unwrap());
            let output = builder.run(&["check", "--config", "agent.json", "--port", "0"]).await;
            assert_eq!(output.status.success(), expected, "{url}: {output:?}");
        }
    }
}

#[tokio::test]
async fn self_signed_ca_and_client_certificate_work() {
    let (database, directory) = (Postgres::start().await, tempfile::tempdir().unwrap());
    let get_path = |name: &str| directory.path().join(name).display().to_string();
    let (certificate, key) = (get_path("both.crt"), get_path("both.key"));
    let request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=postgres".split(' ');
    run_command(Command::new("openssl").args(request).args(["-out", &certificate, "-keyout", &key])).await;
    fs::write(get_path("hba.conf"), "hostssl all all 127.0.0.1/32 cert\n").unwrap();
    run_command(Command::new("chown").args(["-R", "postgres"]).arg(directory.path())).await;
    let hba_file = get_path("hba.conf");
    for (name, path) in [
        ("ssl_cert_file", &certificate),
        ("ssl_ca_file", &certificate),
        ("ssl_key_file", &key),
        ("hba_file", &hba_file),
    ] {
        run_sql(&database, &format!("ALTER SYSTEM SET {name} = '{path}'")).await;
    }
    database.crash().await;
    database.resume().await;
    let url = format!("{}?sslmode=verify-ca&sslrootcert={certificate}", database.address());
    assert!(build_host(&url).expect_start_failure().await.contains("client certificate"));
    assert_survives_restart(&format!("{url}&sslcert={certificate}&sslkey={key}")).await;
}

#[tokio::test]
async fn role_needs_only_its_schema() {
    let database = Postgres::start().await;
    run_sql(&database, "CREATE ROLE agent LOGIN; CREATE SCHEMA a2a_host AUTHORIZATION agent").await;
    assert_survives_restart(&database.url().replace("postgres@", "agent@")).await;
}
