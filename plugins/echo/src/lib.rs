use std::num::NonZeroUsize;
use std::time::Duration;

use a2a_host_sdk::{Content, Environment, Lifetime, Manifest, Plugin, Result, Turn, export, manifest};

#[derive(Default, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
struct Echo {
    /// The size of each text chunk. By default the text is one chunk.
    chunk_bytes: Option<NonZeroUsize>,
    /// The delay before each chunk.
    delay_ms: u64,
}

impl Plugin for Echo {
    type Settings = Self;

    fn manifest() -> Manifest {
        Manifest { lifetime: Lifetime::Caller, ..manifest!("echo") }
    }

    fn new(settings: Self, _: Environment) -> Result<Self> {
        Ok(settings)
    }

    fn execute(&mut self, turn: &Turn) -> Result<()> {
        turn.message().parts.into_iter().try_for_each(|part| match &part.content {
            Content::Text(text) => self.echo_text(turn, text),
            _ => turn.artifact("response", &[part], false),
        })
    }
}

impl Echo {
    fn echo_text(&self, turn: &Turn, mut text: &str) -> Result<()> {
        let chunk_bytes = self.chunk_bytes.map_or(usize::MAX, NonZeroUsize::get);
        loop {
            // A character that is longer than `chunk_bytes` is not split.
            let (chunk, rest) =
                text.split_at(text.floor_char_boundary(chunk_bytes).max(text.ceil_char_boundary(1)));
            if self.delay_ms > 0 {
                turn.sleep(Duration::from_millis(self.delay_ms))?;
            }
            turn.text(chunk)?;
            if rest.is_empty() {
                return Ok(());
            }
            text = rest;
        }
    }
}

export!(Echo);

#[cfg(test)]
mod tests;
