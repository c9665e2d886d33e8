//! Measures the disk space that a conversation uses.

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::SystemTime;

const BLOCK_BYTES: u64 = 512;

#[derive(Clone)]
pub(super) struct MeasuredDirectories {
    pub private: Vec<PathBuf>,
    /// Only files that changed after `start_time` count here.
    pub shared: Vec<PathBuf>,
    pub start_time: SystemTime,
}

impl MeasuredDirectories {
    /// The sum over the directories' file systems. It is cheap, and only its changes are meaningful.
    pub fn read_free_bytes(&self) -> u64 {
        let statistics = self.iter_paths().filter_map(|path| rustix::fs::statvfs(path).ok());
        statistics.map(|statistics| statistics.f_bfree.saturating_mul(statistics.f_frsize)).sum()
    }

    /// Walks the directories. `written_bytes` is what the conversation's processes have written in
    /// total, which bounds its share of a directory that other processes also write to. A result of at
    /// most `exact_above_bytes` is only an upper bound.
    pub fn measure_usage(&self, pids: &[i32], written_bytes: u64, exact_above_bytes: u64) -> u64 {
        let mut counter = BlockCounter::default();
        counter.add_directories(&self.private, None);
        self.add_unlinked_files(pids, &mut counter);
        let private_bytes = std::mem::take(&mut counter.total_bytes);
        // A shared directory can be very large, so it is walked only if necessary.
        if !self.shared.is_empty() && private_bytes.saturating_add(written_bytes) <= exact_above_bytes {
            return private_bytes + written_bytes;
        }
        counter.add_directories(&self.shared, Some(self.start_time));
        private_bytes + counter.total_bytes.min(written_bytes)
    }

    /// An unlinked file occupies its blocks for as long as it is open.
    fn add_unlinked_files(&self, pids: &[i32], counter: &mut BlockCounter) {
        let devices: Vec<_> =
            self.iter_paths().filter_map(|path| Some(path.metadata().ok()?.dev())).collect();
        let descriptors = pids.iter().flat_map(|pid| fs::read_dir(format!("/proc/{pid}/fd"))).flatten();
        for metadata in descriptors.flatten().flat_map(|descriptor| fs::metadata(descriptor.path())) {
            if metadata.is_file() && metadata.nlink() == 0 && devices.contains(&metadata.dev()) {
                counter.add_file(&metadata);
            }
        }
    }

    fn iter_paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.private.iter().chain(&self.shared)
    }
}

#[derive(Default)]
struct BlockCounter {
    total_bytes: u64,
    /// The device and inode of each file that could be visited twice.
    visited: HashSet<(u64, u64)>,
}

impl BlockCounter {
    /// Returns false for a file that was already counted.
    fn add_file(&mut self, metadata: &Metadata) -> bool {
        let is_unique = metadata.nlink() == 1 && !metadata.is_dir();
        let is_new = is_unique || self.visited.insert((metadata.dev(), metadata.ino()));
        if is_new {
            self.total_bytes += metadata.blocks() * BLOCK_BYTES;
        }
        is_new
    }

    /// Follows no symbolic link below `roots`.
    fn add_directories(&mut self, roots: &[PathBuf], modified_after: Option<SystemTime>) {
        let mut stack: Vec<_> = roots.to_vec();
        while let Some(directory) = stack.pop() {
            for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
                let Ok(metadata) = entry.metadata() else { continue };
                // An archiver restores the modification time, but cannot set the creation time.
                let latest_time = metadata.modified().ok().max(metadata.created().ok());
                let is_old = modified_after.is_some() && latest_time < modified_after;
                if (is_old || self.add_file(&metadata)) && metadata.is_dir() {
                    stack.push(entry.path());
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const MB: u64 = 1 << 20;

    #[test]
    fn hard_links_count_once_and_holes_and_link_targets_do_not_count() {
        let [private, outside] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let content: Vec<_> = (0..MB).map(|index| (index.wrapping_mul(index) >> 7) as u8).collect();
        fs::write(private.path().join("file"), &content).unwrap();
        fs::write(outside.path().join("file"), &content).unwrap();
        fs::hard_link(private.path().join("file"), private.path().join("hard")).unwrap();
        std::os::unix::fs::symlink(outside.path(), private.path().join("link")).unwrap();
        fs::File::create(private.path().join("sparse")).unwrap().set_len(100 * MB).unwrap();

        let mut directories = MeasuredDirectories {
            private: vec![private.path().into()],
            shared: Vec::new(),
            start_time: SystemTime::now() + Duration::from_secs(60),
        };
        assert_eq!(directories.measure_usage(&[], 50 * MB, MB) / MB, 1);
        directories.shared.push(outside.path().into());
        assert_eq!(directories.measure_usage(&[], 50 * MB, MB) / MB, 1, "the shared file is old");
        directories.start_time = SystemTime::UNIX_EPOCH;
        assert_eq!(directories.measure_usage(&[], 50 * MB, MB) / MB, 2);
        assert_eq!(directories.measure_usage(&[], 0, 1) / MB, 1, "another process wrote the shared file");
    }
}
