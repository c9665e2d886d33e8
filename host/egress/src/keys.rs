//! Secret substitution. Plugins and child processes hold placeholders, which are replaced with keys in
//! request headers. The keys are masked in responses.

use std::borrow::Cow;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use a2a_host_domain::secrets::SecretMasker;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Response, header};
use http_body::Frame;

use crate::{Body, BoxError, EgressError, InvalidInput, Origin, box_body};

const BASIC_PREFIX: &str = "Basic ";

/// Generates an unguessable placeholder for a key.
pub fn generate_placeholder() -> String {
    format!("a2a-placeholder-{:032x}", rand::random::<u128>())
}

/// A secret value, its placeholder, and the one origin that it is sent to.
#[derive(Clone)]
pub struct ScopedKey {
    placeholder: Arc<str>,
    value: Arc<str>,
    origin: Origin,
}

impl ScopedKey {
    /// Trims whitespace around `value`, such as the final newline of a key file.
    pub fn new(placeholder: &str, value: &str, origin: Origin) -> Result<Self, InvalidInput> {
        let value = value.trim();
        if HeaderValue::from_str(value).is_err() {
            return Err(InvalidInput(format!(
                "the key for {origin} contains a line break or a control character"
            )));
        }
        Ok(Self { placeholder: placeholder.into(), value: value.into(), origin })
    }

    pub fn origin(&self) -> &Origin {
        &self.origin
    }

    /// Whether any header contains the placeholder.
    pub fn is_referenced_in(&self, headers: &HeaderMap) -> bool {
        headers.values().any(|value| self.substitute(value).is_some())
    }

    /// Returns `value` with the placeholder replaced by the key, including inside base64-encoded Basic
    /// credentials.
    fn substitute(&self, value: &HeaderValue) -> Option<String> {
        let replace = |text: &str| {
            text.contains(&*self.placeholder).then(|| text.replace(&*self.placeholder, &self.value))
        };
        let text = value.to_str().ok()?;
        replace(text).or_else(|| {
            let pair =
                String::from_utf8(BASE64_STANDARD.decode(text.strip_prefix(BASIC_PREFIX)?).ok()?).ok()?;
            Some(format!("{BASIC_PREFIX}{}", BASE64_STANDARD.encode(replace(&pair)?)))
        })
    }
}

/// Returns the masker for the response, if `origin` has keys. That includes requests without a placeholder,
/// because a server may echo a key from an earlier request.
pub(crate) fn substitute_keys(
    keys: &[ScopedKey],
    origin: &Origin,
    headers: &mut HeaderMap,
) -> Option<SecretMasker> {
    let mut masker: Option<SecretMasker> = None;
    for key in keys.iter().filter(|key| key.origin == *origin) {
        let masker = masker.get_or_insert_default();
        masker.add(&key.value);
        for value in headers.values_mut() {
            if let Some(text) = key.substitute(value)
                && let Ok(substituted) = HeaderValue::try_from(&text)
            {
                if let Some(encoded) = text.strip_prefix(BASIC_PREFIX) {
                    masker.add(encoded);
                }
                *value = substituted;
                value.set_sensitive(true);
            }
        }
    }
    let masker = masker.filter(|masker| !masker.is_empty())?;
    // A key cannot be detected in a compressed body, nor in a byte range.
    headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    headers.remove(header::TE);
    headers.remove(header::RANGE);
    Some(masker)
}

pub(crate) fn mask_response(
    response: Response<Body>,
    masker: SecretMasker,
    origin: Origin,
) -> Result<Response<Body>, EgressError> {
    let (mut head, body) = response.into_parts();
    if head.headers.get_all(header::CONTENT_ENCODING).iter().any(|coding| coding != "identity") {
        let cause =
            "the response is compressed despite Accept-Encoding: identity, so the key cannot be masked in it";
        return Err(EgressError::Http { origin, cause: cause.into() });
    }
    // hyper stores the reason phrase of the status line as an extension.
    head.extensions.clear();
    head.headers.remove(header::CONTENT_LENGTH);
    mask_headers(&mut head.headers, &masker);
    Ok(Response::from_parts(
        head,
        box_body(MaskedBody { body: Some(body), masker, pending: Vec::new(), trailers: None }),
    ))
}

