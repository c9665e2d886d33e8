//! Token pricing, from the configured prices or else from the table bundled with `genai-prices`.

use std::sync::OnceLock;

use a2a_host_config::Prices;
use a2a_host_domain::Text;
use a2a_host_domain::contract::Provider;
use a2a_host_domain::executor::Usage;
use foldhash::HashMap;
use genai_prices::{ErrorKind, PriceRequest, UsageKey};
use parking_lot::Mutex;

const MILLION: f64 = 1e6;
const TYPICAL_PROMPT_TOKENS: u64 = 1000;
const MAX_CACHED_MODELS: usize = 256;

/// US dollars per token.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Rates {
    pub input: f64,
    /// The highest of the uncached, cache read and cache write rates.
    pub max_input: f64,
    pub output: f64,
}

pub(crate) fn to_nanodollars(usd: f64) -> i64 {
    (usd * 1e9).round() as i64
}

pub(crate) fn to_dollars(nanodollars: i64) -> f64 {
    nanodollars as f64 / 1e9
}

/// Returns the total input tokens, including cached ones, and the total output tokens, including reasoning.
pub(crate) fn count_tokens(usage: &Usage) -> (u64, u64) {
    (
        usage.input.saturating_add(usage.cache_read).saturating_add(usage.cache_write),
        usage.output.saturating_add(usage.reasoning),
    )
}

/// The prices of one backend.
pub(crate) struct Pricing {
    /// `provider.prices`, which takes precedence over the bundled table.
    prices: Option<Prices>,
    url: Option<String>,
    model: Option<String>,
    default_rates: OnceLock<Option<Rates>>,
    /// The rates of the models that a router has substituted for `model`.
    override_rates: Mutex<HashMap<Text, Option<Rates>>>,
}

impl Pricing {
    pub fn new(prices: Option<Prices>, provider: &Provider) -> Self {
        let (url, model) = (provider.url.clone(), provider.model.clone());
        Self { prices, url, model, default_rates: OnceLock::new(), override_rates: Mutex::default() }
    }

    /// Returns the rates for a typical prompt. They are cached, because a lookup for each backend and request
    /// would make ranking too slow.
    pub fn get_cached_rates(&self, model: Option<&str>) -> Option<Rates> {
        let compute = || self.compute_rates(model, TYPICAL_PROMPT_TOKENS);
        let Some(name) = model else { return *self.default_rates.get_or_init(compute) };
        let mut cache = self.override_rates.lock();
        if cache.len() >= MAX_CACHED_MODELS {
            cache.clear();
        }
        *cache.entry(name.into()).or_insert_with(compute)
    }

    /// None if the model has no known price.
    pub fn compute_cost(&self, usage: &Usage) -> Option<f64> {
        let cost = match self.prices {
            Some(prices) => compute_configured_cost(prices, usage),
            None => {
                let url = self.url.as_deref();
                // A provider may report a dated model name that the table lacks.
                let is_same_model = |model: &&str| usage.model.starts_with(model) || usage.model.is_empty();
                let default_model = self.model.as_deref().filter(is_same_model);
                compute_listed_cost(&usage.model, url, usage)
                    .or_else(|| compute_listed_cost(default_model?, url, usage))?
            }
        };
        Some(to_dollars(to_nanodollars(cost)))
    }

    pub fn is_free(&self) -> bool {
        let one_of_each = Usage { input: 1, output: 1, cache_read: 1, cache_write: 1, ..Usage::default() };
        self.prices.is_some_and(|prices| compute_configured_cost(prices, &one_of_each) == 0.0)
    }

    /// `input` is the prompt length in tokens, because some models charge a higher rate for long prompts.
    pub fn compute_rates(&self, model: Option<&str>, input: u64) -> Option<Rates> {
        let model = model.or(self.model.as_deref()).unwrap_or_default();
        let cost = |input, cache_read, cache_write, output| {
            let usage = Usage { input, cache_read, cache_write, output, ..Usage::default() };
            match self.prices {
                Some(prices) => Some(compute_configured_cost(prices, &usage)),
                None => compute_listed_cost(model, self.url.as_deref(), &usage),
            }
        };
        let uncached = cost(input, 0, 0, 0)?;
        Some(Rates {
            input: uncached / input as f64,
            max_input: uncached.max(cost(0, input, 0, 0)?).max(cost(0, 0, input, 0)?) / input as f64,
            output: (cost(input, 0, 0, MILLION as u64)? - uncached) / MILLION,
        })
    }
}

