//! The state that all sections share: the options, the cores and the built files.

use std::fs;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use memchr::memmem;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;

use crate::server::{Cores, HostDirectory};

#[derive(clap::Args)]
pub struct Options {
    /// The release binary
    #[arg(long)]
    host: PathBuf,
    /// The directory with the built probe and scripted plugins
    #[arg(long, value_name = "DIR")]
    plugins: PathBuf,
    /// The output directory of make-plugins, for the rows of each language
    #[arg(long, value_name = "DIR")]
    pub languages: Option<PathBuf>,
    /// The duration of each round
    #[arg(long, default_value_t = 2.0)]
    seconds: f64,
    /// Rounds for each server, interleaved. The median is reported
    #[arg(long, default_value = "3")]
    rounds: NonZeroUsize,
    /// A database for the PostgreSQL rows, which are skipped without one
    #[arg(long, value_name = "URL")]
    pub postgres: Option<String>,
    /// Only the sections and throughput rows whose name contains this. It may be repeated
    #[arg(long, value_name = "TEXT")]
    only: Vec<String>,
}

pub struct Bench {
    pub options: Options,
    cores: Cores,
}

impl Bench {
    pub fn new(mut options: Options) -> Result<Self> {
        options.host = fs::canonicalize(&options.host).context("--host names no file")?;
        // Each subscriber is a socket.
        let files = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
        Ok(Self { options, cores: Cores::reserve()? })
    }

    pub fn is_selected(&self, name: &str) -> bool {
        let (only, name) = (&self.options.only, name.to_lowercase());
        only.is_empty() || only.iter().any(|text| name.contains(&text.to_lowercase()))
    }

    pub fn round_count(&self) -> usize {
        self.options.rounds.get()
    }

    pub fn round_duration(&self) -> Duration {
        Duration::from_secs_f64(self.options.seconds)
    }

    pub fn create_directory(&self) -> Result<HostDirectory> {
        HostDirectory::new(&self.options.host, self.cores)
    }

    pub fn create_directory_with(&self, test_plugin: &str) -> Result<HostDirectory> {
        let host_directory = self.create_directory()?;
        host_directory.copy_plugin(test_plugin, &self.read_test_plugin(test_plugin)?)?;
        Ok(host_directory)
    }

    pub fn read_test_plugin(&self, name: &str) -> Result<Vec<u8>> {
        let file = self.options.plugins.join(format!("a2a_host_test_{name}.wasm"));
        fs::read(&file).with_context(|| format!("cannot read {}", file.display()))
    }

    /// The probe with a different manifest, so that the host compiles it as a separate file.
    pub fn build_probe_variant(&self, name: &str, version: &str) -> Result<Vec<u8>> {
        const MARKER: &str = "<manifest>";
        /// The probe reserves at least this many bytes for its manifest.
        const MANIFEST_BYTES: usize = 200;
        let mut wasm = self.read_test_plugin("probe")?;
        let offset =
            memmem::find(&wasm, MARKER.as_bytes()).context("the probe has no manifest")? + MARKER.len();
        let manifest = json!({"name": name, "version": version}).to_string();
        wasm[offset..][..MANIFEST_BYTES].copy_from_slice(format!("{manifest:MANIFEST_BYTES$}").as_bytes());
        Ok(wasm)
    }
}
