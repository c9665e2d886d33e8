//! Builds a component with the toolchain of the project's language.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{fs, io};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::sdk::unpack_sdk;
use super::{COMPONENT_FILE, Language, Project, write_file};

const WASM_TARGET: &str = "wasm32-wasip2";

/// Returns the component's path. A failed build leaves the previous component unchanged.
pub fn build_component(project: &Project) -> Result<PathBuf> {
    let sdk_dir = unpack_sdk(project)?;
    let temp_dir = tempfile::tempdir_in(&sdk_dir)?;
    let output_path = temp_dir.path().join(COMPONENT_FILE);
    match project.language {
        Language::Rust => build_rust(project, &output_path),
        Language::Python => build_python(project, &sdk_dir, &output_path),
        Language::Js => build_javascript(project, &sdk_dir, &output_path),
    }?;
    let component = project.directory.join(COMPONENT_FILE);
    fs::rename(output_path, &component).with_context(|| format!("cannot write {}", component.display()))?;
    Ok(component)
}

fn build_rust(project: &Project, output_path: &Path) -> Result<()> {
    let mut rustc = create_command(project, "rustc");
    let library_dir = run_command(
        project,
        rustc.args(["--print", "target-libdir", "--target", WASM_TARGET]).stdout(Stdio::piped()),
    )?;
    let install_command = project.language.get_install_command();
    ensure!(
        Path::new(library_dir.trim()).is_dir(),
        "Rust has no {WASM_TARGET} target. To install it, run: {install_command}"
    );

    let mut cargo = create_command(project, "cargo");
    cargo.args([
        "build",
        "--profile=plugin",
        "--target",
        WASM_TARGET,
        "--message-format=json-render-diagnostics",
    ]);
    let messages = run_command(project, cargo.stdout(Stdio::piped()))?;
    let messages = messages.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let files = messages.filter_map(|message| message["filenames"].as_array().cloned()).flatten();
    let component =
        files.filter_map(|file| file.as_str().map(String::from)).rfind(|file| file.ends_with(".wasm"));
    fs::copy(
        component.context("cargo made no component; Cargo.toml needs crate-type = [\"cdylib\"]")?,
        output_path,
    )?;
    Ok(())
}

fn build_python(project: &Project, sdk_dir: &Path, output_path: &Path) -> Result<()> {
    let (sdk, venv) = (sdk_dir.join("sdk/python"), project.directory.join(".venv"));
    let create_tool_command = || {
        let mut create_tool_command =
            create_command(project, find_local_tool(&venv.join("bin"), "componentize-py"));
        create_tool_command
            .args(["--quiet", "--world=a2a-host:python/python", "--wit-path"])
            .arg(sdk_dir.join("wit"));
        // Each WIT package must follow its dependencies.
        for package in ["clocks.wit", "http.wit", "world.wit"] {
            create_tool_command.arg("--wit-path").arg(sdk.join("wit").join(package));
        }
        // The packages of the virtual environment are bundled into the component.
        create_tool_command.envs(venv.is_dir().then_some(("VIRTUAL_ENV", &venv)));
        create_tool_command
    };
    generate_types(sdk_dir, |types| run_command(project, create_tool_command().arg("bindings").arg(types)))?;
    let mut componentize = create_tool_command();
    componentize.args(["componentize", "a2a_host_component", "--python-path=.", "--python-path"]).arg(&sdk);
    run_command(project, componentize.arg("--output").arg(output_path)).map(drop)
}

fn build_javascript(project: &Project, sdk_dir: &Path, output_path: &Path) -> Result<()> {
    let create_tool_command =
        || create_command(project, find_local_tool(&project.directory.join("node_modules/.bin"), "jco"));
    let wit = sdk_dir.join("sdk/js/wit");
    for (directory, package) in
        [("wit", "plugin.wit"), ("wit/deps", "io.wit"), ("sdk/python/wit", "http.wit")]
    {
        let text = fs::read_to_string(sdk_dir.join(directory).join(package))?;
        // The JavaScript engine's `wasi:http` version. For an earlier one, jco falls back to an older engine.
        write_file(&wit.join("deps").join(package), &text.replace("wasi:http@0.2.0;", "wasi:http@0.2.10;"))?;
    }
    generate_types(sdk_dir, |types| {
        run_command(
            project,
            create_tool_command().args(["guest-types", "--quiet"]).arg(&wit).arg("--out-dir").arg(types),
        )
    })?;
    let mut componentize = create_tool_command();
    componentize.args(["componentize", "plugin.js", "--disable=fetch-event", "--bundle", "--bundle-config"]);
    componentize
        .arg(sdk_dir.join("sdk/js/bundle.config.js"))
        .arg("--wit")
        .arg(&wit)
        .arg("--out")
        .arg(output_path);
    run_command(project, componentize.stdout(Stdio::null())).map(drop)
}

/// Generates the type declarations of the bindings, for type checkers and editors.
fn generate_types(sdk_dir: &Path, generate: impl Fn(&Path) -> Result<String>) -> Result<()> {
    let types = sdk_dir.join("types");
    if !types.exists() {
        let temp_dir = tempfile::tempdir_in(sdk_dir)?;
        generate(&temp_dir.path().join("types"))?;
        fs::rename(temp_dir.path().join("types"), types)?;
    }
    Ok(())
}

fn find_local_tool(directory: &Path, name: &str) -> PathBuf {
    Some(directory.join(name)).filter(|path| path.exists()).unwrap_or_else(|| name.into())
}

fn create_command(project: &Project, program: impl Into<PathBuf>) -> Command {
    let mut command = Command::new(program.into());
    command
        .current_dir(&project.directory)
        .stdin(Stdio::null())
        .stdout(io::stderr())
        .stderr(Stdio::inherit());
    command
}

/// Returns the standard output, if it is piped.
fn run_command(project: &Project, command: &mut Command) -> Result<String> {
    let name = Path::new(command.get_program()).file_name().unwrap_or_default().display().to_string();
    let output = match command.output() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            let prerequisite =
                if project.language == Language::Rust { "get Rust from https://rustup.rs and " } else { "" };
            let (directory, install_command) =
                (project.directory.display(), project.language.get_install_command());
            bail!(
                "{name} is not installed. To install it, {prerequisite}run in {directory}: {install_command}"
            )
        }
        output => output.with_context(|| format!("cannot run {name}"))?,
    };
    ensure!(output.status.success(), "{name} failed ({})", output.status);
    Ok(String::from_utf8_lossy_owned(output.stdout))
}
