//! The directories that a child may access, and their translation to a [`MountSpec`].

use std::path::{Path, PathBuf};

use a2a_host_contract::Access;

use crate::error::ProcessError;
use crate::mount_spec::MountSpec;
use crate::paths::{ResolvedPath, check_directory, check_symlinks, create_path_error, resolve_path};
use crate::process_environment::ProcessEnvironment;

/// The system paths that ordinary programs read. The rest of `/etc` may contain credentials.
const SYSTEM_PATHS: &str = "/usr /bin /sbin /lib /lib32 /lib64 /nix/store /gnu/store \
    /etc/ld.so.cache /etc/alternatives /etc/passwd /etc/group /etc/nsswitch.conf /etc/hosts /etc/resolv.conf \
    /etc/services /etc/protocols /etc/localtime /etc/os-release /etc/mime.types /etc/terminfo \
    /etc/profile /etc/profile.d /etc/bash.bashrc /etc/bashrc /etc/gitconfig \
    /etc/ssl/certs /etc/ssl/cert.pem /etc/ssl/openssl.cnf /etc/ca-certificates/extracted /etc/crypto-policies \
    /etc/pki/ca-trust/extracted /etc/pki/tls/certs /etc/pki/tls/cert.pem /etc/pki/tls/openssl.cnf";

#[derive(Clone, Debug, PartialEq)]
pub struct GrantedDirectory {
    pub path: PathBuf,
    pub access: Access,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Workspace {
    /// A directory that the host created for this conversation. It may be inside a denied directory.
    Private(PathBuf),
    Granted(GrantedDirectory),
}

/// Every path must exist, except those in `protected` and `denied`.
#[derive(Clone, Debug, PartialEq)]
pub struct FilesystemPolicy {
    pub workspace: Workspace,
    pub home: PathBuf,
    pub tmp: PathBuf,
    pub granted: Vec<GrantedDirectory>,
    /// Read-only directories that the host created for this conversation. They may be inside a denied directory.
    pub host_read_only: Vec<PathBuf>,
    /// Paths in the workspace that a child must not modify.
    pub protected: Vec<String>,
    /// The host's own files and directories, which no child may access.
    pub denied: Vec<PathBuf>,
}

impl FilesystemPolicy {
    /// Allows only a private `workspace` and `home`, which is also the temporary directory.
    pub fn new_private(workspace: &Path, home: &Path) -> Self {
        Self {
            workspace: Workspace::Private(workspace.into()),
            home: home.into(),
            tmp: home.into(),
            granted: Vec::new(),
            host_read_only: Vec::new(),
            protected: Vec::new(),
            denied: Vec::new(),
        }
    }

    pub fn workspace_path(&self) -> &Path {
        let (Workspace::Private(path) | Workspace::Granted(GrantedDirectory { path, .. })) = &self.workspace;
        path
    }

    /// Must be called for each child, because an earlier child may have changed how the paths resolve.
    pub(crate) fn build_mount_spec(
        &self,
        programs: &[PathBuf],
        read_only: bool,
        environment: &ProcessEnvironment,
    ) -> Result<MountSpec, ProcessError> {
        let private_directories =
            vec![resolve_path(&self.home)?.canonical, resolve_path(&self.tmp)?.canonical];
        let mut mounts = MountSpec { private_directories, ..MountSpec::default() };
        let mut directories = self.resolve_directories(&environment.private_directories)?;
        let writable: Vec<_> = directories
            .iter()
            .filter(|(_, access)| *access == Access::Write)
            .map(|(resolved, _)| resolved.canonical.clone())
            .collect();
        let workspace = resolve_path(self.workspace_path())?.canonical;
        for (resolved, access) in &mut directories {
            check_symlinks(resolved, &writable)?;
            let path = &resolved.canonical;
            let overlaps_workspace = path.starts_with(&workspace) || workspace.starts_with(path);
            if read_only && overlaps_workspace && !mounts.private_directories.contains(path) {
                *access = Access::Read;
            }
        }
        directories.into_iter().for_each(|(resolved, access)| mounts.allow(resolved, access));

        let excluded = environment.list_excluded_paths(&self.denied)?;
        for path in SYSTEM_PATHS.split_ascii_whitespace() {
            mounts.allow_except(resolve_path(path.as_ref())?, &excluded);
        }
        environment.add_installations(&mut mounts, &writable, &excluded);
        for program in programs {
            mounts.allow_program(program, &writable, &self.denied)?;
        }
        mounts.remove_redundant_rules();
        Ok(mounts)
    }

    /// Resolves the directories that the host created or the operator granted.
    fn resolve_directories(
        &self,
        private_directories: &[PathBuf],
    ) -> Result<Vec<(ResolvedPath, Access)>, ProcessError> {
        let mut private: Vec<_> = [&self.home, &self.tmp].into_iter().chain(private_directories).collect();
        let mut granted: Vec<_> = self.granted.iter().collect();
        match &self.workspace {
            Workspace::Private(path) => private.push(path),
            Workspace::Granted(directory) => granted.push(directory),
        }
        granted.iter().try_for_each(|directory| check_directory(&directory.path, &self.denied))?;
        let granted = granted.into_iter().map(|directory| (&directory.path, directory.access));
        (private.into_iter().map(|path| (path, Access::Write)).chain(granted))
            .chain(self.host_read_only.iter().map(|path| (path, Access::Read)))
            .map(|(path, access)| {
                path.metadata().map_err(|error| create_path_error(path, &error))?;
                Ok((resolve_path(path)?, access))
            })
            .collect()
    }
}
