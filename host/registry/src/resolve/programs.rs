//! Finds the executable of each granted program.

use std::collections::BTreeMap;
use std::path::PathBuf;

use a2a_host_process::find_program;
use a2a_host_runtime::permission::Permission;

use super::{PermissionResolver, append_hint};
use crate::error::Error;

/// Where `plugin setup` installs a plugin's programs by default. It is outside the data directory, which child
/// processes cannot read.
pub fn get_programs_directory(plugin_name: &str) -> Option<PathBuf> {
    Some(directories::ProjectDirs::from("", "", "a2a-host-programs")?.data_dir().join(plugin_name))
}

impl PermissionResolver<'_> {
    /// By the name that the plugin uses.
    pub fn resolve_programs(&self) -> Result<BTreeMap<String, PathBuf>, Error> {
        let mut programs = BTreeMap::new();
        for need in &self.needs.programs {
            let requested = Permission::Program(self.entry.resolve_program(need));
            let Some(Permission::Program(program)) = self.get_granted_parts(requested).pop_first() else {
                continue;
            };
            let installed =
                (need.path.is_none() && self.is_trusted()).then(|| self.find_installed_program(&need.name));
            let path = installed.flatten().map_or_else(|| self.find_executable(&program, &need.hint), Ok)?;
            programs.insert(need.name.clone(), path);
        }
        if self.is_trusted() {
            for program in self.entry.settings.grants.iter().flat_map(|grants| &grants.programs) {
                let name = program.rsplit('/').next().unwrap_or(program);
                if name == program && programs.contains_key(name) {
                    continue;
                }
                let installed = self.find_installed_program(name).filter(|_| name == program);
                let path = installed.map_or_else(|| self.find_executable(program, &None), Ok)?;
                programs.entry(name.into()).or_insert(path);
            }
        }
        Ok(programs)
    }

    fn find_installed_program(&self, name: &str) -> Option<PathBuf> {
        Some(get_programs_directory(self.entry.plugin_name)?.join("bin").join(name))
            .filter(|path| path.is_file())
    }

    fn find_executable(&self, program: &str, hint: &Option<String>) -> Result<PathBuf, Error> {
        find_program(program).ok_or_else(|| {
            let reason =
                if program.contains('/') { "is not an executable file" } else { "is not on the PATH" };
            self.entry.build_error("", append_hint(format!("the program `{program}` {reason}"), hint))
        })
    }
}
