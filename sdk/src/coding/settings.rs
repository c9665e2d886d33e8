//! Validates a coding agent's settings and converts them into `Needs`.

use crate::{Access, Error, FolderNeed, ProgramNeed, Result};

/// Requests the program `name` from the npm `package`. `path` is the value of the setting `path_setting`.
pub fn request_npm_program(name: &str, package: &str, path_setting: &str, path: Option<&str>) -> ProgramNeed {
    ProgramNeed {
        name: name.into(),
        path: path.map(String::from),
        hint: Some(format!("install it with `npm install -g {package}`, or set {path_setting}")),
    }
}

/// Returns None for the values of a `model` setting that select the program's default.
pub fn chosen_model(setting: Option<&str>) -> Option<&str> {
    setting.filter(|model| !matches!(*model, "" | "auto" | "default"))
}

pub fn writable(path: impl Into<String>) -> FolderNeed {
    FolderNeed { path: path.into(), access: Access::Write }
}

/// Returns an `InvalidConfig` error with the message of the first check whose condition is true.
pub fn refuse_any<'a>(checks: impl IntoIterator<Item = (bool, &'a str)>) -> Result<()> {
    checks
        .into_iter()
        .find(|(has_failed, _)| *has_failed)
        .map_or(Ok(()), |(_, message)| Err(Error::invalid_config(message)))
}
