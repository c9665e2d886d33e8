//! The process's log, which goes to stderr with secrets masked.

use std::io::{self, Write};

use a2a_host_config::{LogFormat, LoggingSettings};
use a2a_host_domain::secrets::SecretMasker;
use anyhow::Result;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::supports_color;

pub fn init_logging(settings: &LoggingSettings, secrets: &SecretMasker) -> Result<()> {
    let level: LevelFilter = settings.level.parse()?;
    // Below the warn level, libraries log every frame and header.
    let filter = Targets::new().with_target("a2a_host", level).with_default(level.min(LevelFilter::WARN));
    let secrets = secrets.clone();
    let layer = tracing_subscriber::fmt::layer()
        .with_target(false)
        .log_internal_errors(false)
        .with_writer(move || MaskedStderr(secrets.clone()));
    let layer = match settings.format {
        LogFormat::Text => layer.with_ansi(supports_color(&io::stderr())).boxed(),
        LogFormat::Json => layer.json().flatten_event(true).boxed(),
    };
    Ok(tracing_subscriber::registry().with(layer).with(filter).try_init()?)
}

/// The formatter writes each line in one call, so no secret is split across two writes.
struct MaskedStderr(SecretMasker);

impl Write for MaskedStderr {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        io::stderr().write_all(&self.0.mask_bytes(line)).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
