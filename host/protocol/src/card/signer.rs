//! The ES256 key that signs cards. It is stored as a JWK.

use a2a_host_domain::Error;
use aws_lc_rs::digest::{SHA256, digest};
use aws_lc_rs::encoding::AsBigEndian;
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use bytes::Bytes;
use serde_json::{Value, json};

const ALGORITHM: &str = "ES256";
/// SEC 1's first byte for a point given as x and y.
const UNCOMPRESSED: u8 = 4;

#[derive(Debug, thiserror::Error)]
pub enum SigningKeyError {
    #[error("the signing key is not JSON (line {line}, column {column}); it must be a private JWK")]
    NotJson { line: usize, column: usize },
    #[error(r#"the signing key must be a JWK with "kty": "EC" and "crv": "P-256""#)]
    WrongType,
    #[error(r#"the signing key lacks "{0}" in base64url; it must be a private JWK"#)]
    Missing(&'static str),
    #[error("the signing key's d, x and y are not one P-256 key")]
    Inconsistent,
    #[error("a signing key could not be made")]
    Generation,
}

pub struct Signer {
    key: EcdsaKeyPair,
    id: String,
}

impl Signer {
    /// A new key, as the text of a private JWK.
    pub fn generate_jwk() -> Result<String, SigningKeyError> {
        let key = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING)
            .map_err(|_| SigningKeyError::Generation)?;
        let secret = key.private_key().as_be_bytes().map_err(|_| SigningKeyError::Generation)?;
        let mut jwk = Self { id: compute_thumbprint(&key), key }.build_public_jwk();
        jwk["d"] = BASE64.encode(secret.as_ref()).into();
        Ok(format!("{jwk:#}\n"))
    }

    pub fn from_jwk(text: &str) -> Result<Self, SigningKeyError> {
        let jwk: Value = serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|error| SigningKeyError::NotJson { line: error.line(), column: error.column() })?;
        if jwk["kty"] != "EC" || jwk["crv"] != "P-256" {
            return Err(SigningKeyError::WrongType);
        }
        let decode_member = |name| {
            jwk[name].as_str().and_then(|text| BASE64.decode(text).ok()).ok_or(SigningKeyError::Missing(name))
        };
        let point = [vec![UNCOMPRESSED], decode_member("x")?, decode_member("y")?].concat();
        let key = EcdsaKeyPair::from_private_key_and_public_key(
            &ECDSA_P256_SHA256_FIXED_SIGNING,
            &decode_member("d")?,
            &point,
        )
        .map_err(|_| SigningKeyError::Inconsistent)?;
        let id = jwk["kid"]
            .as_str()
            .filter(|id| !id.is_empty())
            .map_or_else(|| compute_thumbprint(&key), str::to_owned);
        Ok(Self { key, id })
    }

    pub fn key_id(&self) -> &str {
        &self.id
    }

    pub fn set_key_id(&mut self, id: &str) {
        self.id = id.into();
    }

    /// The public key, as a JWK set.
    pub fn encode_jwks(&self) -> Bytes {
        json!({ "keys": [self.build_public_jwk()] }).to_string().into()
    }

    fn build_public_jwk(&self) -> Value {
        let (x, y) = encode_coordinates(&self.key);
        json!({ "kty": "EC", "crv": "P-256", "x": x, "y": y, "kid": self.id, "alg": ALGORITHM, "use": "sig" })
    }

    /// An entry of `signatures`: a JWS with its payload detached.
    pub(super) fn sign(&self, payload: &str, jwks_url: &str) -> Result<Value, Error> {
        let header = json!({ "alg": ALGORITHM, "typ": "JOSE", "kid": self.id, "jku": jwks_url });
        let protected = BASE64.encode(header.to_string());
        let signing_input = format!("{protected}.{}", BASE64.encode(payload));
        let signature = self
            .key
            .sign(&SystemRandom::new(), signing_input.as_bytes())
            .map_err(|_| Error::Internal("The card could not be signed".into()))?;
        Ok(json!({ "protected": protected, "signature": BASE64.encode(signature) }))
    }
}

fn encode_coordinates(key: &EcdsaKeyPair) -> (String, String) {
    let point = &key.public_key().as_ref()[1..];
    let (x, y) = point.split_at(point.len() / 2);
    (BASE64.encode(x), BASE64.encode(y))
}

/// RFC 7638.
fn compute_thumbprint(key: &EcdsaKeyPair) -> String {
    let (x, y) = encode_coordinates(key);
    BASE64.encode(digest(&SHA256, format!(r#"{{"crv":"P-256","kty":"EC","x":"{x}","y":"{y}"}}"#).as_bytes()))
}
