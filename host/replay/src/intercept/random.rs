//! Deterministic random numbers, so that a replay gets the same ones as the recording.

use aws_lc_rs::digest::{SHA256, digest};
use rand::{RngExt, TryRng};
use wasmtime_wasi::WasiCtxBuilder;

pub fn seed_generators(builder: &mut WasiCtxBuilder, seed: &str) {
    let create_rng = |purpose: &str| SeededRng { key: format!("{seed} {purpose}"), counter: 0 };
    builder.secure_random(create_rng("secure")).insecure_random(create_rng("insecure"));
    builder.insecure_random_seed(create_rng("seed").random());
}

/// SHA-256 of a key and a counter. The output of rand's own secure generator may change between releases.
struct SeededRng {
    key: String,
    counter: u64,
}

impl TryRng for SeededRng {
    type Error = !;

    fn try_next_u32(&mut self) -> Result<u32, !> {
        self.try_next_u64().map(|value| value as u32)
    }

    fn try_next_u64(&mut self) -> Result<u64, !> {
        let mut bytes = [0; 8];
        self.try_fill_bytes(&mut bytes).map(|()| u64::from_le_bytes(bytes))
    }

    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), !> {
        for block in bytes.chunks_mut(SHA256.output_len()) {
            self.counter += 1;
            let hash = digest(&SHA256, format!("{} {}", self.key, self.counter).as_bytes());
            block.copy_from_slice(&hash.as_ref()[..block.len()]);
        }
        Ok(())
    }
}
