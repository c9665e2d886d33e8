use std::marker::PhantomData;

use a2a_host_sdk::{
    Environment, Manifest, Needs, NoSettings, Part, Plugin, Preview, ProviderStatus, Result, Turn,
};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::request::Request;
use crate::words;

pub const NO_PROVIDER: &str = r#"No provider is configured. To add one, put this in a file and start the host with `a2a-host serve --config FILE`:

{
  "backends": { "main": { "plugin": "model", "config": { "api": "openai", "model": "gpt-4o-mini" } } },
  "skills": { "smart-routing": {}, "quota-management": {}, "provider-discovery": {}, "cost-analysis": {}, "health-report": {}, "list-capabilities": {} }
}

It reads its key from OPENAI_API_KEY. For a local server, add "baseUrl" beside "model"."#;

/// A skill that answers a question about the providers. Export it as a [`Reporting`].
pub trait Reporter: 'static {
    /// The content of the skill's `preview.json`.
    const PREVIEW: &'static str;
    type Input: DeserializeOwned;

    fn report(turn: &Turn, request: Request<Self::Input>, providers: &[ProviderStatus]) -> Result<Findings>;
}

pub struct Findings {
    /// Markdown.
    pub text: String,
    /// A JSON object that becomes the result's metadata.
    pub summary: Value,
    /// A JSON object that is merged with `summary` to form the report's data part.
    pub details: Value,
}

pub struct Reporting<R>(PhantomData<R>);

/// Parses the manifest in `preview`. A malformed preview yields a manifest without a name, which the host
/// rejects.
pub fn manifest_in(preview: &str) -> Manifest {
    Preview::parse(preview).map(|preview| preview.manifest).unwrap_or_default()
}

impl<R: Reporter> Plugin for Reporting<R> {
    type Settings = NoSettings;

    fn manifest() -> Manifest {
        manifest_in(R::PREVIEW)
    }

    fn needs(_: &NoSettings) -> Result<Needs> {
        Ok(Preview::parse(R::PREVIEW)?.needs)
    }

    fn new(_: NoSettings, _: Environment) -> Result<Self> {
        Ok(Self(PhantomData))
    }

    fn execute(&mut self, turn: &Turn) -> Result<()> {
        let (request, providers) = (Request::of(turn)?, turn.providers()?);
        let Findings { text, summary, mut details } = R::report(turn, request, &providers)?;
        let notice = if providers.is_empty() { NO_PROVIDER } else { "" };
        turn.text(&words::paragraphs([notice, &text]))?;
        for (key, value) in summary.as_object().into_iter().flatten() {
            details[key] = value.clone();
        }
        turn.artifact("report", &[Part::data(&details)?], true)?;
        turn.conclude(&[], Some(&summary))
    }
}

/// Whether routing currently skips `provider`, or is about to probe it.
pub fn is_degraded(provider: &ProviderStatus) -> bool {
    provider.breaker != a2a_host_sdk::BreakerState::Closed || provider.retry_after_ms > 0
}
