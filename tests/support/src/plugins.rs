//! Builds the plugins in tests/plugins.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;

const TARGET: &str = "wasm32-wasip2";
const FIXTURE_PLUGINS: [&str; 4] = ["probe", "scripted", "skilled", "stamped"];

/// The path of the component of `tests/plugins/{name}`. The first call builds all fixture plugins.
pub fn get_plugin_path(name: &str) -> PathBuf {
    static OUTPUT_DIRECTORY: LazyLock<PathBuf> = LazyLock::new(|| {
        install_target();
        let directory = get_target_directory().join("plugins");
        let packages = FIXTURE_PLUGINS.map(|name| format!("--package=a2a-host-test-{name}"));
        let arguments = ["build", "--target", TARGET, "--profile", "plugin", "--target-dir"];
        run_command(Command::new(env!("CARGO")).args(arguments).arg(&directory).args(packages));
        directory.join(TARGET).join("plugin")
    });
    assert!(FIXTURE_PLUGINS.contains(&name), "{name} is not in FIXTURE_PLUGINS");
    OUTPUT_DIRECTORY.join(format!("a2a_host_test_{name}.wasm"))
}

pub fn read_plugin(name: &str) -> Vec<u8> {
    std::fs::read(get_plugin_path(name)).unwrap()
}

pub(crate) fn get_target_directory() -> &'static Path {
    static DIRECTORY: LazyLock<PathBuf> = LazyLock::new(|| {
        let metadata =
            run_command(Command::new(env!("CARGO")).args(["metadata", "--no-deps", "--format-version=1"]));
        serde_json::from_str::<Value>(&metadata).unwrap()["target_directory"].as_str().unwrap().into()
    });
    &DIRECTORY
}

fn install_target() {
    let libraries = run_command(Command::new("rustc").args(["--print", "target-libdir", "--target", TARGET]));
    if !Path::new(libraries.trim()).exists() {
        run_command(Command::new("rustup").args(["target", "add", TARGET]));
    }
}

fn run_command(command: &mut Command) -> String {
    // Flags for the native build, such as coverage, are invalid for WebAssembly.
    command.env_remove("RUSTFLAGS").env_remove("CARGO_ENCODED_RUSTFLAGS");
    let output = command.current_dir(env!("CARGO_MANIFEST_DIR")).output().unwrap();
    assert!(output.status.success(), "{command:?} failed:\n{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// The `stamped` plugin with its version stamp patched to `version`.
pub fn build_stamped_plugin(version: usize) -> Vec<u8> {
    let mut bytes = read_plugin("stamped");
    let offset = bytes.windows(9).position(|window| window == b"stamp-000").unwrap();
    bytes[offset..offset + 9].copy_from_slice(format!("stamp-{version:03}").as_bytes());
    bytes
}

/// The `probe` plugin with this manifest, which may also have default `needs`.
pub fn build_probe_with_manifest(manifest: Value) -> Vec<u8> {
    let original = r#"{"name":"probe","version":"1","lifetime":"caller"}"#;
    let pad = |text: &str| format!("<manifest>{text:200}");
    patch_bytes(read_plugin("probe"), &pad(original), &pad(&manifest.to_string()))
}

/// Replaces each `old` with `new`, which must have the same length so that the component stays well formed.
pub fn patch_bytes(mut wasm: Vec<u8>, old: &str, new: &str) -> Vec<u8> {
    let offsets: Vec<_> =
        (0..wasm.len()).filter(|&offset| wasm[offset..].starts_with(old.as_bytes())).collect();
    assert!(!offsets.is_empty(), "the component does not contain {old}");
    for offset in offsets {
        wasm[offset..offset + old.len()].copy_from_slice(new.as_bytes());
    }
    wasm
}
