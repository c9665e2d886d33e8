//! Reads processes and their resource usage from `/proc`.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::DirEntryExt;
use std::sync::LazyLock;

use parking_lot::Mutex;

/// The fields of `/proc/PID/stat` that the limits use.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Process {
    pub pid: i32,
    pub name: String,
    pub parent_pid: i32,
    pub group_id: i32,
    pub session_id: i32,
    /// Includes the children that it has reaped.
    pub cpu_ticks: u64,
    pub thread_count: u64,
    pub start_time: u64,
    pub resident_pages: u64,
}

impl Process {
    pub fn read(pid: i32) -> Option<Self> {
        Self::parse(pid, &String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/stat")).ok()?))
    }

    /// The format is `PID (NAME) STATE PARENT ...`, where `NAME` may contain any character.
    fn parse(pid: i32, stat: &str) -> Option<Self> {
        let (name, fields) = stat.split_once('(')?.1.rsplit_once(')')?;
        let fields: Vec<_> = fields.split_ascii_whitespace().collect();
        // Fields are numbered as in proc_pid_stat(5), where the state is field 3.
        let parse_field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        let parse_id = |number: usize| fields.get(number - 3)?.parse::<i32>().ok();
        Some(Self {
            pid,
            name: name.into(),
            parent_pid: parse_id(4)?,
            group_id: parse_id(5)?,
            session_id: parse_id(6)?,
            cpu_ticks: (14..=17).filter_map(parse_field).sum(),
            thread_count: parse_field(20)?,
            start_time: parse_field(22)?,
            resident_pages: parse_field(24)?,
        })
    }

    /// An upper bound that counts mapped files, and counts a shared page once for each process.
    pub fn get_resident_bytes(&self) -> u64 {
        self.resident_pages * rustix::param::page_size() as u64
    }

    /// The proportional set size (PSS) of the memory that the kernel cannot drop. Walks the page tables.
    pub fn read_memory_bytes(&self) -> u64 {
        let kilobytes = sum_fields(self.pid, "smaps_rollup", &["Pss_Anon", "Pss_Shmem", "SwapPss"])
            // `smaps_rollup` of a process that is not dumpable is unreadable.
            .or_else(|| sum_fields(self.pid, "status", &["RssAnon", "RssShmem", "VmSwap"]));
        kilobytes.unwrap_or(0) << 10
    }

    /// Bytes written to storage, including by the children that it has reaped.
    pub fn read_written_bytes(&self) -> u64 {
        sum_fields(self.pid, "io", &["write_bytes"]).unwrap_or(0)
    }
}

pub(crate) fn read_all_processes() -> impl Iterator<Item = Process> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| Process::read(entry.file_name().to_str()?.parse().ok()?))
}

pub(crate) fn read_total_memory_bytes() -> u64 {
    let meminfo = fs::read_to_string("/proc/meminfo").unwrap_or_default();
    find_field(&meminfo, "MemTotal").and_then(|value| value.parse::<u64>().ok()).unwrap_or(0) << 10
}

fn sum_fields(pid: i32, file_name: &str, keys: &[&str]) -> Option<u64> {
    let bytes = fs::read(format!("/proc/{pid}/{file_name}")).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    keys.iter().map(|key| find_field(&text, key)?.parse::<u64>().ok()).sum()
}

/// Returns the first word of the value in a `KEY: VALUE` line.
pub(crate) fn find_field<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':')?.split_ascii_whitespace().next())
}

/// Maps each process to the child of the host that it descends from. All sandboxes share it, and a
/// process is read once: a launcher adopts orphans, so the mapping never changes.
#[derive(Default)]
struct AncestryIndex {
    /// The PID that the kernel allocated last, as of the previous complete scan.
    last_pid: Option<String>,
    entries: HashMap<i32, Ancestry>,
}

#[derive(Clone, Copy)]
struct Ancestry {
    /// The inode of `/proc/PID`, which changes when the PID is reused.
    inode: u64,
    launcher_pid: Option<i32>,
}

impl AncestryIndex {
    fn refresh(&mut self) {
        let loadavg = fs::read_to_string("/proc/loadavg").unwrap_or_default();
        let last_pid = loadavg.split_ascii_whitespace().nth(4).map(String::from);
        if last_pid.is_some() && last_pid == self.last_pid {
            return;
        }
        let previous_entries = std::mem::take(&mut self.entries);
        let mut new_processes = HashMap::new();
        for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
            let Some(pid) = entry.file_name().to_str().and_then(|name| name.parse().ok()) else { continue };
            if let Some(ancestry) = previous_entries.get(&pid).filter(|known| known.inode == entry.ino()) {
                self.entries.insert(pid, *ancestry);
            } else if let Some(process) = Process::read(pid) {
                new_processes.insert(pid, (entry.ino(), process.parent_pid));
            }
        }
        // A PID is allocated before its process is listed, so only a scan that finds nothing new is final.
        self.last_pid = last_pid.filter(|_| new_processes.is_empty());

        let host_pid = rustix::process::getpid().as_raw_pid();
        for (&pid, &(inode, _)) in &new_processes {
            let ancestors = std::iter::successors(Some(pid), |pid| Some(new_processes.get(pid)?.1));
            let (mut child_pid, mut launcher_pid) = (pid, None);
            for ancestor_pid in ancestors.skip(1).take(new_processes.len()) {
                launcher_pid = match self.entries.get(&ancestor_pid) {
                    _ if ancestor_pid == host_pid => Some(child_pid),
                    ancestry => ancestry.and_then(|ancestry| ancestry.launcher_pid),
                };
                if launcher_pid.is_some() || self.entries.contains_key(&ancestor_pid) {
                    break;
                }
                child_pid = ancestor_pid;
            }
            // If an ancestor exited during the scan, the next scan reads the adopted process again.
            let top_parent_pid = new_processes.get(&child_pid).map(|(_, parent_pid)| *parent_pid);
            if launcher_pid.is_some() || top_parent_pid.is_some() || child_pid == 0 {
                self.entries.insert(pid, Ancestry { inode, launcher_pid });
            }
        }
    }
}

/// Returns the launcher and its descendants.
pub(crate) fn read_process_tree(launcher_pid: i32) -> Vec<Process> {
    static INDEX: LazyLock<Mutex<AncestryIndex>> = LazyLock::new(Mutex::default);
    let mut index = INDEX.lock();
    index.refresh();
    let members = index.entries.iter().filter(|(_, ancestry)| ancestry.launcher_pid == Some(launcher_pid));
    let pids: Vec<_> = members.map(|(pid, _)| *pid).collect();
    drop(index);
    pids.into_iter().filter_map(Process::read).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn process_name_does_not_affect_stat_fields(name in "[()S0-9 \n]{0,15}") {
            let stat = format!("71 ({name}) S 70 69 68 0 -1 4194304 90 0 0 0 1 2 3 4 20 0 5 0 600 8192 7 0");
            let expected = Process {
                pid: 71,
                name,
                parent_pid: 70,
                group_id: 69,
                session_id: 68,
                cpu_ticks: 10,
                thread_count: 5,
                start_time: 600,
                resident_pages: 7,
            };
            prop_assert_eq!(Process::parse(71, &stat), Some(expected));
        }
    }
}
