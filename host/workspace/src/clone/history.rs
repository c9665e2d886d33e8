//! Packs the objects that a clone may read: those reachable from branches, tags, `HEAD` and the index.
//!
//! Stashes, reflogs and other unreachable objects stay in the source. Most objects are in a base pack, which is
//! cached for each repository and hard-linked into each clone. An incremental pack has the newer objects.

use std::collections::BTreeSet;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use a2a_host_domain::Json;
use a2a_host_files::write_atomically;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::directory_store::DirectoryStore;
use crate::files::{list_directory, read_regular_file, remove_if_present};
use crate::git::{Git, Repository, format_path, format_pathspec};
use crate::source::{Checkout, WorkspaceSource};

/// A base pack is rebuilt after this time, so that the incremental packs stay small.
const MAX_BASE_AGE: Duration = Duration::from_hours(24);
const MANIFEST_FILE: &str = "manifest.json";
const PACK_EXTENSIONS: [&str; 2] = ["pack", "idx"];

/// The files in a git directory that name the commits of an operation in progress.
pub(super) const OPERATION_HEADS: [&str; 4] =
    ["MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "REBASE_HEAD"];

/// Held while a cache directory's files are linked or replaced.
static CACHE_LOCK: Mutex<()> = Mutex::new(());

pub(super) struct History {
    /// Lines of `ID NAME`, followed by ` TARGET` for a symbolic reference.
    pub references: String,
    /// Whether the index differs from `HEAD`.
    pub has_staged_changes: bool,
    /// The base pack's path, without an extension.
    pub base_pack: Option<PathBuf>,
}

#[derive(Serialize, Deserialize)]
struct BaseManifest {
    /// Everything besides `tips` that determines the pack's content.
    inputs: String,
    tips: BTreeSet<String>,
    pack_name: String,
    created: SystemTime,
}

pub(super) struct Packer<'a> {
    pub git: &'a Git,
    pub source: &'a WorkspaceSource,
    pub checkout: &'a Checkout,
    /// The object directory that receives the packs.
    pub output_directory: &'a Path,
}

