//! Reads the operator's instructions and skills, and a repository's own instructions.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use a2a_host_config::Settings;
use a2a_host_contract::{Memory, MemorySkill};
use a2a_host_egress::BoxError;
use a2a_host_runtime::paths::resolve_symlinks;
use a2a_host_runtime::text::is_valid_name;
use cap_primitives::fs::{OpenOptions, OpenOptionsExt as _};
use serde::Deserialize;

use crate::compat::{INSTRUCTION_FILE_NAMES, SKILL_FILE_NAME};

const MAX_FILE_KB: u64 = 256;
/// Without it, opening a named pipe would wait for a writer.
const O_NONBLOCK: i32 = rustix::fs::OFlags::NONBLOCK.bits().cast_signed();

/// Resolves and checks the paths in one backend's configuration.
pub trait PathPolicy {
    fn to_absolute(&self, path: &str) -> PathBuf;
    /// Fails if `path` passes through a symbolic link that the backend could have created.
    fn check_symlinks(&self, path: &Path) -> Result<(), BoxError>;
    /// Fails if the backend may not be given access to `directory`.
    fn check_grantable(&self, directory: &Path) -> Result<(), BoxError>;
}

/// What is wrong with the setting at `key`, such as `mcp.files`.
#[derive(PartialEq)]
pub struct ConfigProblem {
    pub key: String,
    pub reason: String,
}

impl ConfigProblem {
    pub(crate) fn new(key: impl Into<String>, reason: impl ToString) -> Self {
        Self { key: key.into(), reason: reason.to_string() }
    }
}

#[derive(Default, PartialEq)]
pub struct ConfiguredMemory {
    pub contents: Memory,
    pub skill_directories: Vec<PathBuf>,
}

impl ConfiguredMemory {
    /// Skips each file that cannot be used, and adds the reason to `problems`.
    pub fn load(settings: &Settings, paths: &dyn PathPolicy, problems: &mut Vec<ConfigProblem>) -> Self {
        let mut memory = Self::default();
        let mut report_skipped = |key: &str, path: &Path, error: BoxError| {
            problems.push(ConfigProblem::new(key, format!("{} is skipped: {error}", path.display())));
        };
        if let Some(path) = settings.memory.instructions.as_ref().map(|path| paths.to_absolute(path)) {
            memory.contents.instructions = read_checked_file(&path, paths)
                .map_err(|error| report_skipped("memory.instructions", &path, error))
                .ok();
        }
        for (index, path) in settings.memory.skills.iter().map(|path| paths.to_absolute(path)).enumerate() {
            if let Err(error) = memory.add_skill(&path, paths) {
                report_skipped(&format!("memory.skills[{index}]"), &path.join(SKILL_FILE_NAME), error);
            }
        }
        memory
    }

    fn add_skill(&mut self, directory: &Path, paths: &dyn PathPolicy) -> Result<(), BoxError> {
        let text = read_checked_file(&directory.join(SKILL_FILE_NAME), paths)?;
        let Frontmatter { name, description } = parse_frontmatter(&text)?;
        if self.contents.skills.iter().any(|other| other.name == name) {
            return Err(format!("another skill is named {name}").into());
        }
        let directory = resolve_symlinks(directory);
        paths.check_grantable(&directory)?;
        self.contents.skills.push(MemorySkill {
            name,
            description,
            path: directory.to_string_lossy().into(),
        });
        self.skill_directories.push(directory);
        Ok(())
    }
}

/// Reads the instruction files from the root of `workspace` down to `start_directory`, by relative path.
pub async fn read_repository_instructions(
    workspace: PathBuf,
    start_directory: PathBuf,
) -> BTreeMap<String, String> {
    tokio::task::spawn_blocking(move || read_instruction_files(&workspace, &start_directory))
        .await
        .unwrap_or_default()
}

