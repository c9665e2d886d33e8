//! The variables that point each tool at a conversation's private directories and at the host's proxy.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use a2a_host_process::PROXY_PORT_PLACEHOLDER;

use crate::tools::CACHE_LAYOUTS;
use crate::volumes::DirectoryLayout;

const JVM_OPTIONS: &str = "JAVA_TOOL_OPTIONS";

pub(crate) struct VariableBuilder<'a> {
    pub layout: &'a DirectoryLayout,
    pub home: &'a Path,
    pub temporary_directory: &'a Path,
    /// See [`create_maven_configuration`].
    pub maven_configuration: Option<&'a Path>,
}

impl VariableBuilder<'_> {
    /// `inherited` comes from the host's environment. `configured` is `workspace.env`, and takes precedence.
    pub fn build_variables(
        &self,
        inherited: &[(String, String)],
        configured: &BTreeMap<String, String>,
    ) -> Vec<(String, String)> {
        let relocation = self.layout.get_relocation();
        let relocate = |(name, value): (&String, &String)| (name.clone(), relocation.rewrite(value));
        let mut variables: BTreeMap<_, _> =
            inherited.iter().map(|(name, value)| relocate((name, value))).collect();
        for cache in &CACHE_LAYOUTS {
            if let Some(name) = cache.location.variable {
                variables.insert(name.into(), self.get_cache_path(cache.directory).to_string_lossy().into());
            }
        }
        if self.layout.original.is_some() && self.layout.visible_workspace == self.layout.workspace {
            // Cargo reads `.cargo/config.toml` in each ancestor of the clone, and fails on one that exists but
            // is unreadable, such as the user's. This variable is its only way to end that search.
            variables.insert("__CARGO_TEST_ROOT".into(), self.layout.workspace.to_string_lossy().into());
        }
        variables.extend(configured.iter().filter(|(name, _)| *name != "PATH").map(relocate));

        let mut options = self.list_jvm_options();
        options.extend(variables.remove(JVM_OPTIONS));
        variables.insert(JVM_OPTIONS.into(), options.join(" "));
        variables.into_iter().collect()
    }

    fn get_cache_path(&self, directory: &str) -> PathBuf {
        self.layout.get_caches_directory().join(directory)
    }

    /// The JVM ignores `HOME`, `TMPDIR` and the proxy variables.
    fn list_jvm_options(&self) -> Vec<String> {
        let repository = self.get_cache_path("maven");
        let paths = [
            ("user.home", self.home),
            ("java.io.tmpdir", self.temporary_directory),
            ("maven.repo.local", &repository),
        ];
        let paths = paths.into_iter().chain(self.maven_configuration.map(|path| ("maven.conf", path)));
        let mut options: Vec<_> =
            paths.map(|(name, path)| format!("\"-D{name}={}\"", path.display())).collect();
        for scheme in ["http", "https"] {
            options.push(format!(
                "-D{scheme}.proxyHost=127.0.0.1 -D{scheme}.proxyPort={PROXY_PORT_PLACEHOLDER}"
            ));
        }
        // Maven 3.9 and later otherwise ignore those properties.
        options.push("-Daether.connector.http.useSystemProperties=true".into());
        options
    }
}

/// Maven fails if its global `settings.xml` exists but is unreadable. This creates a configuration directory
/// that contains only the logging settings of the installation that `mvn` resolves to.
pub(crate) fn create_maven_configuration(
    mvn: &Path,
    layout: &DirectoryLayout,
) -> io::Result<Option<PathBuf>> {
    let installation = mvn.canonicalize().ok().and_then(|mvn| Some(mvn.parent()?.parent()?.to_owned()));
    let Some(logging) = installation.and_then(|it| it.join("conf/logging").canonicalize().ok()) else {
        return Ok(None);
    };
    let directory = layout.state_directory.join("maven");
    let link = directory.join("logging");
    if link.read_link().ok().as_ref() != Some(&logging) {
        a2a_host_workspace::remove_tree(&directory)?;
        fs::create_dir_all(&directory)?;
        symlink(logging, link)?;
    }
    Ok(Some(directory))
}
