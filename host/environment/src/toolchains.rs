//! Finds the files that the programs on a search path need in order to run.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use a2a_host_process::{
    Installation, PREFIX_PARTS, find_canonical_home, find_outermost_node_modules, get_installation_prefix,
    is_executable, resolve_interpreter_chain,
};
use a2a_host_workspace::list_directory;
use parking_lot::Mutex;

use crate::tools::{
    CREDENTIAL_FILES, INHERITED_VARIABLES, PREFIX_LAYOUTS, PREFIX_VARIABLES, SYSTEM_CONFIGURATION,
    VERSION_MANAGERS,
};

/// Every child can read these directories, so only symlinks that point outside them matter.
const SYSTEM_DIRECTORIES: [&str; 3] = ["/usr", "/bin", "/sbin"];

#[derive(Default)]
pub(crate) struct Toolchains {
    pub installations: Vec<Installation>,
    /// Files in or next to the installations that may contain credentials.
    pub credential_files: BTreeSet<PathBuf>,
    pub variables: Vec<(String, String)>,
}

/// The result of the last scan, and the modification time of each search path entry at that scan.
#[derive(Default)]
pub(crate) struct ToolchainCache(Mutex<Option<(ModificationTimes, Arc<Toolchains>)>>);

type ModificationTimes = Vec<Option<SystemTime>>;

impl ToolchainCache {
    /// Scans again if a program was installed in or removed from `search_path`. Blocks.
    pub fn get_or_scan(&self, search_path: &[PathBuf]) -> Arc<Toolchains> {
        let times: Vec<_> = search_path.iter().map(|entry| entry.metadata().ok()?.modified().ok()).collect();
        let mut cached = self.0.lock();
        cached.take_if(|(cached_times, _)| *cached_times != times);
        cached.get_or_insert_with(|| (times, Arc::new(Toolchains::scan(search_path)))).1.clone()
    }
}

impl Toolchains {
    fn scan(search_path: &[PathBuf]) -> Self {
        let mut scanner = ToolchainScanner { home: find_canonical_home(), toolchains: Self::default() };
        let mut scanned = BTreeSet::new();
        for directory in search_path.iter().filter(|entry| scanned.insert(entry.canonicalize().ok())) {
            scanner.add_search_directory(directory);
        }
        for prefix in PREFIX_VARIABLES.into_iter().filter_map(std::env::var_os).map(PathBuf::from) {
            let readable = scanner.list_prefix_parts(&prefix);
            scanner.add_installation(prefix, readable);
        }

        let mut toolchains = scanner.toolchains;
        toolchains.add_version_managers();
        toolchains.add_system_configuration();
        let inherited = INHERITED_VARIABLES.map(|name| Some((name.to_owned(), std::env::var(name).ok()?)));
        toolchains.variables.extend(inherited.into_iter().flatten());
        toolchains
    }

    fn add_version_managers(&mut self) {
        for manager in &VERSION_MANAGERS {
            let (Some(variable), Some(root)) = (manager.root.variable, manager.root.resolve()) else {
                continue;
            };
            self.variables.push((variable.into(), root.to_string_lossy().into()));
            // pyenv keeps each version's virtual environments in `envs`.
            for version in list_directory(&root.join(manager.versions)) {
                for prefix in list_directory(&version.join("envs")).chain([version]) {
                    self.add_credential_files(Some(&prefix));
                }
            }
            let readable =
                manager.other_readable.iter().chain([&manager.versions]).map(|it| root.join(it)).collect();
            self.installations.push(Installation { entry_point: root, readable });
        }
    }

    fn add_credential_files(&mut self, prefix: Option<&Path>) {
        let paths = prefix.into_iter().flat_map(|prefix| CREDENTIAL_FILES.map(|name| prefix.join(name)));
        self.credential_files.extend(paths.filter(|path| path.is_file()));
    }

    fn add_system_configuration(&mut self) {
        for directory in list_directory(Path::new("/etc")) {
            let name = directory.file_name().unwrap_or_default().to_string_lossy();
            let layout = SYSTEM_CONFIGURATION.iter().find(|(prefix, _)| name.starts_with(prefix));
            if let Some((_, entries)) = layout {
                let readable = entries.iter().map(|entry| directory.join(entry)).collect();
                self.installations.push(Installation { entry_point: directory.clone(), readable });
            }
        }
    }
}

