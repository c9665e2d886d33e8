//! A config file either fails with an error that omits `SECRET`, or produces settings that round-trip.

use a2a_host_config::{ConfigError, ConfigSources, Settings};
use a2a_host_egress::Policy;
use serde_json::Value;

use crate::input::write_temp_file;
use a2a_host_server::fuzzing::{HostPolicy, ListenerInfo};

/// A value that random mutation is unlikely to generate.
const SECRET: &str = "zq7-0f3b9d1c5e";
const VARIABLES: [(&str, &str); 4] = [("KEY", SECRET), ("N", "8"), ("YES", "true"), ("EMPTY", "")];

pub fn check_input(input: &[u8]) {
    let file_name = if input.trim_ascii_start().starts_with(b"{") { "agent.json" } else { "agent.toml" };
    let settings = match load_settings(file_name, input) {
        Ok(settings) => settings,
        Err(error) => {
            return assert!(!error.reason.is_empty() && !error.to_string().contains(SECRET), "{error}");
        }
    };
    let _ = HostPolicy::new(&settings.server, &ListenerInfo::default());
    let _ = Policy::public_with_allowlist(&settings.push.allow);

    let serialized = serde_json::to_value(&settings).unwrap();
    let mut escaped = serialized.clone();
    escape_variables(&mut escaped);
    let reloaded = load_settings("agent.json", escaped.to_string().as_bytes()).unwrap();
    assert_eq!(serde_json::to_value(reloaded).unwrap(), serialized);
}

fn load_settings(file_name: &str, text: &[u8]) -> Result<Settings, ConfigError> {
    let sources = ConfigSources {
        paths: vec![write_temp_file(file_name, text)],
        variables: VARIABLES.into_iter().collect(),
        ..ConfigSources::default()
    };
    Ok(Settings::clone(&sources.load()?.agents[0].settings))
}

fn escape_variables(value: &mut Value) {
    match value {
        Value::String(text) => *text = text.replace("${", "$${"),
        Value::Array(items) => items.iter_mut().for_each(escape_variables),
        Value::Object(entries) => entries.values_mut().for_each(escape_variables),
        _ => {}
    }
}
