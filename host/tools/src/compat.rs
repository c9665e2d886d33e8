//! Conventions that vendors' coding agents define.

/// The files in which a repository gives instructions to coding agents. `CLAUDE.md` is Claude Code's.
pub const INSTRUCTION_FILE_NAMES: [&str; 2] = ["AGENTS.md", "CLAUDE.md"];

/// The file that describes an Agent Skills directory.
pub const SKILL_FILE_NAME: &str = "SKILL.md";

/// OpenAI allows 64 characters. The longest prefix that a vendor adds to a tool's name is `mcp__SERVER__`.
pub const MAX_TOOL_NAME_LENGTH: usize = 64 - "mcp____".len() - a2a_host_config::SUB_AGENT_SERVER.len();