fn mask_headers(headers: &mut HeaderMap, masker: &SecretMasker) {
    for value in headers.values_mut() {
        if let Cow::Owned(masked) = masker.mask_bytes(value.as_bytes()) {
            *value = HeaderValue::try_from(masked).unwrap_or(HeaderValue::from_static(""));
        }
    }
}

struct MaskedBody {
    /// `None` once the data frames have ended.
    body: Option<Body>,
    masker: SecretMasker,
    pending: Vec<u8>,
    trailers: Option<HeaderMap>,
}

impl http_body::Body for MaskedBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let this = self.get_mut();
        while let Some(body) = &mut this.body {
            let output = match ready!(Pin::new(body).poll_frame(context)).transpose()?.map(Frame::into_data) {
                Some(Ok(chunk)) => match this.masker.mask_chunk(&mut this.pending, &chunk) {
                    Cow::Borrowed(clean) => chunk.slice_ref(clean),
                    Cow::Owned(masked) => masked.into(),
                },
                end => {
                    this.body = None;
                    this.trailers = end.and_then(|frame| frame.err()?.into_trailers().ok());
                    Bytes::copy_from_slice(&this.masker.mask_bytes(&this.pending))
                }
            };
            if !output.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(output))));
            }
        }
        Poll::Ready(this.trailers.take().map(|mut trailers| {
            mask_headers(&mut trailers, &this.masker);
            Ok(Frame::trailers(trailers))
        }))
    }
}

#[cfg(test)]
mod tests {
    use futures::executor::block_on;
    use http_body_util::{BodyExt, StreamBody};

    use super::*;

    const VALUE: &str = "sk-test-0123456789";

    fn test_origin() -> Origin {
        "https://api.example.com".parse().unwrap()
    }

    #[test]
    fn key_is_masked_at_every_chunk_boundary() {
        let text = format!("bad key {VALUE}, also {VALUE} sk");
        for size in 1..=text.len() {
            let masker = SecretMasker::default();
            masker.add(VALUE);
            let trailers = HeaderMap::from_iter([(header::WARNING, HeaderValue::from_static(VALUE))]);
            let chunks = text.as_bytes().chunks(size).map(|chunk| Frame::data(Bytes::copy_from_slice(chunk)));
            let frames: Vec<_> = chunks.chain([Frame::trailers(trailers)]).map(Ok::<_, BoxError>).collect();
            let response = Response::new(box_body(StreamBody::new(futures::stream::iter(frames))));

            let body =
                block_on(mask_response(response, masker, test_origin()).unwrap().into_body().collect())
                    .unwrap();
            assert_eq!(body.trailers().unwrap()[header::WARNING], "<redacted>");
            assert_eq!(body.to_bytes(), "bad key <redacted>, also <redacted> sk");
        }
    }

    #[test]
    fn basic_auth_password_is_substituted_and_masked() {
        let encode_basic =
            |password: &str| format!("{BASIC_PREFIX}{}", BASE64_STANDARD.encode(format!("me:{password}")));
        let placeholder = generate_placeholder();
        let mut headers =
            HeaderMap::from_iter([(header::AUTHORIZATION, encode_basic(&placeholder).parse().unwrap())]);
        let keys = [ScopedKey::new(&placeholder, VALUE, test_origin()).unwrap()];
        let masker = substitute_keys(&keys, &test_origin(), &mut headers).unwrap();
        assert_eq!(headers[header::AUTHORIZATION], encode_basic(VALUE));
        assert_eq!(masker.mask(&encode_basic(VALUE)), "Basic <redacted>");
    }

    #[test]
    fn invalid_key_error_omits_the_key() {
        let result = ScopedKey::new(&generate_placeholder(), "first\nsecond", test_origin());
        let error = result.err().unwrap().to_string();
        assert_eq!(error, "the key for https://api.example.com contains a line break or a control character");
    }
}
