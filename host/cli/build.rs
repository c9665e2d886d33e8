//! Generates the assets that the binary embeds, from the workspace around this package.
//!
//! A published package has no such workspace. `cargo run --package xtask -- stage` generates its assets in
//! advance, and replaces this script.

#[path = "build/mod.rs"]
mod assets;

use std::env;
use std::path::{Path, PathBuf};

use assets::Result;

fn main() {
    if let Err(error) = generate_assets() {
        eprintln!("{error}");
        std::process::exit(1);
    }
}

fn generate_assets() -> Result<()> {
    let workspace_dir = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("../..").canonicalize()?;
    let out_dir = PathBuf::from(env::var("OUT_DIR")?);
    let target_dir = find_target_dir(&out_dir)?.join("plugins");
    // Every rerun relinks the binary, so only actual inputs are declared.
    for input in assets::generate(&workspace_dir, &target_dir, &out_dir)? {
        println!("cargo::rerun-if-changed={}", input.display());
    }
    println!("cargo::rustc-env=A2A_HOST_ASSETS_DIR={}", out_dir.display());
    Ok(())
}

/// `out_dir` is `TARGET_DIR/[TRIPLE/]PROFILE/build/PACKAGE/HASH/out`.
fn find_target_dir(out_dir: &Path) -> Result<&Path> {
    let triple = env::var("TARGET")?;
    let mut ancestors = out_dir.ancestors().skip_while(|path| !path.ends_with("build")).skip(2);
    Ok(ancestors.find(|path| !path.ends_with(&triple)).ok_or("OUT_DIR is not in a target directory")?)
}
