use aws_lc_rs::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Sha256Digest([u8; 32]);

impl Sha256Digest {
    /// Keys are looked up by digest, so the lookup time reveals nothing about a key.
    pub fn compute(bytes: impl AsRef<[u8]>) -> Self {
        let mut sum = Self::default();
        sum.0.copy_from_slice(digest(&SHA256, bytes.as_ref()).as_ref());
        sum
    }
}

impl TryFrom<String> for Sha256Digest {
    type Error = hex::FromHexError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        hex::FromHex::from_hex(text).map(Self)
    }
}

impl From<Sha256Digest> for String {
    fn from(digest: Sha256Digest) -> Self {
        hex::encode(digest.0)
    }
}
