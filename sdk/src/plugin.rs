use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::de::DeserializeOwned;

use crate::{Environment, Error, Manifest, Needs, Result, Turn};

/// A backend or a skill. Each value is one instance, which runs one turn at a time for one caller.
pub trait Plugin: Sized + 'static {
    /// The operator's `config`. Its schema is added to the manifest, and the host rejects unknown keys.
    type Settings: DeserializeOwned + JsonSchema;

    /// Use [`manifest!`](crate::manifest) for the defaults. The SDK sets `settings`.
    fn manifest() -> Manifest;

    /// Validates the settings and returns the permissions that they require. Runs with no capabilities.
    fn needs(_settings: &Self::Settings) -> Result<Needs> {
        Ok(Needs::default())
    }

    fn new(settings: Self::Settings, environment: Environment) -> Result<Self>;

    /// Runs one turn. `Ok` completes the task.
    fn execute(&mut self, turn: &Turn) -> Result<()>;

    /// Lets children exit cleanly before an idle instance is dropped.
    fn shutdown(&mut self) {}
}

/// Creates a [`Manifest`] with the given name, and the version and description from `Cargo.toml`.
#[macro_export]
macro_rules! manifest {
    ($name:expr) => {
        $crate::Manifest {
            name: $name.into(),
            version: env!("CARGO_PKG_VERSION").into(),
            description: env!("CARGO_PKG_DESCRIPTION").into(),
            ..Default::default()
        }
    };
}

pub fn describe<P: Plugin>() -> Manifest {
    // Subschemas are inlined, because the host looks for `writeOnly` directly on the top-level properties.
    let settings = SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true);
    let mut schema = settings.into_generator().into_root_schema_for::<P::Settings>();
    if schema.get("properties").is_some() && schema.get("additionalProperties").is_none() {
        schema.insert("additionalProperties".into(), false.into());
    }
    Manifest { settings: Some(schema.to_value()), ..P::manifest() }
}

pub(crate) fn parse_settings<P: Plugin>(json: &str) -> Result<P::Settings> {
    serde_json::from_str(json).map_err(|error| Error::invalid_config(error.to_string()))
}
