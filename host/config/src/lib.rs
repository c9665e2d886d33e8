//! Typed settings for a2a-host, and their layers: defaults, file, environment, flags.

mod checks;
mod compat;
mod decode;
mod environment;
mod error;
mod expand;
mod home;
mod key_path;
mod layers;
mod load;
mod parse;
mod settings;
mod suggestion;
#[cfg(test)]
mod tests;

pub use compat::a2a_wrapper::{WRAPPER_INPUTS, WrapperInput};
pub use environment::{EnvironmentVariables, STORE_VARIABLE, SettingOverride};
pub use error::ConfigError;
pub use home::expand_home;
pub use key_path::KeySourceMap;
pub use load::{Agent, ConfigSources, Configuration, is_config_file, list_differing_keys};
pub use settings::*;
pub use suggestion::find_closest_match;
