use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use crate::{Environment, Error, Result};

/// Resets `path`, relative to the children's home, so that it contains only the entries in `retained_names`
/// and `files` (name and content). Call this function before starting a program, for each path from which the
/// program loads configuration that its agent can write.
pub fn reset_home(
    environment: &Environment,
    path: &str,
    retained_names: &[&str],
    files: &[(&str, &str)],
) -> Result<()> {
    let Some(home) = &environment.home else { return Ok(()) };
    reset_directory(&Path::new(home).join(path), retained_names, files)
        .map_err(|error| Error::internal(format!("cannot reset {home}/{path}: {error}")))
}

fn reset_directory(path: &Path, retained_names: &[&str], files: &[(&str, &str)]) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(metadata) if metadata.is_dir() => {
            for entry in fs::read_dir(path)?.collect::<io::Result<Vec<_>>>()? {
                match entry.file_type()? {
                    _ if retained_names.iter().any(|name| entry.file_name() == *name) => {}
                    kind if kind.is_dir() => fs::remove_dir_all(entry.path())?,
                    _ => fs::remove_file(entry.path())?,
                }
            }
        }
        Ok(_) => fs::remove_file(path)?,
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        Err(error) => return Err(error),
    }
    files.iter().try_for_each(|(name, content)| {
        let file = path.join(name);
        fs::create_dir_all(file.parent().unwrap_or(path))?;
        fs::write(file, content)
    })
}