fn compute_configured_cost(prices: Prices, usage: &Usage) -> f64 {
    let priced = [
        (usage.input, prices.input),
        (usage.cache_read, prices.cache_read.unwrap_or(prices.input)),
        (usage.cache_write, prices.cache_write.unwrap_or(prices.input)),
        (count_tokens(usage).1, prices.output),
    ];
    priced.iter().map(|(count, price)| *count as f64 * price).sum::<f64>() / MILLION
}

/// Whether only `vendor` serves the model, so that any other URL must be a proxy. An open-weight model may be
/// self-hosted, or hosted by a third party at its own price.
fn is_proprietary(vendor: &str, model: &str) -> bool {
    ["anthropic", "google", "openai", "x-ai"].contains(&vendor)
        && !model.to_ascii_lowercase().contains("gpt-oss")
}

/// Uses the price of the provider at `url`. For an unknown URL, uses the vendor's price if the model is
/// proprietary.
fn compute_listed_cost(model: &str, url: Option<&str>, usage: &Usage) -> Option<f64> {
    let (input, output) = count_tokens(usage);
    let counts = genai_prices::Usage::from([
        (UsageKey::INPUT_TOKENS, input as f64),
        (UsageKey::CACHE_READ_TOKENS, usage.cache_read as f64),
        (UsageKey::CACHE_WRITE_TOKENS, usage.cache_write as f64),
        (UsageKey::OUTPUT_TOKENS, output as f64),
    ]);
    let by_name = PriceRequest::new(model, &counts);
    let price = match url.map(|url| genai_prices::calculate(&by_name.clone().with_provider_api_url(url))) {
        Some(Err(error)) if error.kind() == ErrorKind::ProviderNotFound => {
            genai_prices::calculate(&by_name).ok().filter(|price| is_proprietary(&price.provider_id, model))
        }
        Some(found) => found.ok(),
        // A tag, as in `deepseek-r1:8b`, names a build for a local server.
        None => genai_prices::calculate(&by_name)
            .ok()
            .filter(|price| !model.contains(':') || is_proprietary(&price.provider_id, model)),
    };
    // The table also lists models for which it has no price.
    Some(price?.total_price).filter(|total| *total > 0.0 || input == 0 && output == 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn open_weight_model_has_vendor_price_only_at_vendor_url() {
        let usage = Usage { input: 1000, output: 1000, ..Usage::default() };
        for url in ["http://127.0.0.1:11434/v1", "http://gpu-box:8000/v1", "https://hosting.test/v1"] {
            for model in ["deepseek-r1:8b", "deepseek-r1", "mistral-nemo", "gpt-oss-120b", "kimi-k2"] {
                assert_eq!(compute_listed_cost(model, Some(url), &usage), None, "{model} at {url}");
            }
        }
        assert_eq!(compute_listed_cost("deepseek-r1:8b", None, &usage), None);
        assert!(compute_listed_cost("deepseek-chat", Some("https://api.deepseek.com"), &usage).is_some());
        assert!(compute_listed_cost("gpt-5", Some("https://eu.api.openai.com/v1"), &usage).is_some());
    }

    #[test]
    fn proprietary_model_is_priced_at_any_url_and_unknown_model_is_not() {
        let usage =
            Usage { input: 1_000_000, cache_read: 1_000_000, reasoning: 1_000_000, ..Usage::default() };
        for url in [None, Some("https://api.openai.com/v1"), Some("http://proxy.test")] {
            let cost = compute_listed_cost("gpt-4o-mini", url, &usage).unwrap();
            assert_eq!(to_nanodollars(cost), to_nanodollars(0.15 + 0.075 + 0.6), "{url:?}");
            assert_eq!(compute_listed_cost("home-made", url, &usage), None);
        }
    }
}
