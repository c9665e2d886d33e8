//! `cargo run --package xtask -- stage DIRECTORY` exports the last commit as a workspace that can be published.
//!
//! A package cannot contain files from outside its directory, so the staged `a2a-host` package gets the compiled
//! plugins and the SDK sources as generated assets.

#[path = "../../host/cli/build/mod.rs"]
mod assets;

use std::path::Path;
use std::process::{Command, ExitCode};
use std::{env, fs};

use assets::Result;

const STAGED_BUILD_SCRIPT: &str = r#"//! The assets were generated when this package was staged.

fn main() {
    println!("cargo::rerun-if-changed=assets");
    println!("cargo::rustc-env=A2A_HOST_ASSETS_DIR={}/assets", env!("CARGO_MANIFEST_DIR"));
}
"#;

fn main() -> ExitCode {
    let result = match &Vec::from_iter(env::args_os().skip(1))[..] {
        [command, directory] if command == "stage" => stage_workspace(directory.as_ref()),
        _ => Err("usage: cargo run --package xtask -- stage DIRECTORY".into()),
    };
    result.inspect_err(|error| eprintln!("{error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn stage_workspace(directory: &Path) -> Result<()> {
    let staging_dir = std::path::absolute(directory)?;
    fs::create_dir(&staging_dir)
        .map_err(|error| format!("cannot create {}: {error}", directory.display()))?;
    let repository_dir = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("..");
    let archive = staging_dir.join("source.tar");
    run_command(
        Command::new("git").current_dir(repository_dir).args(["archive", "HEAD", "-o"]).arg(&archive),
    )?;
    run_command(Command::new("tar").current_dir(&staging_dir).arg("-xf").arg(&archive))?;
    fs::remove_file(archive)?;

    let package_dir = staging_dir.join("host/cli");
    fs::create_dir(package_dir.join("assets"))?;
    assets::generate(&staging_dir, &staging_dir.join("target/plugins"), &package_dir.join("assets"))?;
    for generator_dir in ["build", "templates"] {
        fs::remove_dir_all(package_dir.join(generator_dir))?;
    }
    Ok(fs::write(package_dir.join("build.rs"), STAGED_BUILD_SCRIPT)?)
}

fn run_command(command: &mut Command) -> Result<()> {
    let status = command.status().map_err(|error| format!("cannot run {command:?}: {error}"))?;
    if status.success() { Ok(()) } else { Err(format!("{command:?} failed ({status})").into()) }
}
