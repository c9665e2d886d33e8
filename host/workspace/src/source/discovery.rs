//! Finds the repository that contains a workspace, and validates the workspace settings against it.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use a2a_host_config::{Confinement, WorkspaceMode, WorkspaceSettings};
use a2a_host_process::{find_canonical_home, find_program};

use super::{Checkout, WorkspaceSource};
use crate::files::write_with_parents;
use crate::git::{GitDirectories, format_path};

impl WorkspaceSource {
    /// None if the mode is `in-place` and `directory`, a canonical path, is outside git. A directory that its
    /// enclosing repository ignores counts as outside git.
    pub async fn find(
        directory: &Path,
        settings: &WorkspaceSettings,
        confinement: &Confinement,
        protected: &[PathBuf],
    ) -> io::Result<Option<Self>> {
        let Some(git_program) = find_program("git") else {
            return match settings.mode {
                WorkspaceMode::InPlace => Ok(None),
                WorkspaceMode::Clone => Err(io::Error::other(
                    "`git` is not on the PATH. Install it, or set workspace.mode to \"in-place\"",
                )),
            };
        };
        let global_excludes_file = find_global_excludes_file(&git_program).await?;
        let create_source = |git: Option<GitDirectories>| {
            let root = git.as_ref().map_or(directory, |git| &git.work_tree);
            let canonical = protected.iter().map(|path| path.canonicalize().unwrap_or_else(|_| path.clone()));
            Self {
                root: root.into(),
                prefix: directory.trim_prefix(root).into(),
                hidden: canonical.filter_map(|path| Some(path.strip_prefix(root).ok()?.into())).collect(),
                carry: settings.carry.clone(),
                confinement: confinement.clone(),
                global_excludes_file: global_excludes_file.clone(),
                mode: settings.mode,
                git,
            }
        };
        let mut source = create_source(directory.ancestors().find_map(GitDirectories::find));
        if source.is_ignored().await? {
            source = create_source(None);
        }
        if source.git.is_none() && !source.is_cloned() {
            return Ok(None);
        }
        source.validate().map(|()| Some(source))
    }

    fn validate(&self) -> io::Result<()> {
        if let Some(carried) =
            self.list_carried_paths().find(|path| self.hidden.iter().any(|it| it.starts_with(path)))
        {
            let reason =
                format!("workspace.carry names {}, which contains the host's own files", carried.display());
            return Err(io::Error::other(reason));
        }
        if let Some(home) =
            find_canonical_home().filter(|home| self.git.is_none() && home.starts_with(&self.root))
        {
            return Err(io::Error::other(format!(
                "it contains the home directory {}, whose credentials every conversation would get a copy of; \
                 name the project's directory instead",
                home.display()
            )));
        }
        Ok(())
    }

    async fn is_ignored(&self) -> io::Result<bool> {
        let Some(directories) = self.git.clone().filter(|_| !self.prefix.as_os_str().is_empty()) else {
            return Ok(false);
        };
        let scratch = tempfile::tempdir()?;
        let git = self.create_git(scratch.path()).await?;
        let proxy = scratch.path().join("proxy");
        let checkout = Checkout::read(&git, self, directories, &proxy).await?;
        write_with_parents(&proxy.join("info/exclude"), self.read_excludes(self.git.as_ref())?)?;
        let path = format!("./{}", format_path(&self.prefix));
        let result = checkout.open_proxy(&git).try_run(&["check-ignore", "--quiet", &path], b"").await?;
        if result.exit_code == 1 { Ok(false) } else { result.into_stdout().map(|_| true) }
    }
}

/// Runs git unconfined, but outside any repository, so it reads only the user's own configuration.
async fn find_global_excludes_file(git_program: &Path) -> io::Result<Option<PathBuf>> {
    let mut command = tokio::process::Command::new(git_program);
    command.args(["config", "--global", "--includes", "--type=path", "-z", "--get", "core.excludesFile"]);
    let output = command.current_dir("/").output().await?;
    if let Some(path) = output.stdout.strip_suffix(b"\0") {
        return Ok(Some(OsString::from_vec(path.into()).into()));
    }
    let config_home = std::env::var_os("XDG_CONFIG_HOME").filter(|path| !path.is_empty()).map(PathBuf::from);
    Ok(config_home
        .or_else(|| Some(std::env::home_dir()?.join(".config")))
        .map(|path| path.join("git/ignore")))
}
