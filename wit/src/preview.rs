use serde::Deserialize;

use crate::{Manifest, Needs};

/// A bundled skill's `preview.json`: the results of `describe` and of `needs` with empty settings. With it
/// the host lists the skill on the agent card and defers compilation until the first call.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Preview {
    pub manifest: Manifest,
    pub needs: Needs,
}

impl Preview {
    pub fn parse(json: &str) -> serde_json::Result<Self> {
        let mut preview: Self = serde_json::from_str(json)?;
        preview.manifest.version = env!("CARGO_PKG_VERSION").into();
        Ok(preview)
    }
}
