//! Compiles every crate in `plugins/` to WebAssembly, and generates `bundled_plugins.rs`, a table of the components.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use super::Result;

const WASM_TARGET: &str = "wasm32-wasip2";

/// The variables that the outer cargo or clippy sets for compiling the host.
const OUTER_BUILD_VARIABLES: [&str; 6] = [
    "CARGO_BUILD_RUSTFLAGS",
    "CARGO_ENCODED_RUSTFLAGS",
    "CARGO_INCREMENTAL",
    "CLIPPY_ARGS",
    "RUSTC_WORKSPACE_WRAPPER",
    "RUSTFLAGS",
];

/// Returns the paths of the sources.
pub fn generate(workspace_dir: &Path, target_dir: &Path, output_dir: &Path) -> Result<Vec<PathBuf>> {
    let names = list_plugin_names(workspace_dir)?;
    install_wasm_target()?;
    compile_plugins(workspace_dir, target_dir, &names)?;

    let mut inputs = Vec::new();
    let mut table = String::new();
    for name in &names {
        let stem = format!("a2a_host_plugin_{}", name.replace('-', "_"));
        let artifact = target_dir.join(WASM_TARGET).join("plugin").join(stem);
        let plugin_dir = workspace_dir.join("plugins").join(name);
        inputs.push(plugin_dir.join("Cargo.toml"));
        inputs.extend(parse_dep_info(&fs::read_to_string(artifact.with_extension("d"))?));
        // Tests also build in `target_dir`, and must not change an input of the binary, so it embeds a copy.
        let (file_name, wasm) = (format!("{name}.wasm"), fs::read(artifact.with_extension("wasm"))?);
        fs::write(output_dir.join(&file_name), &wasm)?;
        let preview = fs::read_to_string(plugin_dir.join("preview.json")).ok();
        // No third party controls these bytes, so a non-cryptographic hash identifies them.
        let hash = xxhash_rust::xxh3::xxh3_128(&wasm);
        let fields = format!(
            "name: {name:?}, wasm: include_bytes!({file_name:?}), hash: {hash}, preview: {preview:?}"
        );
        writeln!(table, "BundledPlugin {{ {fields} }},")?;
    }
    fs::write(output_dir.join("bundled_plugins.rs"), format!("&[\n{table}]"))?;
    Ok(inputs)
}

fn list_plugin_names(workspace_dir: &Path) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(workspace_dir.join("plugins"))? {
        let entry = entry?;
        if entry.path().join("Cargo.toml").is_file() {
            names.push(entry.file_name().to_string_lossy().into_owned());
        }
    }
    names.sort();
    Ok(names)
}

fn install_wasm_target() -> Result<()> {
    let rustc = env::var_os("RUSTC").unwrap_or_else(|| "rustc".into());
    let query_args = ["--print", "target-libdir", "--target", WASM_TARGET];
    let library_dir = String::from_utf8(Command::new(rustc).args(query_args).output()?.stdout)?;
    let is_installed = || Path::new(library_dir.trim()).is_dir();
    if is_installed() {
        return Ok(());
    }
    let cause = match Command::new("rustup").args(["target", "add", WASM_TARGET]).output() {
        // Another build may have been installing it at the same time.
        _ if is_installed() => return Ok(()),
        Ok(output) => String::from_utf8_lossy(&output.stderr).trim().to_owned(),
        Err(error) => format!("cannot run rustup: {error}"),
    };
    Err(format!(
        "The bundled plugins need Rust's {WASM_TARGET} target, which could not be installed ({cause}).\n\
         Run `rustup target add {WASM_TARGET}`, or install it the way you installed Rust."
    )
    .into())
}

fn compile_plugins(workspace_dir: &Path, target_dir: &Path, names: &[String]) -> Result<()> {
    let mut cargo = Command::new(env::var("CARGO")?);
    cargo.args(["build", "--target", WASM_TARGET, "--profile", "plugin", "--target-dir"]).arg(target_dir);
    cargo.args(names.iter().map(|name| format!("--package=a2a-host-plugin-{name}")));
    // A configured build directory would be the outer build's, which stays locked until this script returns.
    cargo.current_dir(workspace_dir).env("CARGO_BUILD_BUILD_DIR", target_dir).stdout(std::io::stderr());
    for variable in OUTER_BUILD_VARIABLES {
        cargo.env_remove(variable);
    }
    if cargo.status()?.success() { Ok(()) } else { Err("The bundled plugins did not build.".into()) }
}

/// The paths in a dep-info file: `OUTPUT: SOURCE SOURCE`, with a path's own spaces escaped.
fn parse_dep_info(dep_info: &str) -> Vec<PathBuf> {
    let sources = dep_info.split_once(": ").map_or("", |(_, sources)| sources).replace("\\ ", "\0");
    sources.split_whitespace().map(|path| path.replace('\0', " ").into()).collect()
}
