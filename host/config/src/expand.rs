//! Expands `${VAR}` in strings. `$${` is a literal `${`, and any other `$` is unchanged.

use std::collections::HashSet;

use serde_json::Value;

use crate::environment::EnvironmentVariables;
use crate::error::KeyError;
use crate::key_path::join_key;

/// The keys whose string came from a variable or a flag, and so may be parsed as a number or a boolean.
pub(crate) type UntypedKeys = HashSet<String>;

pub(crate) fn expand_tree(
    value: &mut Value,
    key: &str,
    variables: &EnvironmentVariables,
    untyped_keys: &mut UntypedKeys,
) -> Result<(), KeyError> {
    match value {
        Value::String(text) if text.contains("${") => {
            *text = expand(text, variables).map_err(|reason| KeyError::new(key, reason))?;
            untyped_keys.insert(key.into());
        }
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                expand_tree(item, &format!("{key}[{index}]"), variables, untyped_keys)?;
            }
        }
        Value::Object(entries) => {
            for (name, entry) in entries {
                expand_tree(entry, &join_key(key, name), variables, untyped_keys)?;
            }
        }
        _ => {}
    }
    Ok(())
}

pub(crate) fn expand(text: &str, variables: &EnvironmentVariables) -> Result<String, String> {
    let mut expanded = String::with_capacity(text.len());
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            expanded.extend([before, "${"]);
            rest = after;
            continue;
        }
        let (name, after) = after
            .split_once('}')
            .filter(|(name, _)| is_variable_name(name))
            .ok_or("`${` must begin a variable such as ${NAME}; write `$${` for the two characters")?;
        let value = variables.get(name)?.ok_or_else(|| format!("the variable {name} is not set"))?;
        expanded.extend([before, value]);
        rest = after;
    }
    expanded.push_str(rest);
    Ok(expanded)
}

fn is_variable_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}
