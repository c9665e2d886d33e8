//! The list of tools, and the generation of their names.

use std::collections::BTreeMap;
use std::sync::Arc;

use a2a_host_contract::Skill;
use a2a_host_domain::executor::{Backend, BackendSet};
use aws_lc_rs::digest::{SHA256, digest};
use futures::future::join_all;
use rmcp::model::Tool;
use serde_json::{Value, json};

use super::peer::{LOCAL_PEER_NAME, RemotePeer};
use crate::compat::MAX_TOOL_NAME_LENGTH;

/// Replaces the skill id in the name of a tool that selects no skill.
const DEFAULT_SKILL_NAME: &str = "message";
/// A card's text goes into every prompt, so these limit what a third-party card can add.
const MAX_SKILLS: usize = 64;
const MAX_DESCRIPTION_CHARS: usize = 1000;

/// The tools that operate on an existing task.
#[derive(Clone, Copy, PartialEq)]
pub enum TaskTool {
    Status,
    Result,
    Cancel,
}

impl TaskTool {
    const ALL: [Self; 3] = [Self::Status, Self::Result, Self::Cancel];

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|tool| tool.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Status => "task_status",
            Self::Result => "task_result",
            Self::Cancel => "task_cancel",
        }
    }

    fn description(self) -> &'static str {
        match self {
            Self::Status => "Returns the status of another agent's task, without waiting.",
            Self::Result => "Waits a limited time for another agent's task, and returns its answer.",
            Self::Cancel => "Cancels another agent's task.",
        }
    }
}

/// The recipient of a tool's message.
#[derive(Clone, PartialEq)]
pub struct Target {
    pub peer: String,
    pub skill: Option<String>,
}

/// The target and description of each tool, by name. No tool is ever removed, because a program keeps calling the
/// tools that it first listed.
#[derive(Default)]
pub struct Catalog(BTreeMap<String, (Target, String)>);

/// The agent's skills that are served by a plugin other than `backend`.
pub fn list_local_skills(backend_set: &BackendSet, backend: &str) -> Vec<Skill> {
    // `skills.x` and `backends.x` are different entries.
    let is_caller = |plugin: &Arc<dyn Backend>| match backend_set.backends.get(backend) {
        Some(caller) => Arc::ptr_eq(caller, plugin),
        None => plugin.info().name == backend,
    };
    let is_callable =
        |skill: &&Skill| backend_set.skills.get(&*skill.id).is_some_and(|plugin| !is_caller(plugin));
    backend_set.list_offered_skills().filter(is_callable).cloned().collect()
}

/// Returns every target with its description for the model.
pub async fn discover_targets(remotes: &[Arc<RemotePeer>], local_skills: &[Skill]) -> Vec<(Target, String)> {
    let describe_skill = |peer: &str, skill: &Skill, prefix: &str| {
        let target = Target { peer: peer.into(), skill: Some(skill.id.clone()) };
        (target, format!("{prefix}{}: {}", skill.name, skill.description))
    };
    let mut targets: Vec<_> =
        local_skills.iter().map(|skill| describe_skill(LOCAL_PEER_NAME, skill, "")).collect();
    let cards = join_all(remotes.iter().map(RemotePeer::get_cached_card)).await;
    for (remote, card) in remotes.iter().zip(cards) {
        let name = &remote.settings.name;
        let prefix = format!("Sends a message to the agent {name}. ");
        let (description, skills) =
            card.as_ref().map_or(("", &[][..]), |card| (&card.description, &card.skills));
        targets.extend(skills.iter().take(MAX_SKILLS).map(|skill| describe_skill(name, skill, &prefix)));
        // An agent may do more than its skills list, and this tool exists even while the agent is unreachable.
        if skills.iter().all(|skill| skill.id != DEFAULT_SKILL_NAME) {
            targets.push((Target { peer: name.clone(), skill: None }, prefix + description));
        }
    }
    targets
}

impl Catalog {
    pub fn extend(&mut self, targets: Vec<(Target, String)>) {
        for (target, description) in targets {
            let peer = if target.peer == LOCAL_PEER_NAME { "skill" } else { &target.peer };
            let raw_name = format!("{peer}__{}", target.skill.as_deref().unwrap_or(DEFAULT_SKILL_NAME));
            let mut name = sanitize_tool_name(&raw_name);
            if self.get_target(&name).is_some_and(|existing| existing != target) {
                let hash = compute_short_hash(&json!([target.peer, target.skill]).to_string());
                name = sanitize_tool_name(&format!("ns{hash}__{raw_name}"));
            }
            self.0.insert(name, (target, description.trim().chars().take(MAX_DESCRIPTION_CHARS).collect()));
        }
    }

    pub fn get_target(&self, tool_name: &str) -> Option<Target> {
        self.0.get(tool_name).map(|(target, _)| target.clone())
    }

    pub fn list_tools(&self) -> Vec<Tool> {
        let string_schema = |description: &str| json!({ "type": "string", "description": description });
        let message_properties = json!({
            "message": string_schema("What to ask. The agent sees nothing else of your conversation."),
            "data": { "type": "object", "description": "Structured input, for a skill that takes some." },
            "sessionId": string_schema("From an earlier result, to continue that conversation."),
            "taskId": string_schema("From an earlier result, to answer a task that waits for input."),
        });
        let task_properties = json!({ "taskId": string_schema("From an earlier result.") });
        let message_tools = self
            .0
            .iter()
            .map(|(name, (_, description))| build_tool(name, description, &message_properties, "message"));
        let task_tools =
            TaskTool::ALL.map(|tool| build_tool(tool.name(), tool.description(), &task_properties, "taskId"));
        message_tools.chain(task_tools).collect()
    }
}

fn build_tool(name: &str, description: &str, properties: &Value, required: &str) -> Tool {
    let schema = json!({ "type": "object", "properties": properties, "required": [required] });
    Tool::new(name.to_owned(), description.to_owned(), rmcp::model::object(schema))
}

/// Returns a name that every provider's API accepts.
fn sanitize_tool_name(name: &str) -> String {
    let ascii = name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
    match ascii.len() > MAX_TOOL_NAME_LENGTH {
        true => format!("{}-{}", &ascii[..MAX_TOOL_NAME_LENGTH - 9], compute_short_hash(name)),
        false => ascii,
    }
}

fn compute_short_hash(text: &str) -> String {
    hex::encode(&digest(&SHA256, text.as_bytes()).as_ref()[..4])
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn each_skill_has_one_stable_valid_name(skills in prop::collection::btree_set("x{0,70}[ .é_]{1,2}", 1..8)) {
            let to_target = |id: &String| (Target { peer: "a".into(), skill: Some(id.clone()) }, String::new());
            let mut catalog = Catalog::default();
            catalog.extend(skills.iter().map(to_target).collect());
            catalog.extend(skills.iter().rev().map(to_target).collect());
            prop_assert_eq!(catalog.0.len(), skills.len());
            for name in catalog.0.keys() {
                prop_assert!("mcp__a2a-subagents__".len() + name.len() <= 64);
                prop_assert!(name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)));
            }
        }
    }
}
