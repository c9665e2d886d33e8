//! Merges one agent's settings from its layers: defaults, then its file, then the environment, then flags.

use std::path::Path;

use serde_json::{Map, Value};

use crate::compat::a2a_wrapper::{self, WrapperInput};
use crate::decode::decode_settings;
use crate::environment::{EnvironmentVariables, SettingOverride};
use crate::error::{ConfigError, KeyError};
use crate::expand::{UntypedKeys, expand_tree};
use crate::home::expand_home;
use crate::settings::{Confinement, Settings, validate_settings};

/// `file` is absolute, and later overrides win.
pub(crate) fn merge_layers(
    file: Option<&Path>,
    mut tree: Map<String, Value>,
    overrides: &[SettingOverride],
    variables: &EnvironmentVariables,
    wrapper_flags: &[(&WrapperInput, String)],
) -> Result<Settings, ConfigError> {
    let find_override = |key: &str| overrides.iter().rfind(|entry| entry.key == key);
    let attribute_to_file = |KeyError { key, reason }| {
        let source_name =
            file.map_or_else(|| "the default settings".into(), |file| file.display().to_string());
        ConfigError { source_name, key, reason }
    };
    tree.remove("$schema");
    let (mut tree, key_sources) =
        a2a_wrapper::translate_tree(tree.into(), overrides, variables, wrapper_flags)
            .map_err(attribute_to_file)?;
    let attribute_to_source = |KeyError { key, reason }| match find_override(&key) {
        Some(entry) => ConfigError { source_name: entry.source_name.into(), key, reason },
        None => attribute_to_file(KeyError { key: key_sources.get_source_key(&key), reason }),
    };
    let mut untyped_keys = UntypedKeys::new();
    // A variable that only an overridden value refers to need not be set.
    for entry in overrides {
        set_key(&mut tree, entry.key, Value::Null);
    }
    expand_tree(&mut tree, "", variables, &mut untyped_keys).map_err(attribute_to_source)?;
    for entry in overrides {
        set_key(&mut tree, entry.key, entry.value.as_str().into());
        untyped_keys.insert(entry.key.into());
    }
    let mut settings = decode_settings(&tree, &untyped_keys).map_err(attribute_to_source)?;
    validate_settings(&settings).map_err(attribute_to_source)?;
    let config_dir = file.and_then(Path::parent);
    if let Some(directory) = config_dir {
        resolve_relative_paths(&mut settings, directory);
    }
    resolve_store_path(&mut settings, config_dir.filter(|_| find_override("store.url").is_none()));
    settings.otel.read_variables(variables)?;
    settings.file = file.map(Path::to_owned);
    settings.key_sources = key_sources;
    Ok(settings)
}

/// A block of the wrong type is left for decoding to report.
fn set_key(tree: &mut Value, key: &str, value: Value) {
    let Value::Object(entries) = tree else { return };
    match key.split_once('.') {
        Some((block, rest)) => set_key(entries.entry(block).or_insert(Map::new().into()), rest, value),
        None => drop(entries.insert(key.into(), value)),
    }
}

/// `directory` is that of the file which set `store.url`, if a file did.
fn resolve_store_path(settings: &mut Settings, directory: Option<&Path>) {
    let Some(path) = settings.store.url.as_deref().and_then(|url| url.strip_prefix("sqlite:")) else {
        return;
    };
    let resolve =
        |path: &Path| directory.unwrap_or(Path::new("")).join(path).components().as_path().to_owned();
    // For compatibility, an existing store in a directory that is literally named `~` stays in use.
    let literal = Some(resolve(path.as_ref())).filter(|literal| literal.is_file());
    let path = literal.unwrap_or_else(|| resolve(&expand_home(path)));
    settings.store.url = Some(format!("sqlite:{}", path.display()));
}

/// Resolves relative paths against `directory`, which contains the configuration file.
fn resolve_relative_paths(settings: &mut Settings, directory: &Path) {
    let signing_key = settings.agent_card.signing.iter_mut().flat_map(|signing| &mut signing.key_file);
    let tls = settings.server.tls.iter_mut().flat_map(|tls| [&mut tls.certificate, &mut tls.key]);
    for path in signing_key.chain(tls) {
        *path = directory.join(expand_home(&path));
    }

    let resolve = |path: &str| directory.join(expand_home(path)).components().as_path().display().to_string();
    // A program name without a slash is looked up on `PATH`.
    let is_path = |program: &&mut String| program.contains('/');
    if let Confinement::Wrapper(command) = &mut settings.children.confinement
        && let Some(program) = command.first_mut().filter(is_path)
    {
        *program = resolve(program);
    }
    let entries = settings.backends.values_mut().chain(settings.skills.values_mut());
    for grants in entries.filter_map(|entry| entry.grants.as_mut()) {
        let directories = grants.folders.read.iter_mut().chain(&mut grants.folders.write);
        for path in directories.chain(grants.programs.iter_mut().filter(is_path)) {
            *path = resolve(path);
        }
    }
}
