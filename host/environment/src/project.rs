//! Detects the programs and package caches that a repository's manifests require.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use a2a_host_config::PackageCache;
use walkdir::WalkDir;

use crate::tools::{WRAPPER_SCRIPTS, find_project_file};

/// Deep enough for `packages/NAME/package.json`.
const MAX_PROJECT_DEPTH: usize = 3;

/// The requirements of the manifests in a directory and its nearest subdirectories.
#[derive(Debug, Default, PartialEq)]
pub struct ProjectRequirements {
    /// Each program, with the first manifest that requires it.
    pub programs: BTreeMap<&'static str, PathBuf>,
    pub caches: BTreeSet<PackageCache>,
}

impl ProjectRequirements {
    /// `subdirectory` is the agent's working directory. The manifests in its ancestors and descendants count.
    pub fn detect(workspace: &Path, subdirectory: &Path) -> Self {
        let ancestors = subdirectory.ancestors().skip(1).map(|ancestor| (workspace.join(ancestor), 1));
        let mut requirements = Self::default();
        for (root, depth) in [(workspace.join(subdirectory), MAX_PROJECT_DEPTH)].into_iter().chain(ancestors)
        {
            let entries = WalkDir::new(root).min_depth(1).max_depth(depth).sort_by_file_name().into_iter();
            let is_hidden =
                |entry: &walkdir::DirEntry| entry.file_name().as_encoded_bytes().starts_with(b".");
            for entry in entries.filter_entry(|it| !is_hidden(it) && !is_dependency_directory(it.path())) {
                entry.iter().for_each(|entry| requirements.add_file(workspace, entry.path()));
            }
        }
        requirements
    }

    fn add_file(&mut self, workspace: &Path, file: &Path) {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        let Some((_, programs, caches)) = find_project_file(&name) else { return };
        let has_wrapper = |program: &str| {
            let directories = file.ancestors().skip(1).take_while(|it| it.starts_with(workspace));
            let script = WRAPPER_SCRIPTS.iter().find(|(name, _)| *name == program);
            script.is_some_and(|(_, script)| directories.clone().any(|it| it.join(script).is_file()))
        };
        for program in programs.iter().filter(|program| !has_wrapper(program)) {
            self.programs.entry(program).or_insert_with(|| file.trim_prefix(workspace).into());
        }
        self.caches.extend(*caches);
    }
}

/// Whether a package manager created the directory at `path`.
pub(crate) fn is_dependency_directory(path: &Path) -> bool {
    let names = ["node_modules", "vendor", "vendor/bundle", ".yarn/cache", ".yarn/unplugged"];
    let has_known_name = names.iter().any(|name| path.ends_with(name))
        || path.extension().is_some_and(|extension| extension == "egg-info");
    (has_known_name || is_virtual_environment(path)) && path.symlink_metadata().is_ok_and(|it| it.is_dir())
}

pub(crate) fn is_virtual_environment(path: &Path) -> bool {
    path.join("pyvenv.cfg").is_file()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn requirements_come_from_the_subdirectory_and_its_ancestors() {
        let directory = tempfile::tempdir().unwrap();
        for name in [
            "package.json",
            "gradlew",
            "services/api/build.gradle.kts",
            "services/api/tools/requirements-dev.txt",
            "services/api/node_modules/a/Cargo.toml",
            "services/web/go.mod",
        ] {
            fs::create_dir_all(directory.path().join(name).parent().unwrap()).unwrap();
            fs::write(directory.path().join(name), "").unwrap();
        }
        let requirements = ProjectRequirements::detect(directory.path(), "services/api".as_ref());
        assert_eq!(Vec::from_iter(requirements.programs.keys().copied()), ["java", "node", "python3"]);
        assert_eq!(requirements.programs["node"], Path::new("package.json"));
        assert_eq!(requirements.caches, [PackageCache::Gradle, PackageCache::Npm, PackageCache::Pip].into());
    }
}
