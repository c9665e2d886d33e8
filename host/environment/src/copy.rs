//! Copies directories where overlays cannot be mounted, and rewrites the absolute paths in them.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::path::Path;

use a2a_host_workspace::ignore_not_found;
use walkdir::{DirEntry, WalkDir};

/// Larger files are programs or data, not scripts.
const MAX_REWRITTEN_BYTES: u64 = 1 << 20;
/// In a package cache, smaller files are metadata, which the tool may rewrite. Larger ones are archives.
const MAX_COPIED_CACHE_BYTES: u64 = 16 << 10;

/// The workspace's path when some files were created, and its path where they are used.
#[derive(Clone, Copy)]
pub(crate) struct Relocation<'a> {
    pub old: &'a Path,
    pub new: &'a Path,
}

impl Relocation<'_> {
    /// Replaces `old` wherever it is a whole path or the leading components of one.
    pub fn rewrite(&self, text: &str) -> String {
        let (old, new) = (self.old.to_string_lossy(), self.new.to_string_lossy());
        let is_name_character = |it: char| it.is_alphanumeric() || "-_.+~@".contains(it);
        let (mut rewritten, mut offset) = (String::new(), 0);
        for (start, _) in text.match_indices(&*old) {
            let end = start + old.len();
            if !text[..start].ends_with(is_name_character) && !text[end..].starts_with(is_name_character) {
                rewritten.extend([&text[offset..start], &new]);
                offset = end;
            }
        }
        rewritten + &text[offset..]
    }

    /// Rewrites one symlink or script in place.
    fn apply_to_file(&self, path: &Path) -> io::Result<()> {
        if self.old == self.new {
            return Ok(());
        }
        let metadata = path.symlink_metadata()?;
        if metadata.is_symlink() {
            if let Ok(relative) = path.read_link()?.strip_prefix(self.old) {
                fs::remove_file(path)?;
                symlink(self.new.join(relative), path)?;
            }
        } else if metadata.is_file()
            && metadata.len() <= MAX_REWRITTEN_BYTES
            && may_contain_workspace_path(path)
            && let Ok(text) = String::from_utf8(fs::read(path)?)
            && let rewritten = self.rewrite(&text)
            && rewritten != text
            && !text.contains('\0')
        {
            // The file may be read-only.
            fs::remove_file(path)?;
            fs::write(path, rewritten)?;
            fs::set_permissions(path, metadata.permissions())?;
        }
        Ok(())
    }

    pub fn apply_to_tree(&self, directory: &Path) -> io::Result<()> {
        WalkDir::new(directory).into_iter().try_for_each(|entry| self.apply_to_file(entry?.path()))
    }
}

/// Installers write absolute paths into entry point scripts and into the hooks of editable installs.
fn may_contain_workspace_path(file: &Path) -> bool {
    let has_parent_named = |name| file.parent().is_some_and(|parent| parent.ends_with(name));
    ["bin", ".bin", "site-packages"].into_iter().any(has_parent_named)
        || ["pyvenv.cfg", "direct_url.json"].into_iter().any(|name| file.ends_with(name))
}

/// Copies a file, symlink or directory. Symlinks are not followed, and special files are skipped.
pub(crate) fn copy_tree(source: &Path, destination: &Path, relocation: Relocation<'_>) -> io::Result<()> {
    mirror_tree(source, destination, |entry, target| {
        copy_entry(entry, target)?;
        relocation.apply_to_file(target)
    })
}

/// Like [`copy_tree`], but a large file becomes a symlink to the source, which the child can only read.
pub(crate) fn link_tree(source: &Path, destination: &Path) -> io::Result<()> {
    mirror_tree(source, destination, |entry, target| {
        if entry.metadata()?.len() > MAX_COPIED_CACHE_BYTES {
            symlink(entry.path(), target)
        } else {
            copy_entry(entry, target)
        }
    })
}

fn mirror_tree(
    source: &Path,
    destination: &Path,
    create_file: impl Fn(&DirEntry, &Path) -> io::Result<()>,
) -> io::Result<()> {
    fs::create_dir_all(destination.parent().unwrap_or(destination))?;
    for entry in WalkDir::new(source).follow_root_links(false) {
        let result = entry.map_err(io::Error::from).and_then(|entry| {
            let target: std::path::PathBuf =
                destination.iter().chain(entry.path().trim_prefix(source)).collect();
            match entry.file_type() {
                kind if kind.is_dir() => fs::create_dir_all(target),
                kind if kind.is_file() || kind.is_symlink() => create_file(&entry, &target),
                _ => Ok(()),
            }
        });
        // The user's own tools may be removing files from the source.
        ignore_not_found(result)?;
    }
    Ok(())
}

/// Preserves the modification time, by which Python validates its bytecode.
fn copy_entry(entry: &DirEntry, target: &Path) -> io::Result<()> {
    if entry.path_is_symlink() {
        return symlink(entry.path().read_link()?, target);
    }
    fs::copy(entry.path(), target)?;
    File::open(target)?.set_modified(entry.metadata()?.modified()?)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn rewrite(text: &str) -> String {
        Relocation { old: "/src/app".as_ref(), new: "/clone".as_ref() }.rewrite(text)
    }

    #[test]
    fn rewrite_replaces_only_whole_components() {
        for (text, expected) in [
            ("#!/src/app/.venv/bin/python\n", "#!/clone/.venv/bin/python\n"),
            ("MAPPING = {'a': '/src/app'}", "MAPPING = {'a': '/clone'}"),
            ("file:///src/app", "file:///clone"),
            ("/src/app:/src/app/lib", "/clone:/clone/lib"),
            ("/src/app-docs /src/apple /usr/src/app", "/src/app-docs /src/apple /usr/src/app"),
        ] {
            assert_eq!(rewrite(text), expected);
        }
    }

    #[test]
    fn copy_relocates_scripts_and_links_but_not_package_code() {
        let directory = tempfile::tempdir().unwrap();
        let [source, copy] = ["source", "copy"].map(|name| directory.path().join(name));
        let files = [("bin/pytest", true), ("site-packages/a.pth", true), ("site-packages/a/code.py", false)];
        for (name, _) in files {
            fs::create_dir_all(source.join(name).parent().unwrap()).unwrap();
            fs::write(source.join(name), "/src/app/x").unwrap();
        }
        symlink("/src/app/packages/a", source.join("link")).unwrap();

        copy_tree(&source, &copy, Relocation { old: "/src/app".as_ref(), new: "/clone".as_ref() }).unwrap();
        for (name, is_rewritten) in files {
            let expected = if is_rewritten { "/clone/x" } else { "/src/app/x" };
            assert_eq!(fs::read_to_string(copy.join(name)).unwrap(), expected);
            assert_eq!(fs::read_to_string(source.join(name)).unwrap(), "/src/app/x");
        }
        assert_eq!(copy.join("link").read_link().unwrap(), Path::new("/clone/packages/a"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn rewrite_treats_each_word_independently(words in prop::collection::vec("(/src|/app|/é|x){0,4}", 0..6)) {
            let expected: Vec<_> = words.iter().map(|word| match word.strip_prefix("/src/app") {
                Some(rest) if !rest.starts_with('x') => format!("/clone{rest}"),
                _ => word.clone(),
            }).collect();
            prop_assert_eq!(rewrite(&words.join(" ")), expected.join(" "));
        }
    }
}
