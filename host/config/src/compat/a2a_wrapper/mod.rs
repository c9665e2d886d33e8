//! Compatibility with a2a-wrapper: rewrites its keys, flags and variables as the host's settings.
//!
//! a2a-wrapper's keys are accepted in any file. Its defaults, its variables and unbraced `$NAME` apply only to a
//! file that has one of its backend blocks.

mod backend_blocks;
mod common_keys;
mod inputs;
mod otel;
mod rewriter;
#[cfg(test)]
mod tests;

use serde_json::Value;

pub use self::inputs::{WRAPPER_INPUTS, WrapperInput};
use self::rewriter::{ConfigRewriter, SelectedBackend};
use crate::environment::{EnvironmentVariables, SettingOverride};
use crate::error::KeyError;
use crate::key_path::KeySourceMap;

/// Returns a tree that has only the host's keys, and the names under which the operator set them.
pub(crate) fn translate_tree(
    tree: Value,
    overrides: &[SettingOverride],
    variables: &EnvironmentVariables,
    flags: &[(&WrapperInput, String)],
) -> Result<(Value, KeySourceMap), KeyError> {
    let mut rewriter = ConfigRewriter::new(tree, variables);
    match rewrite_tree(&mut rewriter, overrides, flags) {
        Ok(()) => Ok((rewriter.tree, rewriter.key_sources)),
        Err(error) => Err(KeyError { key: rewriter.key_sources.get_source_key(&error.key), ..error }),
    }
}

fn rewrite_tree(
    rewriter: &mut ConfigRewriter<'_>,
    overrides: &[SettingOverride],
    flags: &[(&WrapperInput, String)],
) -> Result<(), KeyError> {
    remove_comments(&mut rewriter.tree);
    let is_wrapper_file = backend_blocks::move_to_backends(rewriter)?;
    let overridden_name =
        overrides.iter().rfind(|entry| entry.key == "backend").map(|entry| entry.value.clone());
    let configured_name = rewriter.tree["backend"].as_str().and_then(|name| rewriter.try_expand(name));
    rewriter.backend = find_default_backend(&rewriter.tree, overridden_name.or(configured_name));
    if is_wrapper_file {
        inputs::read_variables(rewriter)?;
    }
    inputs::read_flags(rewriter, flags)?;
    common_keys::rewrite_common_keys(rewriter)?;
    // Codex reads files only through commands. Confinement prevents those commands from writing during a context build.
    if rewriter.uses_plugin("codex")
        && rewriter.get("children.confinement").is_none_or(|confinement| *confinement == "required")
    {
        rewriter.set_default("context.allow", ["exec_command"]);
    }
    otel::rewrite_otel_block(rewriter, is_wrapper_file)?;
    if is_wrapper_file {
        backend_blocks::apply_wrapper_defaults(rewriter)?;
    }
    Ok(())
}

/// The files that a2a-wrapper ships, which its users copy, have a `$comment` in most blocks.
fn remove_comments(value: &mut Value) {
    match value {
        Value::Object(entries) => {
            entries.remove("$comment");
            entries.values_mut().for_each(remove_comments);
        }
        Value::Array(items) => items.iter_mut().for_each(remove_comments),
        _ => {}
    }
}

/// `name` is a key of `backends`, or else the name of a plugin.
fn find_default_backend(tree: &Value, name: Option<String>) -> Option<SelectedBackend> {
    let entries = tree["backends"].as_object().into_iter().flatten();
    let backends: Vec<_> = entries
        .map(|(name, entry)| SelectedBackend {
            name: name.clone(),
            plugin: entry["plugin"].as_str().unwrap_or(name).into(),
        })
        .collect();
    let find_unique = |predicate: &dyn Fn(&SelectedBackend) -> bool| {
        let mut matches = backends.iter().filter(|backend| predicate(backend));
        matches.next().filter(|_| matches.next().is_none()).cloned()
    };
    let Some(name) = name else { return find_unique(&|_| true) };
    let configured = find_unique(&|backend| backend.name == name)
        .or_else(|| find_unique(&|backend| backend.plugin == name));
    configured.or(Some(SelectedBackend { plugin: name.clone(), name }))
}
