//! Locates a program, its interpreters and its installation.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::paths::ResolvedPath;

/// Linux's limit on nested shebang interpreters.
const MAX_INTERPRETER_DEPTH: usize = 4;

/// The parts of an installation prefix that contain code, and the file without which the prefix's git fails.
/// The other parts may contain user data.
pub const PREFIX_PARTS: [&str; 6] = ["bin", "etc/gitconfig", "lib", "lib64", "libexec", "pyvenv.cfg"];

/// Searches the host's `PATH` for a name, or validates an absolute path.
pub fn find_program(name_or_path: &str) -> Option<PathBuf> {
    let is_program = |path: &PathBuf| path.is_absolute() && is_executable(path);
    if name_or_path.contains('/') {
        return Some(name_or_path.into()).filter(is_program);
    }
    read_host_search_path().into_iter().map(|directory| directory.join(name_or_path)).find(is_program)
}

/// Whether `path` resolves to a regular file with an execute permission bit.
pub fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

/// The absolute entries of the host's `PATH`.
pub fn read_host_search_path() -> Vec<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).filter(|directory| directory.is_absolute()).collect()
}

/// Returns `program`, followed by the chain of interpreters that the shebang lines name.
pub fn resolve_interpreter_chain(program: &Path) -> Vec<PathBuf> {
    let mut programs = vec![program.to_owned()];
    while programs.len() <= MAX_INTERPRETER_DEPTH
        && let Some(next) = programs.last().and_then(|script| find_interpreter(script))
    {
        programs.push(next);
    }
    programs
}

fn find_interpreter(script: &Path) -> Option<PathBuf> {
    let mut header = Vec::new();
    File::open(Some(script).filter(|script| script.is_file())?)
        .ok()?
        .take(256)
        .read_to_end(&mut header)
        .ok()?;
    find_program(parse_shebang(&String::from_utf8_lossy(&header))?)
}

fn parse_shebang(script: &str) -> Option<&str> {
    let mut words = script.strip_prefix("#!")?.lines().next()?.split_ascii_whitespace();
    match words.next()? {
        env if env.ends_with("/env") => words.find(|word| !word.starts_with('-') && !word.contains('=')),
        path => Some(path),
    }
}

/// The paths that belong to the installation of `executable`, inferred from the directory layout.
pub(crate) fn list_installation_paths(executable: &ResolvedPath, home: Option<&Path>) -> Vec<PathBuf> {
    if let Some(packages) = find_outermost_node_modules(&executable.canonical) {
        return vec![packages.to_owned()];
    }
    // A virtual environment's `python` is only a symlink to the base installation.
    let environments = executable.symlinks.iter().filter_map(|link| get_installation_prefix(&link.path));
    environments
        .filter(|prefix| prefix.join("pyvenv.cfg").is_file())
        .chain(get_installation_prefix(&executable.canonical).filter(|prefix| prefix.join("lib").is_dir()))
        .filter(|prefix| !home.is_some_and(|home| home.starts_with(prefix)))
        .flat_map(|prefix| PREFIX_PARTS.map(|part| prefix.join(part)))
        .collect()
}

/// The installation of an npm package's executable, because package managers install dependencies next to a package.
pub fn find_outermost_node_modules(executable: &Path) -> Option<&Path> {
    executable.ancestors().filter(|path| path.ends_with("node_modules")).last()
}

/// Returns `PREFIX` for `PREFIX/bin/NAME`.
pub fn get_installation_prefix(executable: &Path) -> Option<&Path> {
    executable.parent().filter(|directory| directory.ends_with("bin"))?.parent()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shebang_names_the_interpreter() {
        for (script, expected) in [
            ("#!/bin/sh\necho", Some("/bin/sh")),
            ("#! /opt/venv/bin/python -u\r\n", Some("/opt/venv/bin/python")),
            ("#!/usr/bin/env node", Some("node")),
            ("#!/usr/bin/env -S A=1 node --no-warnings", Some("node")),
            ("#!\n/bin/sh", None),
            ("\x7fELF", None),
        ] {
            assert_eq!(parse_shebang(script), expected, "{script}");
        }
    }

    #[test]
    fn installation_excludes_the_home_directory_and_user_data() {
        let directory = tempfile::tempdir().unwrap();
        let home = directory.path().canonicalize().unwrap();
        for path in ["lib", ".local/lib", ".local/share", "venv/bin"] {
            std::fs::create_dir_all(home.join(path)).unwrap();
        }
        std::fs::write(home.join("venv/pyvenv.cfg"), "").unwrap();
        std::os::unix::fs::symlink(home.join(".local/bin/python"), home.join("venv/bin/python")).unwrap();
        let list_paths = |path: &str| {
            list_installation_paths(&ResolvedPath::resolve(&home.join(path)).unwrap(), Some(&home))
        };
        let list_parts = |prefix: &str| PREFIX_PARTS.map(|part| home.join(prefix).join(part));

        for standalone in ["tool", "bin/tool", ".cargo/bin/tool"] {
            assert!(list_paths(standalone).is_empty(), "{standalone}");
        }
        assert_eq!(list_paths(".local/bin/tool"), list_parts(".local"));
        assert_eq!(list_paths("venv/bin/python"), [list_parts("venv"), list_parts(".local")].concat());
        assert_eq!(list_paths("app/node_modules/a/node_modules/b/bin/b"), [home.join("app/node_modules")]);
    }
}
