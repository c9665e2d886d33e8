//! Partitions a launcher's descendants into the agent and the commands that the agent runs.

use std::collections::{BTreeMap, HashMap};

use crate::procfs::Process;

const SHELL_NAMES: [&str; 6] = ["sh", "bash", "dash", "zsh", "ksh", "fish"];

/// Identifies a command across samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum CommandId {
    Session(i32),
    Group(i32),
    /// A shell in the agent's process group, by PID.
    Shell(i32),
    /// The orphans in the agent's process group, by its ID.
    Orphans(i32),
}

#[derive(Default)]
pub(super) struct ProcessSnapshot {
    /// The launchers and each namespace's init process, which accumulate reaped processes' counters.
    pub reapers: Vec<Process>,
    /// The programs that the plugin started, and their descendants that belong to no command.
    pub agent: Vec<Process>,
    pub program_pids: Vec<i32>,
    /// Each process follows its parent.
    pub commands: BTreeMap<CommandId, Vec<Process>>,
}

impl ProcessSnapshot {
    /// A command starts at a process that is a shell, an orphan, or outside the program's process group.
    pub fn add_tree(&mut self, launcher_pid: i32, processes: Vec<Process>) {
        let mut children_by_parent: HashMap<i32, Vec<Process>> = HashMap::new();
        for process in processes {
            match process.pid == launcher_pid {
                true => self.reapers.push(process),
                false => children_by_parent.entry(process.parent_pid).or_default().push(process),
            }
        }
        let mut take_children = |pid| {
            let mut children = children_by_parent.remove(&pid).unwrap_or_default();
            children.sort_by_key(|child| (child.start_time, child.pid));
            children
        };
        let mut roots = take_children(launcher_pid);
        // The program calls `setsid`, so only init shares the launcher's session.
        if let Some(init) = roots.pop_if(|root| root.session_id == launcher_pid) {
            roots = take_children(init.pid);
            self.reapers.push(init);
        }
        let Some(program) = roots.first().cloned() else { return };
        self.program_pids.push(program.pid);

        let find_command_id = |process: &Process| {
            if process.session_id != program.session_id {
                Some(CommandId::Session(process.session_id))
            } else if process.group_id != program.group_id {
                Some(CommandId::Group(process.group_id))
            } else if process.pid == program.pid {
                None
            } else if process.parent_pid == program.parent_pid {
                Some(CommandId::Orphans(process.group_id))
            } else {
                SHELL_NAMES.contains(&process.name.as_str()).then_some(CommandId::Shell(process.pid))
            }
        };
        let mut stack: Vec<_> = roots.into_iter().rev().map(|root| (root, None)).collect();
        while let Some((process, parent_command_id)) = stack.pop() {
            let command_id = parent_command_id.or_else(|| find_command_id(&process));
            stack.extend(take_children(process.pid).into_iter().rev().map(|child| (child, command_id)));
            match command_id {
                Some(command_id) => self.commands.entry(command_id).or_default().push(process),
                None => self.agent.push(process),
            }
        }
    }

    /// Excludes the reapers.
    pub fn iter_processes(&self) -> impl Iterator<Item = &Process> {
        self.agent.iter().chain(self.commands.values().flatten())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each row is a PID, a name, a parent PID, a group ID and a session ID. The launcher's PID is 10.
    fn partition_rows(rows: &[(i32, &str, i32, i32, i32)]) -> (Vec<i32>, Vec<Vec<i32>>) {
        let processes = rows.iter().map(|&(pid, name, parent_pid, group_id, session_id)| Process {
            pid,
            name: name.into(),
            parent_pid,
            group_id,
            session_id,
            ..Process::default()
        });
        let mut snapshot = ProcessSnapshot::default();
        snapshot.add_tree(10, processes.rev().collect());
        let list_pids = |processes: &Vec<Process>| processes.iter().map(|process| process.pid).collect();
        (list_pids(&snapshot.agent), snapshot.commands.values().map(list_pids).collect())
    }

    #[test]
    fn wrapper_and_native_binary_are_both_the_agent() {
        let (agent, commands) = partition_rows(&[
            (10, "exe", 1, 10, 10),
            (11, "exe", 10, 10, 10),
            (12, "node", 11, 12, 12),
            (13, "codex", 12, 12, 12),
            (20, "bash", 13, 20, 20),
            (21, "cargo", 20, 21, 21),
            (22, "orphan", 11, 20, 20),
            (30, "make", 13, 30, 12),
        ]);
        assert_eq!((agent, commands), (vec![12, 13], vec![vec![20, 21, 22], vec![30]]));
    }

    #[test]
    fn shells_and_orphans_in_the_agent_group_are_commands() {
        let (agent, commands) = partition_rows(&[
            (10, "exe", 1, 10, 10),
            (12, "sh", 10, 12, 12),
            (20, "sh", 12, 12, 12),
            (21, "make", 20, 12, 12),
            (30, "sleep", 10, 12, 12),
            (31, "sleep", 10, 12, 12),
        ]);
        assert_eq!((agent, commands), (vec![12], vec![vec![20, 21], vec![30, 31]]));
    }
}
