//! The allowlisted settings that are copied from a repository's configuration. None of them names a program
//! or a path.

use std::io;
use std::path::Path;

use super::{Git, format_path, split_entries};
use crate::files::is_regular_file;

/// The settings that affect the output of `git status`. `*` matches any subsection.
const COPIED_KEYS: &str = "core.autocrlf core.eol core.filemode core.symlinks core.ignorecase \
    core.precomposeunicode core.sparsecheckout core.sparsecheckoutcone index.sparse status.showuntrackedfiles \
    branch.*.remote branch.*.merge remote.*.fetch submodule.*.active submodule.*.ignore extensions.objectformat";

#[derive(Default)]
pub(crate) struct GitConfig(Vec<(String, String)>);

impl GitConfig {
    /// Adds the settings in `file`, if it exists. Its includes are not followed.
    pub async fn load(&mut self, git: &Git, file: &Path) -> io::Result<()> {
        if is_regular_file(file) {
            let output = git
                .run("git", &["config", "--file", &format_path(file), "--no-includes", "-z", "--list"])
                .await?;
            self.0.extend(split_entries(&output).map(String::from_utf8_lossy).map(|entry| {
                let (key, value) = entry.split_once('\n').unwrap_or((&entry, "true"));
                (key.into(), value.into())
            }));
        }
        Ok(())
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.iter().rfind(|(name, _)| name == key).map(|(_, value)| value.as_str())
    }

    pub fn is_partial_clone(&self) -> bool {
        self.0.iter().any(|(key, _)| key == "extensions.partialclone" || key.ends_with(".promisor"))
    }

    /// A configuration file with `defaults`, overridden by the settings in [`COPIED_KEYS`].
    pub fn render(&self, defaults: &[(&str, &str)]) -> String {
        let copied =
            self.0.iter().map(|(key, value)| (key.as_str(), value.as_str())).filter(|(key, value)| {
                let (section, subsection, name) = split_key(key);
                let pattern = format!("{section}{}.{name}", subsection.map_or("", |_| ".*"));
                // A branch's remote may be a URL with a password.
                COPIED_KEYS.split_ascii_whitespace().any(|copied| copied == pattern)
                    && !(name == "remote" && value.contains([':', '/']))
            });
        let quote = |text: &str| {
            format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
        };
        let format_setting = |(key, value)| {
            let (section, subsection, name) = split_key(key);
            let subsection = subsection.map(|name| format!(" {}", quote(name))).unwrap_or_default();
            format!("[{section}{subsection}]\n\t{name} = {}\n", quote(value))
        };
        let version = [("core.repositoryformatversion", "1")];
        version.into_iter().chain(defaults.iter().copied()).chain(copied).map(format_setting).collect()
    }
}

fn split_key(key: &str) -> (&str, Option<&str>, &str) {
    let (section, rest) = key.split_once('.').unwrap_or((key, ""));
    rest.rsplit_once('.')
        .map_or((section, None, rest), |(subsection, name)| (section, Some(subsection), name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn renders_only_copied_keys_and_escapes_them() {
        let settings = [
            ("core.fsmonitor", "./run"),
            ("filter.x.clean", "./run"),
            ("remote.origin.url", "https://user:password@example.com"),
            ("branch.a.remote", "https://user:password@example.com"),
            ("branch.v1.\"x.merge", "a\"\n[core]\\"),
        ];
        let config = GitConfig(settings.map(|(key, value)| (key.into(), value.into())).into());
        let expected = "[core]\n\trepositoryformatversion = \"1\"\n\
                        [branch \"v1.\\\"x\"]\n\tmerge = \"a\\\"\\n[core]\\\\\"\n";
        assert_eq!(config.render(&[]), expected);
    }
}
