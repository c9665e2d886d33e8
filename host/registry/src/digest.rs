//! The digests that identify plugin versions.

use aws_lc_rs::digest::{SHA256, digest};

/// The hex digits that are shown and must be typed: 128 bits, for which a second preimage is infeasible.
pub const SHORT_DIGEST_LENGTH: usize = 32;

/// Returns lower-case hex.
pub fn compute_sha256(bytes: &[u8]) -> String {
    hex::encode(digest(&SHA256, bytes))
}

pub fn shorten_digest(digest: &str) -> &str {
    digest.get(..SHORT_DIGEST_LENGTH).unwrap_or(digest)
}
