//! Signs the ids that a model receives for a sub-agent's tasks and conversations.
//!
//! All callers share one credential at a sub-agent, so an unsigned id would give access to any caller's work.
//! Each id is therefore signed for the conversation that received it.

use std::io;
use std::path::PathBuf;

use a2a_host_domain::TaskHeader;
use aws_lc_rs::{constant_time, hmac};
use serde_json::json;

/// Too many bits to guess at one attempt per tool call, and few enough for a model to copy.
const TAG_BYTES: usize = 10;

#[derive(Clone)]
pub struct IdSigner(hmac::Key);

impl IdSigner {
    /// The key is generated once and persisted, so that ids stay valid after a restart.
    pub async fn open(key_path: PathBuf) -> io::Result<Self> {
        let key = tokio::task::spawn_blocking(move || {
            if !key_path.exists() {
                a2a_host_files::write_atomically(&key_path, rand::random::<[u8; 32]>())?;
            }
            std::fs::read(key_path)
        });
        Ok(Self(hmac::Key::new(hmac::HMAC_SHA256, &key.await??)))
    }

    pub fn sign(&self, parent: &TaskHeader, peer: &str, id: &str) -> String {
        let payload = json!([parent.agent, parent.caller, parent.context_id, peer, id]).to_string();
        format!("{peer}.{id}.{}", hex::encode(&hmac::sign(&self.0, payload.as_bytes()).as_ref()[..TAG_BYTES]))
    }

    /// Returns the peer's name and the unsigned id.
    pub fn verify<'a>(&self, parent: &TaskHeader, signed: &'a str) -> Option<(&'a str, &'a str)> {
        let (peer, id) = signed.rsplit_once('.')?.0.split_once('.')?;
        let expected = self.sign(parent, peer, id);
        constant_time::verify_slices_are_equal(expected.as_bytes(), signed.as_bytes()).ok()?;
        Some((peer, id))
    }
}