/// The installation of the interpreter that a virtual environment extends.
pub(crate) fn find_base_interpreter(virtual_environment: &Path) -> Option<Installation> {
    let configuration = std::fs::read_to_string(virtual_environment.join("pyvenv.cfg")).ok()?;
    let mut settings = configuration.lines().filter_map(|line| line.split_once('='));
    let directory = PathBuf::from(settings.find(|(key, _)| key.trim() == "home")?.1.trim());
    let interpreter =
        virtual_environment.join("bin/python").read_link().ok().map(|link| directory.join(link));
    let mut scanner = ToolchainScanner { home: std::env::home_dir(), toolchains: Toolchains::default() };
    let mut readable = scanner.list_prefix_parts(directory.parent()?);
    readable.extend(interpreter.iter().flat_map(|interpreter| scanner.list_program_files(interpreter)));
    Some(Installation { entry_point: directory, readable })
}

struct ToolchainScanner {
    home: Option<PathBuf>,
    toolchains: Toolchains,
}

impl ToolchainScanner {
    fn add_installation(&mut self, entry_point: PathBuf, readable: Vec<PathBuf>) {
        if !readable.is_empty() {
            self.toolchains.installations.push(Installation { entry_point, readable });
        }
    }

    fn add_search_directory(&mut self, directory: &Path) {
        let Ok(canonical) = directory.canonicalize() else { return };
        let mut entries: Vec<_> = list_directory(directory).collect();
        entries.retain(|entry| !entry.file_name().unwrap_or_default().as_encoded_bytes().starts_with(b"."));
        let mut readable = Vec::new();
        if directory.ends_with("bin") {
            // Both prefixes count, because several version managers select a version through a symlink to its
            // prefix.
            for prefix in [directory, &canonical].into_iter().filter_map(Path::parent) {
                readable.extend(self.list_prefix_parts(prefix));
            }
        }
        if !is_system_path(&canonical) {
            readable.extend(list_executables(directory));
        }
        readable.sort();
        readable.dedup();

        for entry in entries.into_iter().filter(|entry| entry.is_symlink() || !is_system_path(&canonical)) {
            let mut files = self.list_program_files(&entry);
            files.retain(|file| !is_covered(file, &readable));
            self.add_installation(entry, files);
        }
        self.add_installation(directory.into(), readable);
    }

    /// An executable and its interpreters, each with the installation that it belongs to.
    fn list_program_files(&mut self, program: &Path) -> Vec<PathBuf> {
        let mut files = Vec::new();
        let Ok(canonical) = program.canonicalize() else { return files };
        if is_system_path(&canonical) {
            self.toolchains.add_credential_files(get_installation_prefix(&canonical));
            return if is_system_path(program) { files } else { vec![program.into()] };
        }
        for executable in resolve_interpreter_chain(program).into_iter().filter(|path| is_executable(path)) {
            let Ok(canonical) = executable.canonicalize() else { continue };
            match find_outermost_node_modules(&canonical) {
                Some(packages) => files.push(packages.into()),
                None => files.extend(
                    get_installation_prefix(&canonical).map_or_default(|it| self.list_prefix_parts(it)),
                ),
            }
            files.push(executable);
        }
        files
    }

    fn list_prefix_parts(&mut self, prefix: &Path) -> Vec<PathBuf> {
        let Ok(canonical) = prefix.canonicalize() else { return Vec::new() };
        self.toolchains.add_credential_files(Some(&canonical));
        let contains_home = self.home.as_ref().is_some_and(|home| home.starts_with(&canonical));
        let layouts = PREFIX_LAYOUTS.iter().filter(|(marker, _)| prefix.join(marker).exists());
        let parts = layouts.flat_map(|(_, parts)| *parts);
        // A project that has a `bin` on the search path is not an installation: its `lib` is source code.
        let is_project = prefix.join(".git").exists() && parts.clone().next().is_none();
        if contains_home || is_project || is_system_path(&canonical) {
            return Vec::new();
        }
        // A build also needs the prefix's headers.
        let paths = PREFIX_PARTS.iter().chain(&["include"]).chain(parts).map(|part| prefix.join(part));
        let existing = paths.filter(|path| path.exists());
        existing
            .flat_map(|path| if path.ends_with("bin") { list_executables(&path) } else { vec![path] })
            .collect()
    }
}

