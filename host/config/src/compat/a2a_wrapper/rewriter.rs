//! Edits a configuration tree, and records where each moved value came from.

use serde_json::{Map, Value};

use crate::environment::EnvironmentVariables;
use crate::error::{CheckResult, KeyError};
use crate::expand::expand;
use crate::key_path::KeySourceMap;

#[derive(Clone)]
pub(super) struct SelectedBackend {
    pub name: String,
    pub plugin: String,
}

/// Keys are dotted paths. A key that begins with `*.` is relative to the `config` of `backend`.
pub(super) struct ConfigRewriter<'a> {
    pub tree: Value,
    pub variables: &'a EnvironmentVariables,
    pub backend: Option<SelectedBackend>,
    pub key_sources: KeySourceMap,
}

impl<'a> ConfigRewriter<'a> {
    pub fn new(tree: Value, variables: &'a EnvironmentVariables) -> Self {
        Self { tree, variables, backend: None, key_sources: KeySourceMap::default() }
    }

    pub fn uses_plugin(&self, plugin: &str) -> bool {
        self.backend.as_ref().is_some_and(|backend| backend.plugin == plugin)
    }

    fn split_key(&self, key: &str) -> Vec<String> {
        let name = self.backend.as_ref().map_or("", |backend| &backend.name);
        let segments = key.split('.').flat_map(|segment| match segment {
            "*" => vec!["backends", name, "config"],
            segment => vec![segment],
        });
        segments.map(String::from).collect()
    }

    pub fn get(&mut self, key: &str) -> Option<&mut Value> {
        self.split_key(key).iter().try_fold(&mut self.tree, |value, segment| value.get_mut(segment))
    }

    pub fn take(&mut self, key: &str) -> Option<Value> {
        let (block, name) = match key.rsplit_once('.') {
            Some((block, name)) => (self.get(block)?, name),
            None => (&mut self.tree, key),
        };
        block.as_object_mut()?.remove(name)
    }

    /// A block of the wrong type is left for decoding to report.
    pub fn set(&mut self, key: &str, value: Value) {
        let slot = self.split_key(key).into_iter().try_fold(&mut self.tree, |block, segment| {
            Some(block.as_object_mut()?.entry(segment).or_insert(Map::new().into()))
        });
        if let Some(slot) = slot {
            *slot = value;
        }
    }

    pub fn set_default(&mut self, key: &str, value: impl Into<Value>) {
        if self.get(key).is_none() {
            self.set(key, value.into());
        }
    }

    pub fn record_source(&mut self, key: &str, source: &str) {
        self.key_sources.record_move(self.split_key(key).join("."), self.split_key(source).join("."));
    }

    pub fn rename(&mut self, from: &str, to: &str) -> CheckResult {
        let Some(value) = self.take(from) else { return Ok(()) };
        if self.get(to).is_some() {
            let other = self.key_sources.get_source_key(&self.split_key(to).join("."));
            return Err(self.create_error(from, format!("means the same as {other}; keep one of them")));
        }
        self.set(to, value);
        self.record_source(to, from);
        Ok(())
    }

    /// Removes a key that the host does not support. Fails with `reason` unless its value is one of `values`.
    pub fn remove_unsupported(&mut self, key: &str, values: &[Value], reason: &str) -> CheckResult {
        match self.take(key) {
            Some(value) if !values.contains(&value) => Err(self.create_error(key, reason)),
            _ => Ok(()),
        }
    }

    pub fn take_bool(&mut self, key: &str) -> Result<Option<bool>, KeyError> {
        let parse_bool = |rewriter: &Self, value: &Value| {
            value.as_bool().or_else(|| rewriter.try_expand(value.as_str()?)?.parse().ok())
        };
        let value = self.take(key);
        value
            .map(|value| {
                parse_bool(self, &value).ok_or_else(|| self.create_error(key, "expected true or false"))
            })
            .transpose()
    }

    /// None if `text` refers to a variable that is not set.
    pub fn try_expand(&self, text: &str) -> Option<String> {
        expand(text, self.variables).ok()
    }

    pub fn create_error(&self, key: &str, reason: impl Into<String>) -> KeyError {
        KeyError::new(&self.split_key(key).join("."), reason)
    }
}
