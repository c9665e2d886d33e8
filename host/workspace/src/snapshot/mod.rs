//! A host-owned git repository that stores byte-exact snapshots of a working tree.
//!
//! The repository has every object that it needs, and reads no `.git` in the tree. A patch is therefore
//! unaffected by the agent's commits, settings and attributes, and by the operator's `git gc`.

mod merge;

use std::collections::HashSet;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::change_detector::ChangeDetector;
use crate::files::{remove_if_present, write_with_parents};
use crate::git::{
    Difference, Git, Repository, as_path, format_path, format_pathspec, join_entries, split_entries,
};
use crate::patch::remove_largest;
use crate::source::WorkspaceSource;

/// The content of `info/attributes`, which takes precedence over every `.gitattributes`.
const ATTRIBUTES: &str =
    "* -text -filter -ident !eol !working-tree-encoding !diff !merge !conflict-marker-size\n";

/// Git treats a nested repository as an ordinary directory once the index has a path below it.
const PLACEHOLDER: &[u8] = b".a2a-host-placeholder";

/// With at least this many new files, writing one pack is faster than writing loose objects.
const MIN_FILES_PER_PACK: usize = 200;
/// Git takes quadratic time in the number of objects that it streams into one pack.
const MAX_FILES_PER_PACK: usize = 5000;

pub(crate) const TREE_INDEX: &str = "index";
const SOURCE_INDEX: &str = "source-index";
const SCRATCH_INDEX: &str = "scratch-index";

#[derive(Clone, Copy)]
pub(crate) struct SnapshotRepository<'a> {
    pub git: &'a Git,
    pub source: &'a WorkspaceSource,
    pub git_dir: &'a Path,
    /// The root of the working tree that is snapshotted.
    pub tree: &'a Path,
    /// The name of the index file that describes `tree`.
    pub index_name: &'static str,
}

#[derive(Default)]
pub(crate) struct SnapshotOptions<'a> {
    /// Sorted paths that are included even if they are ignored.
    pub tracked_paths: &'a [Vec<u8>],
    /// The maximum total size of new and modified files. The largest files are omitted until the rest fit.
    pub size_limit: Option<u64>,
    /// Whether the repository already has the content of most new files.
    pub has_objects: bool,
}

pub(crate) struct Snapshot {
    pub tree_id: String,
    /// The paths and sizes of the files that [`SnapshotOptions::size_limit`] excluded.
    pub oversize_files: Vec<(Vec<u8>, u64)>,
}

/// How a tree differs from its index.
#[derive(Default)]
struct TreeStatus<'a> {
    written: Vec<&'a [u8]>,
    removed: Vec<&'a [u8]>,
    /// These and the ignored directories end with a slash.
    nested_repositories: Vec<&'a [u8]>,
    ignored: Vec<&'a [u8]>,
    /// Whether a directory has replaced a file, whose entry hides its content from git.
    has_new_directory: bool,
}

