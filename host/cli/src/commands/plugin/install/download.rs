//! Downloads a component, up to the registry's size limit.

use std::pin::pin;
use std::time::Duration;

use a2a_host_egress::USER_AGENT;
use a2a_host_registry::MAX_COMPONENT_BYTES;
use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use url::Url;

use crate::terminal::create_progress_bar;

pub const READ_TIMEOUT: Duration = Duration::from_secs(60);

pub async fn download_component(url: &Url) -> Result<Bytes> {
    let client =
        reqwest::Client::builder().https_only(true).user_agent(USER_AGENT).read_timeout(READ_TIMEOUT);
    let response = client.build()?.get(url.clone()).send().await.map_err(reqwest::Error::without_url)?;
    ensure!(response.status().is_success(), "the server answered {}", response.status());
    collect_body(response.content_length(), response.bytes_stream().map_err(reqwest::Error::without_url))
        .await
}

pub async fn collect_body<E: std::error::Error + Send + Sync + 'static>(
    length: Option<u64>,
    chunks: impl Stream<Item = Result<Bytes, E>>,
) -> Result<Bytes> {
    let check_size = |bytes: u64| {
        ensure!(bytes <= MAX_COMPONENT_BYTES, "it is larger than {} MB", MAX_COMPONENT_BYTES >> 20);
        Ok(())
    };
    check_size(length.unwrap_or(0))?;
    let bar = create_progress_bar("Downloading {bytes} of {total_bytes} {wide_bar} {bytes_per_sec}");
    length.into_iter().for_each(|length| bar.set_length(length));
    let (mut wasm, mut chunks) = (Vec::new(), pin!(chunks));
    loop {
        let chunk = chunks.try_next().await.with_context(|| match length {
            Some(length) if wasm.len() as u64 >= length => "the download is not what was published".into(),
            _ => format!("the download was cut short after {} bytes", wasm.len()),
        })?;
        let Some(chunk) = chunk else { return Ok(wasm.into()) };
        check_size((wasm.len() + chunk.len()) as u64)?;
        wasm.extend_from_slice(&chunk);
        bar.inc(chunk.len() as u64);
    }
}