/// The agent can write these files, so a symbolic link is followed only if it stays inside the workspace.
fn read_instruction_files(workspace: &Path, start_directory: &Path) -> BTreeMap<String, String> {
    let mut files = BTreeMap::new();
    let paths = start_directory
        .ancestors()
        .flat_map(|directory| INSTRUCTION_FILE_NAMES.map(|name| directory.join(name)));
    for name in paths.map(|path| path.to_string_lossy().into_owned()) {
        let mut options = OpenOptions::new();
        options.read(true).custom_flags(O_NONBLOCK);
        let file =
            File::open(workspace).and_then(|root| cap_primitives::fs::open(&root, name.as_ref(), &options));
        match file.and_then(read_text) {
            // One instruction file is often a symbolic link to the other.
            Ok(text) if files.values().any(|other| *other == text) => {}
            Ok(text) => drop(files.insert(name, text)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => tracing::warn!("The workspace's {name} is skipped: {error}"),
        }
    }
    files
}

fn read_checked_file(path: &Path, paths: &dyn PathPolicy) -> Result<String, BoxError> {
    paths.check_symlinks(path)?;
    Ok(read_text(File::options().read(true).custom_flags(O_NONBLOCK).open(path)?)?)
}

fn read_text(file: File) -> io::Result<String> {
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not a file"));
    }
    let mut bytes = Vec::new();
    if file.take((MAX_FILE_KB << 10) + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE_KB << 10 {
        return Err(io::Error::other(format!("it is larger than {MAX_FILE_KB} KB")));
    }
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    let text = text.ok_or_else(|| io::Error::other("it is not UTF-8 text"))?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

#[derive(Debug, PartialEq, Deserialize)]
struct Frontmatter {
    name: String,
    description: String,
}

fn parse_frontmatter(text: &str) -> Result<Frontmatter, String> {
    let is_fence = |line: &&str| line.trim_end() == "---";
    let mut lines = text.trim_start().lines();
    if !lines.next().is_some_and(|line| is_fence(&line)) || !lines.clone().any(|line| is_fence(&line)) {
        return Err("it must begin with `name` and `description` between two lines of ---".into());
    }
    let lines: Vec<_> = lines.take_while(|line| !is_fence(line)).collect();
    // Coding agents accept an unquoted value that contains ": ", which YAML does not.
    let find_unquoted = |key: &str| {
        let value = lines.iter().find_map(|line| line.strip_prefix(key))?.trim();
        value.starts_with(char::is_alphanumeric).then(|| value.to_owned())
    };
    let mut frontmatter: Frontmatter = serde_saphyr::from_str(&lines.join("\n")).or_else(|error| {
        let values = find_unquoted("name:").zip(find_unquoted("description:"));
        let frontmatter = values.map(|(name, description)| Frontmatter { name, description });
        frontmatter.ok_or_else(|| format!("its frontmatter cannot be read: {}", error.without_snippet()))
    })?;
    frontmatter.description = frontmatter.description.trim().into();
    if !is_valid_name(&frontmatter.name) {
        return Err("`name` is at most 64 lower-case letters and digits, joined by single hyphens".into());
    }
    if frontmatter.description.is_empty() {
        return Err("`description` must not be empty".into());
    }
    Ok(frontmatter)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn frontmatter_accepts_common_yaml_styles() {
        for (yaml, description) in [
            ("description: Writes notes # why\nlicense: MIT", "Writes notes"),
            ("description: >\n  Writes\n  notes\nmetadata:\n  tags: [a, b]", "Writes notes"),
            ("description: \"Say \\\"hi\\\": twice\"", "Say \"hi\": twice"),
            ("description: Use when: asked for notes", "Use when: asked for notes"),
        ] {
            let actual = parse_frontmatter(&format!("\n--- \nname: notes-2\n{yaml}\n---\nname: body\n---"));
            assert_eq!(actual, Ok(Frontmatter { name: "notes-2".into(), description: description.into() }));
        }
    }

    #[test]
    fn frontmatter_error_gives_the_reason() {
        for (text, reason) in [
            ("# Notes", "two lines of ---"),
            ("---\nname: a\ndescription: b", "two lines of ---"),
            ("---\nname: a\n---", "description"),
            ("---\nname: ../a\ndescription: b\n---", "single hyphens"),
            ("---\nname: a\ndescription: ' '\n---", "must not be empty"),
        ] {
            assert!(parse_frontmatter(text).unwrap_err().contains(reason), "{text}");
        }
    }

    #[test]
    fn symlink_is_followed_only_inside_the_workspace() {
        let [first, second] = INSTRUCTION_FILE_NAMES;
        let root = tempfile::tempdir().unwrap();
        let (outside, workspace) = (root.path().join("private.md"), root.path().join("repo"));
        fs::create_dir(&workspace).unwrap();
        fs::write(&outside, "private").unwrap();
        fs::write(workspace.join("notes.md"), "\u{feff}one\r\ntwo").unwrap();
        symlink("notes.md", workspace.join(first)).unwrap();
        for target in [Path::new("../private.md"), &outside, Path::new(first), Path::new(".")] {
            symlink(target, workspace.join(second)).unwrap();
            assert_eq!(
                read_instruction_files(&workspace, "".as_ref()),
                [(first.into(), "one\ntwo".into())].into()
            );
            fs::remove_file(workspace.join(second)).unwrap();
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn quoted_description_round_trips(description in "[!-~é][ -~é\n]{0,30}[!-~]") {
            let text = format!("---\nname: a\ndescription: {}\n---", serde_json::json!(description));
            prop_assert_eq!(parse_frontmatter(&text).map(|parsed| parsed.description), Ok(description));
        }
    }
}
