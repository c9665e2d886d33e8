//! The compact form of a signed token (RFC 7515), and the public keys that verify it.

use a2a_host_domain::Error;
use aws_lc_rs::signature::{ECDSA_P521_SHA512_FIXED, UnparsedPublicKey};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use jsonwebtoken::jwk::{AlgorithmParameters, EllipticCurve, Jwk, PublicKeyUse};
use jsonwebtoken::{Algorithm, DecodingKey};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

use super::claims::Claims;
use super::create_invalid_token_error;

const ES512: &str = "ES512";
const P521_COORDINATE_BYTES: usize = 66;
const UNCOMPRESSED_POINT_TAG: u8 = 4;

/// A parsed token, of which nothing has been verified.
pub struct Token<'a> {
    pub header: Header,
    pub claims: Claims,
    signing_input: &'a str,
    signature: &'a str,
}

#[derive(Deserialize)]
pub struct Header {
    pub kid: Option<String>,
    alg: String,
    crit: Option<IgnoredAny>,
}

impl<'a> Token<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Error> {
        fn decode_segment<T: DeserializeOwned>(segment: &str) -> Option<T> {
            serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(segment).ok()?).ok()
        }
        let parse_segments = || {
            let (signing_input, signature) = str::from_utf8(bytes).ok()?.rsplit_once('.')?;
            let (header, claims) = signing_input.split_once('.').filter(|_| !signature.is_empty())?;
            Some(Self {
                header: decode_segment(header)?,
                claims: decode_segment(claims)?,
                signing_input,
                signature,
            })
        };
        let token = parse_segments().ok_or_else(|| create_invalid_token_error("it is malformed"))?;
        match token.header.crit {
            Some(_) => Err(create_invalid_token_error("its crit header requires an unsupported extension")),
            None => Ok(token),
        }
    }
}

pub struct VerificationKey {
    pub id: Option<String>,
    material: KeyMaterial,
}

enum KeyMaterial {
    Library(Algorithm, DecodingKey),
    /// `jsonwebtoken` has no ES512.
    P521(UnparsedPublicKey<Vec<u8>>),
}

impl VerificationKey {
    /// The key decides the algorithm, never the token. A published symmetric key proves nothing.
    pub fn from_jwk(document: Value) -> Option<Self> {
        let jwk = Jwk::deserialize(&document).ok()?;
        if jwk.common.public_key_use.as_ref().is_some_and(|purpose| *purpose != PublicKeyUse::Signature) {
            return None;
        }
        let id = jwk.common.key_id.clone();
        let default_algorithm = match &jwk.algorithm {
            AlgorithmParameters::RSA(_) => Algorithm::RS256,
            AlgorithmParameters::EllipticCurve(key) => match key.curve {
                EllipticCurve::P256 => Algorithm::ES256,
                EllipticCurve::P384 => Algorithm::ES384,
                EllipticCurve::P521 if document.get("alg").is_none_or(|algorithm| algorithm == ES512) => {
                    let (x, y) = (decode_coordinate(&key.x)?, decode_coordinate(&key.y)?);
                    let point = [&[UNCOMPRESSED_POINT_TAG][..], &x, &y].concat();
                    let material = KeyMaterial::P521(UnparsedPublicKey::new(&ECDSA_P521_SHA512_FIXED, point));
                    return Some(Self { id, material });
                }
                _ => return None,
            },
            AlgorithmParameters::OctetKeyPair(_) => Algorithm::EdDSA,
            _ => return None,
        };
        let algorithm = jwk.common.key_algorithm.map_or(Ok(default_algorithm), Algorithm::try_from).ok()?;
        let key = DecodingKey::from_jwk(&jwk).ok().filter(|key| key.family() == algorithm.family())?;
        Some(Self { id, material: KeyMaterial::Library(algorithm, key) })
    }

    pub fn verify_signature(&self, token: &Token<'_>) -> Result<(), Error> {
        let (message, token_algorithm) = (token.signing_input.as_bytes(), &token.header.alg);
        let is_valid = match &self.material {
            KeyMaterial::Library(algorithm, key) if token_algorithm.parse().ok() == Some(*algorithm) => {
                jsonwebtoken::crypto::verify(token.signature, message, key, *algorithm).unwrap_or(false)
            }
            KeyMaterial::P521(key) if token_algorithm == ES512 => BASE64_URL_SAFE_NO_PAD
                .decode(token.signature)
                .is_ok_and(|signature| key.verify(message, &signature).is_ok()),
            _ => return Err(create_invalid_token_error("its algorithm is not that of its key")),
        };
        if is_valid { Ok(()) } else { Err(create_invalid_token_error("its signature is wrong")) }
    }
}

/// Restores the leading zero bytes that some issuers omit. Half of all P-521 coordinates have one.
fn decode_coordinate(encoded: &str) -> Option<Vec<u8>> {
    let bytes = BASE64_URL_SAFE_NO_PAD.decode(encoded).ok()?;
    Some([vec![0; P521_COORDINATE_BYTES.checked_sub(bytes.len())?], bytes].concat())
}