impl Packer<'_> {
    /// Packs the history. None if one of the host's own files was ever committed.
    pub async fn pack_history(&self, cache: &DirectoryStore) -> io::Result<Option<History>> {
        let format = "--format=%(objectname) %(refname) %(symref)";
        let args = ["for-each-ref", format, "refs/heads", "refs/remotes", "refs/tags"];
        let references = String::from_utf8_lossy_owned(self.open_proxy().run(&args).await?);
        let mut tips: BTreeSet<String> =
            references.lines().filter_map(|line| line.split(' ').next().map(String::from)).collect();
        tips.extend(self.checkout.head.clone());
        for name in OPERATION_HEADS {
            let content = read_regular_file(&self.checkout.directories.git_dir.join(name))?;
            let is_object_id =
                |line: &&str| line.len() >= 40 && line.bytes().all(|byte| byte.is_ascii_hexdigit());
            tips.extend(String::from_utf8_lossy(&content).lines().filter(is_object_id).map(String::from));
        }

        let mut hasher = DefaultHasher::new();
        (&self.checkout.directories.work_tree, &self.source.hidden).hash(&mut hasher);
        let cache = cache.find_or_create(&format!("{:016x}", hasher.finish()))?;
        let inputs = self.describe_inputs()?;
        let cached = self.link_cached_base(cache.path(), &inputs, &tips).await?;
        let known_tips = cached.as_ref().map(|base| base.tips.clone()).unwrap_or_default();
        if self.contains_hidden_file(&tips, &known_tips).await? {
            list_directory(&self.output_directory.join("pack")).try_for_each(fs::remove_file)?;
            return Ok(None);
        }
        let base = match cached {
            Some(base) => Some(base),
            None => self.create_base(cache.path(), inputs, &tips).await?,
        };
        let base_tips = base.as_ref().map(|base| base.tips.clone()).unwrap_or_default();
        let (has_staged_changes, staged_blobs) = self.list_staged_blobs().await?;
        tips.extend(staged_blobs);
        self.write_pack(&tips, &base_tips).await?;
        let base_pack = base.map(|base| self.output_directory.join("pack").join(base.pack_name));
        Ok(Some(History { references, has_staged_changes, base_pack }))
    }

    /// Packs what is reachable from `included` but not from `excluded`, and returns the name of the pack.
    pub async fn write_pack(
        &self,
        included: &BTreeSet<String>,
        excluded: &BTreeSet<String>,
    ) -> io::Result<Option<String>> {
        if included.is_subset(excluded) {
            return Ok(None);
        }
        let (repository, revisions) = (self.open_proxy(), format_revisions(included, excluded));
        let prefix = format_path(&self.output_directory.join("pack/pack"));
        // Existing deltas are reused, and no new ones are searched for.
        let mut args =
            vec!["pack-objects", "--quiet", "--delta-base-offset", "--window=0", "--compression=1", &prefix];
        let input = if self.checkout.config.is_partial_clone() {
            // Unlike `pack-objects --revs`, this also tolerates missing trees.
            let list = ["rev-list", "--objects", "--missing=allow-any", "--stdin"];
            repository.run_with_input(&list, &revisions).await?
        } else {
            args.push("--revs");
            revisions
        };
        let checksum = repository.run_with_input(&args, &input).await?;
        Ok(Some(format!("pack-{}", String::from_utf8_lossy(&checksum).trim())))
    }

    fn open_proxy(&self) -> Repository<'_> {
        self.checkout.open_proxy(self.git)
    }

    /// Deepening a shallow clone, or fetching into a partial one, adds objects without moving a reference.
    fn describe_inputs(&self) -> io::Result<String> {
        let directories = &self.checkout.directories;
        let shallow =
            String::from_utf8_lossy_owned(read_regular_file(&directories.common_dir.join("shallow"))?);
        let promisor_packs: BTreeSet<_> = list_directory(&directories.common_dir.join("objects/pack"))
            .filter(|path| path.extension().is_some_and(|extension| extension == "promisor"))
            .collect();
        Ok(format!("{:?} {:?} {shallow} {promisor_packs:?}", directories.work_tree, self.source.hidden))
    }

    /// Uses the cached base pack, unless a commit in it has become unreachable, as after an amend.
    async fn link_cached_base(
        &self,
        cache: &Path,
        inputs: &str,
        tips: &BTreeSet<String>,
    ) -> io::Result<Option<BaseManifest>> {
        let manifest = fs::read_to_string(cache.join(MANIFEST_FILE)).ok();
        let Some(base) = manifest.and_then(|json| Json::parse(json).ok()?.decode::<BaseManifest>().ok())
        else {
            return Ok(None);
        };
        if base.inputs != inputs || !base.created.elapsed().is_ok_and(|age| age < MAX_BASE_AGE) {
            return Ok(None);
        }
        if !base.tips.is_subset(tips) {
            let args = ["rev-list", "--max-count=1", "--stdin"];
            let unreachable = self.open_proxy().try_run(&args, &format_revisions(&base.tips, tips)).await?;
            if unreachable.exit_code != 0 || !unreachable.stdout.is_empty() {
                return Ok(None);
            }
        }
        let _lock = CACHE_LOCK.lock();
        // Another workspace may have replaced the pack since the manifest was read.
        let linked = link_pack(&cache.join(&base.pack_name), &self.output_directory.join("pack"));
        Ok(linked.ok().map(|()| base))
    }

    async fn create_base(
        &self,
        cache: &Path,
        inputs: String,
        tips: &BTreeSet<String>,
    ) -> io::Result<Option<BaseManifest>> {
        let Some(pack_name) = self.write_pack(tips, &BTreeSet::new()).await? else { return Ok(None) };
        let base = BaseManifest { inputs, tips: tips.clone(), pack_name, created: SystemTime::now() };
        let _lock = CACHE_LOCK.lock();
        let is_pack_file = |path: &PathBuf| {
            path.extension().is_some_and(|it| PACK_EXTENSIONS.iter().any(|name| it == *name))
        };
        list_directory(cache).filter(is_pack_file).try_for_each(|file| remove_if_present(&file))?;
        match link_pack(&self.output_directory.join("pack").join(&base.pack_name), cache) {
            Ok(()) => write_atomically(
                &cache.join(MANIFEST_FILE),
                Json::encode(&base).map_err(io::Error::other)?.as_str(),
            )?,
            Err(error) => tracing::warn!(%error, "cannot cache a pack in {}", cache.display()),
        }
        Ok(Some(base))
    }

    async fn contains_hidden_file(
        &self,
        tips: &BTreeSet<String>,
        known_tips: &BTreeSet<String>,
    ) -> io::Result<bool> {
        let hidden =
            self.source.hidden.iter().filter_map(|path| path.strip_prefix(&self.checkout.relative_path).ok());
        let pathspecs: Vec<_> = hidden.map(format_pathspec).collect();
        if pathspecs.is_empty() || tips.is_subset(known_tips) {
            return Ok(false);
        }
        let mut args = vec!["rev-list", "--full-history", "--max-count=1", "--stdin", "--"];
        args.extend(pathspecs.iter().map(String::as_str));
        let commits = self.open_proxy().try_run(&args, &format_revisions(tips, known_tips)).await?;
        // The command fails in a partial clone that lacks trees, whose history may therefore contain a hidden
        // file.
        Ok(commits.exit_code != 0 || !commits.stdout.is_empty())
    }

    /// Whether the index differs from `HEAD`, and the blobs that only the index refers to.
    async fn list_staged_blobs(&self) -> io::Result<(bool, Vec<String>)> {
        let checkout = self.checkout;
        let mut staged: Vec<_> = checkout
            .list_index()
            .filter(|entry| (checkout.head.is_none() || entry.is_unmerged()) && !entry.is_submodule())
            .map(|entry| (entry.get_object_id(), entry.path.to_vec()))
            .collect();
        let mut has_changes = !staged.is_empty();
        if let Some(head) = &checkout.head {
            let differences = self.open_proxy().list_differences(&["diff-index", "--cached", head]).await?;
            has_changes |= !differences.is_empty();
            let blobs =
                differences.into_iter().filter(|it| !["000000", "160000"].contains(&it.mode.as_str()));
            staged.extend(blobs.map(|difference| (difference.id, difference.path)));
        }
        let visible = staged.into_iter().filter(|(_, path)| !checkout.is_hidden(self.source, path));
        Ok((has_changes, visible.map(|(id, _)| id).collect()))
    }
}

fn format_revisions(included: &BTreeSet<String>, excluded: &BTreeSet<String>) -> Vec<u8> {
    let positive = included.difference(excluded).map(|id| format!("{id}\n"));
    positive.chain(excluded.iter().map(|id| format!("^{id}\n"))).collect::<String>().into()
}

/// Hard-links `pack`, a path without an extension, into `directory`.
pub(super) fn link_pack(pack: &Path, directory: &Path) -> io::Result<()> {
    PACK_EXTENSIONS.iter().try_for_each(|extension| {
        let file = pack.with_extension(extension);
        fs::hard_link(&file, directory.join(file.file_name().unwrap_or_default()))
    })
}
