//! Dotted key paths, and the names under which the operator set them.

/// The full key of `name` within `parent`.
pub(crate) fn join_key(parent: &str, name: &str) -> String {
    if parent.is_empty() { name.into() } else { format!("{parent}.{name}") }
}

/// Pairs of a key and the key, flag or variable that its value was moved from, in the order of the moves.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct KeySourceMap(Vec<(String, String)>);

impl KeySourceMap {
    pub(crate) fn record_move(&mut self, key: String, source: String) {
        self.0.push((key, source));
    }

    /// The key, flag or variable by which the operator set this key.
    pub fn get_source_key(&self, key: &str) -> String {
        self.0.iter().rev().fold(key.into(), |key: String, (destination, source)| {
            match key.strip_prefix(destination).filter(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
            {
                Some(rest) => format!("{source}{rest}"),
                None => key,
            }
        })
    }
}