/// Returns `directory` if it contains only programs and their settings, and otherwise each of those files.
fn list_executables(directory: &Path) -> Vec<PathBuf> {
    let is_allowed = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        // A symlink in an allowed directory grants no access to its target.
        let is_support_file = name == "m2.conf" || name.to_lowercase().starts_with("activate");
        !name.starts_with('.') && (is_executable(path) || is_support_file || !path.exists())
    };
    let (allowed, others): (Vec<_>, Vec<_>) = list_directory(directory).partition(is_allowed);
    if others.iter().all(|path| path.is_symlink()) { vec![directory.into()] } else { allowed }
}

fn is_covered(file: &Path, readable: &[PathBuf]) -> bool {
    let is_within = |path: &Path| readable.iter().any(|directory| path.starts_with(directory));
    file.canonicalize().is_ok_and(|canonical| {
        (is_within(file) || is_system_path(file)) && (is_within(&canonical) || is_system_path(&canonical))
    })
}

fn is_system_path(path: &Path) -> bool {
    SYSTEM_DIRECTORIES.iter().any(|directory| path.starts_with(directory))
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    /// A name that ends in `*` is an executable.
    fn create_tree(files: &[&str]) -> (tempfile::TempDir, PathBuf) {
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path().canonicalize().unwrap();
        for name in files {
            let path = root.join(name.trim_end_matches('*'));
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(&path, "").unwrap();
            let mode = if name.ends_with('*') { 0o755 } else { 0o644 };
            fs::set_permissions(&path, PermissionsExt::from_mode(mode)).unwrap();
        }
        (directory, root)
    }

    fn assert_readable(root: &Path, directories: &[&str], expected: &[(&str, bool)]) {
        let mut scanner = ToolchainScanner { home: Some(root.into()), toolchains: Toolchains::default() };
        directories.iter().for_each(|directory| scanner.add_search_directory(&root.join(directory)));
        let readable: Vec<_> = scanner.toolchains.installations.iter().flat_map(|it| &it.readable).collect();
        for (name, is_expected) in expected {
            let is_readable = readable.iter().any(|path| root.join(name).starts_with(path));
            assert_eq!(is_readable, *is_expected, "{name} in {readable:?}");
        }
    }

    #[test]
    fn prefix_exposes_code_but_not_configuration() {
        let files = [
            ("node/bin/node*", true),
            ("node/lib/node_modules/npm/index.js", true),
            ("node/include/node.h", true),
            ("node/etc/npmrc", false),
            ("maven/bin/mvn*", true),
            ("maven/bin/m2.conf", true),
            ("maven/conf/logging/simplelogger.properties", true),
            ("maven/conf/settings.xml", false),
            (".cargo/bin/cargo*", true),
            (".cargo/credentials.toml", false),
            (".local/bin/tool*", true),
            (".local/bin/token.txt", false),
            (".local/bin/.env*", false),
            (".local/share/keyrings/login", false),
            ("bin/script*", true),
            ("lib/notes", false),
            ("project/bin/run*", true),
            ("project/.git/HEAD", false),
            ("project/lib/source.rb", false),
        ];
        let (_directory, root) = create_tree(&files.map(|(name, _)| name));
        let directories = ["node/bin", "maven/bin", ".cargo/bin", ".local/bin", "bin", "project/bin"];
        assert_readable(&root, &directories, &files.map(|(name, it)| (name.trim_end_matches('*'), it)));
    }

    #[test]
    fn symlink_exposes_an_installation_only_if_its_target_is_executable() {
        let (_directory, root) = create_tree(&[
            "pipx/black/bin/black*",
            "pipx/black/lib/black.py",
            "pipx/other/lib/a.py",
            ".ssh/id",
        ]);
        fs::create_dir(root.join("bin")).unwrap();
        symlink(root.join("pipx/black/bin/black"), root.join("bin/black")).unwrap();
        symlink(root.join(".ssh/id"), root.join("bin/key")).unwrap();
        let expected =
            [("pipx/black/lib/black.py", true), ("pipx/other/lib/a.py", false), (".ssh/id", false)];
        assert_readable(&root, &["bin"], &expected);
    }
}
