use std::collections::BTreeMap;

use a2a_host_sdk::{Error, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Settings {
    #[serde(default)]
    pub combos: BTreeMap<String, Combo>,
    /// The combo for a request that names neither a combo nor a model.
    pub default_combo: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Combo {
    #[serde(default)]
    pub strategy: Strategy,
    /// The weights of the `auto` strategy.
    #[serde(default)]
    pub pack: Pack,
    /// By default, every provider that runs no program.
    pub backends: Option<Vec<Target>>,
    /// The maximum cost of one request, in US dollars.
    pub budget: Option<f64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields, expecting = "a backend's name, or {backend, model, weight}")]
pub enum Target {
    Name(String),
    Detailed { backend: String, model: Option<String>, weight: Option<f64> },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Strategy {
    #[default]
    Priority,
    Weighted,
    RoundRobin,
    LeastUsed,
    Cheapest,
    LastGood,
    Auto,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Pack {
    #[default]
    Balanced,
    ShipFast,
    CostSaver,
    QualityFirst,
    OfflineFriendly,
}

impl Target {
    pub fn get_backend(&self) -> &str {
        let (Self::Name(backend) | Self::Detailed { backend, .. }) = self;
        backend
    }

    pub fn get_model(&self) -> Option<&str> {
        if let Self::Detailed { model, .. } = self { model.as_deref() } else { None }
    }

    pub fn get_weight(&self) -> f64 {
        if let Self::Detailed { weight: Some(weight), .. } = self { *weight } else { 1.0 }
    }
}

impl Combo {
    /// Returns the built-in combo for a `model` that is `auto` or starts with `auto/`.
    pub fn from_built_in_name(model: &str) -> Option<Self> {
        let (strategy, pack) = match model.strip_prefix("auto")? {
            "" => (Strategy::Auto, Pack::Balanced),
            "/fast" | "/ship-fast" => (Strategy::Auto, Pack::ShipFast),
            "/cheap" | "/cost-saver" => (Strategy::Auto, Pack::CostSaver),
            "/smart" | "/coding" | "/quality-first" => (Strategy::Auto, Pack::QualityFirst),
            "/offline" | "/offline-friendly" => (Strategy::Auto, Pack::OfflineFriendly),
            "/lkgp" => (Strategy::LastGood, Pack::Balanced),
            _ => return None,
        };
        Some(Self { strategy, pack, ..Self::default() })
    }
}

impl Settings {
    pub fn validate(&self) -> Result<()> {
        if let Some(name) = self.default_combo.as_ref().filter(|name| !self.combos.contains_key(*name)) {
            return Err(Error::invalid_config(format!("defaultCombo: there is no combo `{name}`")));
        }
        for (name, combo) in &self.combos {
            let problem = match combo.backends.as_deref() {
                _ if combo.budget.is_some_and(|budget| budget < 0.0) => "budget must not be negative",
                Some([]) => "backends must not be empty",
                Some(targets) if targets.iter().any(|target| target.get_weight() < 0.0) => {
                    "a weight must not be negative"
                }
                _ => continue,
            };
            return Err(Error::invalid_config(format!("combos.{name}: {problem}")));
        }
        Ok(())
    }
}