impl SnapshotRepository<'_> {
    pub fn repository(&self) -> Repository<'_> {
        let settings =
            ["core.autocrlf=false", "core.compression=1", "index.skipHash=true", "checkout.workers=0"];
        let repository = self.git.open_repository(self.git_dir, self.tree).with_index(&self.index_file());
        settings.into_iter().fold(repository, Repository::with_config)
    }

    /// The same repository, with the source as its working tree instead of the clone.
    pub fn for_source(&self) -> Self {
        Self { tree: &self.source.root, index_name: SOURCE_INDEX, ..*self }
    }

    pub fn index_file(&self) -> PathBuf {
        self.git_dir.join(self.index_name)
    }

    /// A binary patch identifies its files by their hashes, so `object_format` must be the source's.
    pub async fn create(&self, object_format: &str) -> io::Result<()> {
        let args = [
            "init",
            "--quiet",
            "--bare",
            "--template=",
            "--object-format",
            object_format,
            &format_path(self.git_dir),
        ];
        self.git.run("git", &args).await?;
        self.write_rules()
    }

    /// Writes the attributes, and the source's current ignore rules.
    pub fn write_rules(&self) -> io::Result<()> {
        write_with_parents(&self.git_dir.join("info/attributes"), ATTRIBUTES)?;
        fs::write(self.git_dir.join("info/exclude"), self.source.read_excludes(self.source.git.as_ref())?)
    }

    /// Snapshots all files in the index, and new files that are not ignored. `detector` then reports any
    /// change that the snapshot lacks.
    pub async fn take_snapshot(
        &self,
        detector: &mut ChangeDetector,
        options: SnapshotOptions<'_>,
    ) -> io::Result<Snapshot> {
        let (mut seen_repositories, mut seen_ignored) = (HashSet::new(), HashSet::new());
        let mut is_first_pass = true;
        loop {
            detector.clear_events();
            let output = self.run_status().await?;
            let mut status = self.parse_status(&output);
            let ignored_directories = status.ignored.iter().filter(|path| path.ends_with(b"/"));
            let hidden = self.source.hidden.iter().map(|path| self.tree.join(path));
            let skipped = ignored_directories.map(|path| self.resolve_entry(path)).chain(hidden).collect();
            let has_new_watches = detector.watch_directories(self.source.locate_in(self.tree), skipped).await;

            status
                .ignored
                .retain(|path| !options.tracked_paths.is_empty() && seen_ignored.insert(path.to_vec()));
            let tracked = self.find_tracked_files(&status.ignored, options.tracked_paths);
            status.written.extend(&tracked);
            status.nested_repositories.retain(|path| seen_repositories.insert(path.to_vec()));
            let oversize_files = self.remove_oversize_files(&mut status.written, options.size_limit);
            self.repository().unstage(&status.removed).await?;
            self.add_files(&status.written, options.has_objects).await?;
            self.add_placeholders(&status.nested_repositories).await?;

            let is_complete =
                status.nested_repositories.is_empty() && tracked.is_empty() && !status.has_new_directory;
            if is_complete && !(has_new_watches && is_first_pass) {
                return Ok(Snapshot {
                    tree_id: self.repository().run_for_line(&["write-tree"]).await?,
                    oversize_files,
                });
            }
            is_first_pass = false;
        }
    }

    /// Adds the `.gitignore` files above the workspace, whose rules apply to it.
    pub async fn add_outer_ignore_files(&self) -> io::Result<()> {
        let files = self.source.prefix.ancestors().skip(1).map(|directory| directory.join(".gitignore"));
        let files: Vec<_> = files.filter(|file| self.tree.join(file).is_file()).collect();
        self.add_files(&files.iter().map(|file| file.as_os_str().as_bytes()).collect::<Vec<_>>(), true).await
    }

    /// Removes from the index the files that are now ignored and are not among the sorted `tracked_paths`.
    pub async fn remove_ignored_files(&self, tracked_paths: &[Vec<u8>]) -> io::Result<()> {
        let repository = self.repository();
        let output =
            repository.run(&["ls-files", "-z", "--cached", "--ignored", "--exclude-standard"]).await?;
        let untracked = split_entries(&output)
            .filter(|path| tracked_paths.binary_search_by(|it| it[..].cmp(path)).is_err());
        repository.unstage(&untracked.collect::<Vec<_>>()).await
    }

    pub async fn list_differences(&self, from: &str, to: &str) -> io::Result<Vec<Difference>> {
        if from == to {
            return Ok(Vec::new());
        }
        self.repository().list_differences(&["diff-tree", from, to]).await
    }

    pub async fn write_diff(&self, from: &str, to: &str, file: &Path) -> io::Result<()> {
        let options = ["diff-tree", "-r", "--patch", "--binary", "--full-index", "--no-renames", "--output"];
        self.repository().run(&[&options[..], &[&format_path(file), from, to]].concat()).await.map(drop)
    }

    /// Updates the files that differ between the trees `from` and `to`. Fails without changing anything if
    /// one of those files does not match `from`.
    pub async fn switch_tree(&self, from: &str, to: &str) -> io::Result<()> {
        self.repository().run(&["read-tree", "-m", "-u", from, to]).await.map(drop)
    }

    /// A git process that was killed leaves its lock file behind.
    pub fn remove_stale_locks(&self) -> io::Result<()> {
        [TREE_INDEX, SOURCE_INDEX, SCRATCH_INDEX]
            .iter()
            .try_for_each(|name| remove_if_present(&self.git_dir.join(name).with_extension("lock")))
    }

    pub fn resolve_entry(&self, entry: &[u8]) -> PathBuf {
        self.tree.join(as_path(entry))
    }

    /// Also refreshes the index, so that a file whose content is unchanged is hashed only once.
    async fn run_status(&self) -> io::Result<Vec<u8>> {
        let options =
            ["status", "--porcelain", "-z", "--no-renames", "--ignored=matching", "--untracked-files=all"];
        self.repository().run(&[&options[..], &["--", &format_pathspec(&self.source.prefix)]].concat()).await
    }

    fn parse_status<'a>(&self, output: &'a [u8]) -> TreeStatus<'a> {
        let changes: Vec<_> = split_entries(output)
            .filter(|entry| entry.len() > 3 && entry[1] != b' ' && !self.source.is_hidden(&entry[3..]))
            .map(|entry| (entry[1], &entry[3..]))
            .collect();
        // Outside git, no ignore file can be relied on to exclude a virtual environment.
        let environments: Vec<_> = changes
            .iter()
            .filter(|(code, path)| {
                self.source.git.is_none() && *code != b'D' && path.ends_with(b"/pyvenv.cfg")
            })
            .map(|(_, path)| &path[..path.len() - "pyvenv.cfg".len()])
            .collect();
        let mut status = TreeStatus { ignored: environments.clone(), ..TreeStatus::default() };
        for (code, path) in
            changes.into_iter().filter(|(_, path)| !environments.iter().any(|it| path.starts_with(it)))
        {
            match code {
                b'!' => status.ignored.push(path),
                b'?' if path.ends_with(b"/") => status.nested_repositories.push(path),
                b'?' => status.written.push(path),
                _ => {
                    let file_type = self.resolve_entry(path).symlink_metadata().map(|it| it.file_type()).ok();
                    status.has_new_directory |= file_type.is_some_and(|it| it.is_dir());
                    match code != b'D' && file_type.is_some_and(|it| it.is_file() || it.is_symlink()) {
                        true => status.written.push(path),
                        false => status.removed.push(path),
                    }
                }
            }
        }
        status
    }

    /// The files among the sorted `tracked_paths` that equal, or are inside, one of `ignored`.
    fn find_tracked_files<'a>(&self, ignored: &[&[u8]], tracked_paths: &'a [Vec<u8>]) -> Vec<&'a [u8]> {
        let mut files = Vec::new();
        for ignored in ignored {
            let start = tracked_paths.partition_point(|path| path[..] < **ignored);
            let is_match =
                |path: &&Vec<u8>| path == ignored || ignored.ends_with(b"/") && path.starts_with(ignored);
            files.extend(tracked_paths[start..].iter().take_while(is_match).map(Vec::as_slice));
        }
        files.retain(|entry| {
            let path = self.resolve_entry(entry);
            let has_no_symlink_ancestor =
                path.parent().is_some_and(|it| it.canonicalize().is_ok_and(|canonical| canonical == it));
            !self.source.is_hidden(entry)
                && has_no_symlink_ancestor
                && path.symlink_metadata().is_ok_and(|it| !it.is_dir())
        });
        files
    }

    fn remove_oversize_files(&self, paths: &mut Vec<&[u8]>, size_limit: Option<u64>) -> Vec<(Vec<u8>, u64)> {
        let Some(size_limit) = size_limit else { return Vec::new() };
        let get_size = |path: &[u8]| self.resolve_entry(path).symlink_metadata().map_or(0, |it| it.len());
        let mut files: Vec<_> = paths.iter().map(|path| (*path, get_size(path))).collect();
        let oversize = remove_largest(&mut files, size_limit, |(_, size)| *size);
        if !oversize.is_empty() {
            *paths = files.into_iter().map(|(path, _)| path).collect();
        }
        oversize.into_iter().map(|(path, size)| (path.into(), size)).collect()
    }

    async fn add_files(&self, paths: &[&[u8]], has_objects: bool) -> io::Result<()> {
        let (repository, batch_size) = match !has_objects && paths.len() >= MIN_FILES_PER_PACK {
            true => (self.repository().with_config("core.bigFileThreshold=1"), MAX_FILES_PER_PACK),
            false => (self.repository(), usize::MAX),
        };
        for batch in paths.chunks(batch_size) {
            let args = ["update-index", "--add", "--remove", "--replace", "-z", "--stdin"];
            repository.run_with_input(&args, &join_entries(batch)).await?;
        }
        Ok(())
    }

    /// The next pass reports each placeholder as deleted, and removes it.
    async fn add_placeholders(&self, directories: &[&[u8]]) -> io::Result<()> {
        if directories.is_empty() {
            return Ok(());
        }
        let repository = self.repository();
        let entry_prefix =
            format!("100644 {}\t", repository.run_for_line(&["hash-object", "-w", "--stdin"]).await?);
        let lines: Vec<_> =
            directories.iter().flat_map(|path| [entry_prefix.as_bytes(), path, PLACEHOLDER, b"\0"]).collect();
        repository.stage(&lines.concat()).await
    }
}
