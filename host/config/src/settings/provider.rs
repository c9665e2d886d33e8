//! Prices, quotas, circuit breakers and budgets.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Settings;
use crate::checks::{YEAR_MS, check_range, require};
use crate::error::CheckResult;

/// The key of `budgets` that applies to each caller without its own entry.
const ANY_CALLER: &str = "*";
/// Amounts are stored as 64-bit counts of nanodollars.
const MAX_USD: f64 = 1e9;

/// The operator's description of the service behind a backend.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct ProviderSettings {
    pub prices: Option<Prices>,
    pub allowance: Option<ProviderQuota>,
    pub breaker: BreakerSettings,
    /// Routing abandons a model that has produced no output within this timeout.
    pub first_output_ms: Option<u64>,
    /// In addition to the capabilities that the plugin declares.
    pub capabilities: Vec<String>,
    /// From 0 to 1, for scoring.
    pub quality: f64,
    pub tier: f64,
}

impl Default for ProviderSettings {
    fn default() -> Self {
        Self {
            prices: None,
            allowance: None,
            breaker: BreakerSettings::default(),
            first_output_ms: None,
            capabilities: Vec::new(),
            quality: 0.5,
            tier: 0.5,
        }
    }
}

/// Dollars for a million tokens. Cached tokens cost as much as other input by default.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Prices {
    pub input: f64,
    pub output: f64,
    pub cache_read: Option<f64>,
    pub cache_write: Option<f64>,
}

/// The quota of a backend that routing may use in each period.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ProviderQuota {
    pub requests: Option<u64>,
    pub tokens: Option<u64>,
    pub period: Period,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct BreakerSettings {
    /// The circuit breaker opens after this many consecutive failures.
    pub failures: u32,
    /// The delay before the first probe request.
    pub reset_ms: u64,
}

impl Default for BreakerSettings {
    fn default() -> Self {
        Self { failures: 5, reset_ms: 15_000 }
    }
}

/// What one caller may spend in each period.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Budget {
    pub usd: f64,
    pub period: Period,
}

/// A calendar period in UTC. A week begins on Monday.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Period {
    Hour,
    Day,
    Week,
    Month,
}

/// Keyed by caller name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Budgets(BTreeMap<String, Option<Budget>>);

impl Budgets {
    pub fn get_for_caller(&self, caller: &str) -> Option<Budget> {
        *self.0.get(caller).or_else(|| self.0.get(ANY_CALLER))?
    }
}

pub(crate) fn validate_providers(settings: &Settings) -> CheckResult {
    let check_usd = |key: &str, usd: f64| {
        require(key, (0.0..=MAX_USD).contains(&usd), "expected dollars, from 0 to 1000000000")
    };
    for (caller, budget) in &settings.budgets.0 {
        budget.iter().try_for_each(|budget| check_usd(&format!("budgets.{caller}.usd"), budget.usd))?;
    }
    let backends = settings.backends.iter().map(|entry| ("backends", entry));
    for (block, (name, entry)) in backends.chain(settings.skills.iter().map(|entry| ("skills", entry))) {
        let Some(provider) = &entry.provider else { continue };
        let key = |suffix: &str| format!("{block}.{name}.provider.{suffix}");
        if block == "skills" {
            let has_only_prices =
                *provider == ProviderSettings { prices: provider.prices, ..Default::default() };
            require(&format!("skills.{name}.provider"), has_only_prices, "a skill takes only `prices` here")?;
        }
        if let Some(Prices { input, output, cache_read, cache_write }) = provider.prices {
            let prices = [Some(input), Some(output), cache_read, cache_write];
            prices.into_iter().flatten().try_for_each(|price| check_usd(&key("prices"), price))?;
        }
        let is_limited = provider.allowance.is_none_or(|quota| quota.requests.or(quota.tokens).is_some());
        require(&key("allowance"), is_limited, "set `requests` or `tokens`")?;
        check_range(&key("breaker.failures"), provider.breaker.failures, 1, 1_000_000)?;
        check_range(&key("breaker.resetMs"), provider.breaker.reset_ms, 1, YEAR_MS)?;
        check_range(&key("firstOutputMs"), provider.first_output_ms.unwrap_or(1), 1, YEAR_MS)?;
        for (name, score) in [("quality", provider.quality), ("tier", provider.tier)] {
            require(&key(name), (0.0..=1.0).contains(&score), "expected a number from 0 to 1")?;
        }
    }
    Ok(())
}
