//! Compiles a plugin and links it against the host's imports.

use std::sync::Arc;

use wasmtime::component::Component;

use crate::bindings::{PACKAGE, PluginPre, VERSION};
use crate::capabilities::HostState;
use crate::engine::{Runtime, count_slots_per_instance};
use crate::epoch::EpochTicker;
use crate::text::escape_untrusted;

/// A compiled plugin that is ready to be instantiated.
#[derive(Clone)]
pub struct LinkedComponent {
    pub(crate) instance_pre: PluginPre<HostState>,
    pub(crate) ticker: Arc<EpochTicker>,
    pub slots_per_instance: u32,
}

impl LinkedComponent {
    /// Blocks for up to several seconds. `read_wasm` is called only if the cache has no entry for `digest`.
    /// An error describes what is wrong with the file.
    pub fn load<W: AsRef<[u8]>>(
        runtime: &Runtime,
        digest: &str,
        read_wasm: impl FnOnce() -> Result<W, String>,
    ) -> Result<Self, String> {
        let component = match runtime.cache.load(&runtime.engine, digest) {
            Some(component) => component,
            None => compile_component(runtime, digest, read_wasm()?.as_ref())?,
        };
        link_component(runtime, &component)
    }
}

fn compile_component(runtime: &Runtime, digest: &str, wasm: &[u8]) -> Result<Component, String> {
    const TRUNCATED: &str = "it is truncated, so perhaps it is still being copied";
    let compile = || -> wasmtime::Result<Component> {
        let component = Component::from_binary(&runtime.engine, wasm)?;
        runtime.cache.store(digest, component.serialize()?);
        Ok(component)
    };
    match wasm {
        _ if wasm.len() < 8 && wasm.iter().zip(b"\0asm").all(|(a, b)| a == b) => Err(TRUNCATED.into()),
        [0, b'a', b's', b'm', 1, 0, 0, 0, ..] => {
            Err("it is a core WebAssembly module, not a component; build it with `a2a-host plugin build`, or for wasm32-wasip2".into())
        }
        [0, b'a', b's', b'm', ..] => {
            // Wasmtime reports truncation only as text. The match selects the wording and nothing else.
            compile().map_err(|error| match escape_untrusted(&error.root_cause().to_string()) {
                cause if cause.contains("unexpected end") || cause.starts_with("section range") => {
                    format!("{TRUNCATED} ({cause})")
                }
                cause => format!("it is corrupt, or a component that this host cannot compile ({cause})"),
            })
        }
        _ => Err("it is not a WebAssembly file".into()),
    }
}

fn link_component(runtime: &Runtime, component: &Component) -> Result<LinkedComponent, String> {
    let executor = format!("{PACKAGE}/executor@");
    let component_type = component.component_type();
    let version = component_type.exports(&runtime.engine).find_map(|(name, _)| name.strip_prefix(&executor));
    let Some(version) = version else {
        return Err(format!("it is a component but not a plugin: it does not export {executor}{VERSION}"));
    };
    let instance_pre =
        runtime.linker.instantiate_pre(component).and_then(PluginPre::new).map_err(|error| {
            if version == VERSION {
                format!("it does not match the plugin contract: {}", escape_untrusted(&format!("{error:#}")))
            } else {
                format!(
                    "it was built for {PACKAGE}@{version}, and this host serves {VERSION}; \
                 rebuild it with this host's SDK, or use a host that serves {version}"
                )
            }
        })?;
    let slots_per_instance = count_slots_per_instance(component);
    Ok(LinkedComponent { instance_pre, ticker: runtime.ticker.clone(), slots_per_instance })
}
