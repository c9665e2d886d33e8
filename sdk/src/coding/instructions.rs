use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Memory, MemorySkill};

/// Whether the configured system prompt is appended to the program's default prompt or replaces it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum PromptMode {
    #[default]
    Append,
    Replace,
}

/// Builds the addition to a program's system prompt: the `configured` prompt, then `memory`. `read_natively`
/// names the repository files, such as `AGENTS.md`, that the program already loads.
pub fn instructions(configured: Option<&str>, memory: &Memory, read_natively: &[&str]) -> Option<String> {
    let mut sections: Vec<String> = configured.map(String::from).into_iter().collect();
    sections.extend(memory.instructions.clone());
    let is_native = |path: &str| path.rsplit('/').next().is_some_and(|name| read_natively.contains(&name));
    let files = memory.repository.iter().filter(|(path, _)| !is_native(path));
    sections.extend(files.map(|(name, text)| format!("# The repository's {name}\n\n{text}")));
    if !memory.skills.is_empty() {
        let format_skill = |skill: &MemorySkill| {
            format!("\n- {}: {} ({}/SKILL.md)", skill.name, skill.description, skill.path)
        };
        sections.push(format!(
            "# Skills\n\nWhen a task fits one of these skills, read its file first and follow it.\n{}",
            memory.skills.iter().map(format_skill).collect::<String>()
        ));
    }
    sections.extend(memory.sandbox.clone());
    sections.retain(|section| !section.trim().is_empty());
    (!sections.is_empty()).then(|| sections.join("\n\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn instructions_omit_natively_loaded_files() {
        assert_eq!(instructions(Some(" "), &Memory::default(), &[]), None);
        let memory = Memory {
            instructions: Some("Be brief.".into()),
            repository: [("AGENTS.md".into(), "Use tabs.".into()), ("CLAUDE.md".into(), "Test.".into())]
                .into(),
            skills: vec![MemorySkill {
                name: "log".into(),
                description: "Logs.".into(),
                path: "/s/log".into(),
            }],
            sandbox: Some("No network.".into()),
        };
        let text = instructions(Some("Review."), &memory, &["AGENTS.md"]).unwrap();
        assert!(text.starts_with("Review.\n\nBe brief.\n\n# The repository's CLAUDE.md\n\nTest."), "{text}");
        assert!(text.ends_with("- log: Logs. (/s/log/SKILL.md)\n\nNo network."), "{text}");
        assert!(!text.contains("tabs"), "{text}");
    }
}
