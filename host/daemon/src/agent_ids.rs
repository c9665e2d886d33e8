//! The id under which an agent's tasks and conversations are stored.
//!
//! An agent's name defaults to its file name. If the name were the id, renaming the file or adding a second agent
//! would hide the stored tasks, so `agents.json` in the data directory maps agents to stable ids.

use std::io;
use std::path::Path;

use a2a_host_config::Agent;
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::data_dir::DataDir;

const FILE_NAME: &str = "agents.json";

/// Every agent that was served from the data directory, the most recent last.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct AgentIdTable {
    agents: Vec<Entry>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Entry {
    id: String,
    name: String,
    file: Option<String>,
    /// Whether it was last served as the only agent.
    #[serde(rename = "alone")]
    is_only_agent: bool,
}

/// Whether a configured agent is the agent of an entry.
type MatchRule<'a> = &'a dyn Fn(&Agent, &Entry) -> bool;

impl Entry {
    fn is_file_missing(&self) -> bool {
        self.file.as_ref().is_some_and(|file| !Path::new(file).exists())
    }
}

impl AgentIdTable {
    pub fn read(data_dir: &DataDir) -> Result<Self> {
        let path = data_dir.path().join(FILE_NAME);
        match std::fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Self::default()),
            read => read
                .and_then(|bytes| Ok(serde_json::from_slice(&bytes)?))
                .with_context(|| format!("cannot read {}", path.display())),
        }
    }

    pub fn write(&self, data_dir: &DataDir) -> Result<()> {
        data_dir.write_json(FILE_NAME, self).map(drop)
    }

    /// The id of each agent, in order.
    pub fn assign_ids(&mut self, agents: &[Agent]) -> Vec<String> {
        let is_only_agent = agents.len() == 1;
        let latest_id = self.agents.last().map(|entry| entry.id.clone());
        let rules: [MatchRule<'_>; 4] = [
            &|agent, entry| agent.settings.name.as_ref() == Some(&entry.name),
            &|agent, entry| get_canonical_path(agent) == entry.file,
            // The file was moved, or converted to another format.
            &|agent, entry| agent.name == entry.name && entry.is_file_missing(),
            // The file was renamed. With several agents, this heuristic could give one agent the tasks of another.
            &|agent, entry| {
                let is_successor =
                    is_only_agent && entry.is_only_agent && latest_id.as_ref() == Some(&entry.id);
                is_successor && agent.settings.file.is_some() && entry.is_file_missing()
            },
        ];
        let mut ids = vec![None; agents.len()];
        for rule in rules {
            for (index, agent) in agents.iter().enumerate() {
                let is_unassigned = |entry: &&Entry| !ids.contains(&Some(entry.id.clone()));
                if ids[index].is_none() {
                    let matched =
                        self.agents.iter().rev().filter(is_unassigned).find(|entry| rule(agent, entry));
                    ids[index] = matched.map(|entry| entry.id.clone());
                }
            }
        }
        let record_agent = |(agent, id): (&Agent, Option<String>)| {
            let id = id.unwrap_or_else(|| self.find_unused_id(&agent.name));
            self.agents.retain(|entry| entry.id != id);
            self.agents.push(Entry {
                id: id.clone(),
                name: agent.name.clone(),
                file: get_canonical_path(agent),
                is_only_agent,
            });
            id
        };
        agents.iter().zip(ids).map(record_agent).collect()
    }

    fn find_unused_id(&self, name: &str) -> String {
        let (mut id, mut suffix) = (name.to_owned(), 1);
        while self.agents.iter().any(|entry| entry.id == id) {
            suffix += 1;
            id = format!("{name}-{suffix}");
        }
        id
    }
}

/// The canonical path of the agent's file. If the file is a symbolic link, the link's own name is kept.
fn get_canonical_path(agent: &Agent) -> Option<String> {
    let file = agent.settings.file.as_deref()?;
    let resolved = || Some(file.parent()?.canonicalize().ok()?.join(file.file_name()?));
    Some(resolved().as_deref().unwrap_or(file).display().to_string())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use a2a_host_config::ConfigSources;

    use super::*;

    #[test]
    fn agent_id_is_stable_and_never_assigned_to_another_agent() {
        let directory = tempfile::tempdir().unwrap();
        let get_path = |name: &str| directory.path().join(name);
        let mut table = AgentIdTable::default();
        let mut assign_ids = |files: &[&str]| {
            let paths: Vec<_> = files.iter().map(|name| get_path(name)).collect();
            paths.iter().filter(|path| !path.exists()).for_each(|path| fs::write(path, "{}").unwrap());
            table.assign_ids(&ConfigSources { paths, ..ConfigSources::default() }.load().unwrap().agents)
        };
        let rename = |from, to| fs::rename(get_path(from), get_path(to)).unwrap();
        fs::create_dir(get_path("other")).unwrap();

        assert_eq!(assign_ids(&[]), ["default"]);
        assert_eq!(assign_ids(&["a.json"]), ["a"]);
        rename("a.json", "b.json");
        assert_eq!(assign_ids(&["b.json"]), ["a"], "renamed");
        assert_eq!(assign_ids(&["c.json", "other/../b.json"]), ["c", "a"], "joined by a second");
        assert_eq!(assign_ids(&["c.json"]), ["c"], "the only agent");
        assert_eq!(assign_ids(&["other/c.json"]), ["c-2"], "same name in another directory");
        rename("b.json", "other/b.json");
        assert_eq!(assign_ids(&["other/b.json", "c.json"]), ["a", "c"], "moved");
        rename("other/b.json", "d.json");
        assert_eq!(assign_ids(&["d.json", "c.json"]), ["d", "c"], "no guess among several");
        fs::write(get_path("d.json"), r#"{"name": "b"}"#).unwrap();
        assert_eq!(assign_ids(&["d.json", "c.json"]), ["a", "c"], "reclaimed by name");
        assert_eq!(assign_ids(&[]), ["default"]);
    }
}
