//! Debian's PostgreSQL and nginx, each started for one test.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};

use a2a_host_test_support::{Host, wait_until};
use tempfile::TempDir;

/// The tests run in their own network namespace, and these ports are below the ephemeral range.
pub fn allocate_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(20_000);
    NEXT.fetch_add(1, Relaxed)
}

pub async fn run_command(command: &mut Command) {
    let mut command = tokio::process::Command::from(std::mem::replace(command, Command::new("")));
    let output = command.output().await.unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
}

/// Accepts only TLS connections, with a self-signed certificate.
pub struct Postgres {
    directory: TempDir,
    port: u16,
}

impl Postgres {
    pub async fn start() -> Self {
        let server = Self { directory: tempfile::tempdir().unwrap(), port: allocate_port() };
        let get_path = |name| server.directory.path().join(name);
        let certified = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
        fs::write(get_path("server.crt"), certified.cert.pem()).unwrap();
        fs::write(get_path("server.key"), certified.signing_key.serialize_pem()).unwrap();
        fs::set_permissions(get_path("server.key"), fs::Permissions::from_mode(0o600)).unwrap();
        run_command(Command::new("chown").args(["-R", "postgres"]).arg(server.directory.path())).await;
        run_command(server.build_command("initdb").args(["--no-sync", "--auth=trust"])).await;
        fs::write(get_path("data/pg_hba.conf"), "hostssl all all 127.0.0.1/32 trust\n").unwrap();
        let settings = format!(
            "port = {}\nlisten_addresses = '127.0.0.1'\nunix_socket_directories = ''\n\
             ssl = on\nssl_cert_file = '../server.crt'\nssl_key_file = '../server.key'\n",
            server.port
        );
        fs::write(get_path("data/postgresql.auto.conf"), settings).unwrap();
        server.resume().await;
        server
    }

    fn build_command(&self, program: &str) -> Command {
        let versions = fs::read_dir("/usr/lib/postgresql").unwrap().map(|entry| entry.unwrap().path());
        let program: PathBuf = versions.max().unwrap().join("bin").join(program);
        let mut command = Command::new("setpriv");
        command.args(["--reuid=postgres", "--regid=postgres", "--clear-groups"]).arg(program);
        command.env_clear().env("PGDATA", "data").current_dir(&self.directory);
        command
    }

    pub fn get_port(&self) -> u16 {
        self.port
    }

    pub fn address(&self) -> String {
        format!("postgres://postgres@localhost:{}/postgres", self.port)
    }

    pub fn url(&self) -> String {
        format!(
            "{}?sslmode=verify-full&sslrootcert={}",
            self.address(),
            self.directory.path().join("server.crt").display()
        )
    }

    pub async fn dump(&self, destination: &Path) {
        let options = [&self.address(), "--schema=a2a_host", "--no-owner", "--file"];
        run_command(Command::new("pg_dump").args(options).arg(destination)).await;
    }

    pub async fn restore(&self, source: &Path) {
        run_command(
            Command::new("psql").args([&self.address(), "--set=ON_ERROR_STOP=1", "--file"]).arg(source),
        )
        .await;
    }

    /// Stops the server with no checkpoint and without notifying clients.
    pub async fn crash(&self) {
        run_command(self.build_command("pg_ctl").args(["stop", "--mode=immediate"])).await;
    }

    pub async fn resume(&self) {
        run_command(self.build_command("pg_ctl").args(["start", "--log=log", "--timeout=120"])).await;
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // The server may already be stopped.
        let _ = self.build_command("pg_ctl").args(["stop", "--mode=immediate"]).output();
    }
}

/// Plain round robin, with no stickiness.
pub struct LoadBalancer {
    process: Child,
    port: u16,
    _directory: TempDir,
}

impl LoadBalancer {
    pub async fn start(replicas: &[Host]) -> Self {
        let (directory, port) = (tempfile::tempdir().unwrap(), allocate_port());
        let servers: String =
            replicas.iter().map(|host| format!("server {} max_fails=0;", host.address())).collect();
        let config = format!(
            "daemon off; master_process off; pid nginx.pid; error_log error.log; events {{}}
             http {{
               access_log off;
               upstream replicas {{ {servers} }}
               server {{
                 listen 127.0.0.1:{port};
                 location / {{ proxy_pass http://replicas; proxy_http_version 1.1; proxy_set_header Host $host; }}
               }}
             }}"
        );
        fs::write(directory.path().join("nginx.conf"), config).unwrap();
        let process = Command::new("/usr/sbin/nginx")
            .args(["-c", "nginx.conf", "-p"])
            .arg(directory.path())
            .spawn()
            .unwrap();
        wait_until("nginx to listen", async || {
            tokio::net::TcpStream::connect(("127.0.0.1", port)).await.ok()
        })
        .await;
        Self { process, port, _directory: directory }
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }
}

impl Drop for LoadBalancer {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}
