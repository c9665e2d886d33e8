//! One version of a plugin: its manifest, its compiled code, and what it requests.

use std::sync::{Arc, OnceLock};

use a2a_host_contract::{Manifest, Needs, Preview};
use a2a_host_domain::executor::{TurnError, TurnErrorKind};
use a2a_host_runtime::text::escape_untrusted;
use a2a_host_runtime::{LinkedComponent, Runtime};
use parking_lot::Mutex;

use crate::input_schema::InputValidators;
use crate::manifest::validate_manifest;
use crate::query_cache::QueryCache;

const MAX_CACHED_NEEDS: usize = 256;

/// Where a plugin's code comes from, which determines whether the plugin is trusted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PluginOrigin {
    /// Built into the binary. Its requests follow from the operator's settings, so they need no grant.
    Bundled,
    /// Any file, whatever name its manifest claims.
    ThirdParty,
}

pub struct Plugin {
    pub origin: PluginOrigin,
    pub digest: String,
    pub manifest: Manifest,
    input_validators: OnceLock<Result<InputValidators, String>>,
    state: CompileState,
    /// By settings, so that a slow plugin delays one reload and not every reload.
    needs_cache: Mutex<QueryCache<Needs>>,
}

enum CompileState {
    Compiled(LinkedComponent),
    /// A bundled skill with no settings, which is compiled on its first call.
    Lazy {
        needs: Box<Needs>,
        runtime: Arc<Runtime>,
        wasm: &'static [u8],
        component: OnceLock<Result<LinkedComponent, String>>,
    },
}

impl Plugin {
    /// Blocks. `read_wasm` is called only if the component cache has no entry for `digest`. `label` names the
    /// plugin in the log. An error describes what is wrong with the file.
    pub fn load<W: AsRef<[u8]>>(
        runtime: &Runtime,
        origin: PluginOrigin,
        label: &str,
        digest: &str,
        read_wasm: impl FnOnce() -> Result<W, String>,
    ) -> Result<Self, TurnError> {
        let to_error = |reason: String| TurnError::new(TurnErrorKind::InvalidConfig, reason);
        let component = LinkedComponent::load(runtime, digest, read_wasm).map_err(to_error)?;
        let manifest = component.query_manifest(label).map_err(|error| {
            TurnError::new(
                error.kind,
                format!("it cannot describe itself: {}", escape_untrusted(&error.message)),
            )
        })?;
        validate_manifest(&manifest).map_err(to_error)?;
        let input_validators = OnceLock::from(Ok(InputValidators::compile(&manifest).map_err(to_error)?));
        let (digest, state) = (digest.into(), CompileState::Compiled(component));
        Ok(Self { origin, digest, manifest, input_validators, state, needs_cache: Mutex::default() })
    }

    pub fn from_preview(
        runtime: Arc<Runtime>,
        digest: String,
        wasm: &'static [u8],
        preview: Preview,
    ) -> Self {
        Self {
            origin: PluginOrigin::Bundled,
            digest,
            manifest: preview.manifest,
            input_validators: OnceLock::new(),
            state: CompileState::Lazy {
                needs: Box::new(preview.needs),
                runtime,
                wasm,
                component: OnceLock::new(),
            },
            needs_cache: Mutex::default(),
        }
    }

    pub fn get_input_validators(&self) -> Result<&InputValidators, String> {
        self.input_validators
            .get_or_init(|| InputValidators::compile(&self.manifest))
            .as_ref()
            .map_err(String::clone)
    }

    pub async fn get_component(self: &Arc<Self>) -> Result<&LinkedComponent, TurnError> {
        let to_error = |reason: String| TurnError::new(TurnErrorKind::Internal, reason);
        if matches!(&self.state, CompileState::Lazy { component, .. } if component.get().is_none()) {
            let plugin = self.clone();
            let result = tokio::task::spawn_blocking(move || drop(plugin.get_component_blocking())).await;
            result.map_err(|error| to_error(error.to_string()))?;
        }
        self.get_component_blocking().map_err(to_error)
    }

    /// Blocks only on the first call for a lazily compiled plugin.
    pub fn get_component_blocking(&self) -> Result<&LinkedComponent, String> {
        match &self.state {
            CompileState::Compiled(component) => Ok(component),
            CompileState::Lazy { runtime, wasm, component, .. } => component
                .get_or_init(|| LinkedComponent::load(runtime, &self.digest, || Ok(wasm)))
                .as_ref()
                .map_err(String::clone),
        }
    }

    /// Blocks.
    pub fn get_needs(&self, settings: &str) -> Result<Needs, TurnError> {
        let component = match &self.state {
            CompileState::Compiled(component) => component,
            CompileState::Lazy { needs, .. } => return Ok(Needs::clone(needs)),
        };
        let mut cache = self.needs_cache.lock();
        if cache.count_entries() >= MAX_CACHED_NEEDS {
            cache.retain(|other| other == settings);
        }
        cache.get_or_query(settings, || component.query_needs(&self.manifest.name, settings))
    }
}
