/// The Codex features that the plugin disables, and that `configOverrides` cannot enable.
pub const DISABLED_FEATURES: [&str; 9] = [
    // These call services other than the model.
    "plugins",
    "apps",
    // These run code without approval: hooks, the agent's shell profile, a skill's dependencies, and input
    // to an approved interactive shell.
    "hooks",
    "shell_snapshot",
    "skill_mcp_dependency_install",
    "unified_exec_tty",
    // A subagent would load rules that the agent has written since startup.
    "multi_agent",
    // A goal starts turns outside any task.
    "goals",
    // Otherwise an unreachable model is retried without limit.
    "unbounded_connection_retries",
];
