//! The `interactions` block: who answers a permission request, a question or a sign-in, and the timeouts.

use a2a_host_contract::Interaction;
use a2a_host_contract::tool_call::{NETWORK_TOOL, is_network_tool, is_shell_tool};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::checks::{YEAR_MS, check_range, require};
use crate::error::CheckResult;

/// A command prefix is compared with words after quote removal, so it has no shell syntax.
const SHELL_METACHARACTERS: &str = "*?[]{}()<>|&;$`'\"\\\n";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct InteractionSettings {
    pub mode: InteractionMode,
    /// How long a paused task waits for its answer. 0 is unlimited.
    pub timeout_ms: u64,
    /// The timeout for a sign-in. Defaults to `timeoutMs`.
    pub auth_timeout_ms: Option<u64>,
    pub on_timeout: OnTimeout,
    /// How long connections to a blocked origin wait for the caller's answer before they are refused.
    pub origin_hold_ms: u64,
    /// The first matching rule answers instead of the caller.
    pub auto_answer: Vec<AnswerRule>,
}

impl Default for InteractionSettings {
    fn default() -> Self {
        Self {
            mode: InteractionMode::Ask,
            timeout_ms: 86_400_000,
            auth_timeout_ms: None,
            on_timeout: OnTimeout::Fail,
            origin_hold_ms: 30_000,
            auto_answer: Vec::new(),
        }
    }
}

/// How a request that no rule answers is handled.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum InteractionMode {
    Ask,
    /// The request is declined.
    Auto,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum OnTimeout {
    Fail,
    Deny,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AnswerRule {
    #[serde(rename = "match")]
    pattern: RulePattern,
    pub answer: AutoAnswer,
}

/// Each list that is set must contain the request's value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RulePattern {
    kind: Option<Vec<RequestKind>>,
    tool: Option<Vec<String>>,
    /// Prefixes of shell commands, such as `npm test`.
    #[serde(skip_serializing_if = "Option::is_none")]
    command: Option<Vec<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
enum RequestKind {
    Permission,
    Question,
    Auth,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum AutoAnswer {
    /// `allow` and `deny` match only a permission request.
    Allow,
    Deny,
    /// Matches a question whose prompts all have options.
    FirstOption,
    /// Matches any request.
    Decline,
}

impl AnswerRule {
    /// Whether every condition except `match.command` matches. No rule can allow a network origin.
    pub fn applies_to(&self, interaction: &Interaction) -> bool {
        match interaction {
            Interaction::Permission { tool, .. } => {
                self.accepts_kind(RequestKind::Permission) && self.accepts_tool(tool)
            }
            Interaction::Question { prompts } => {
                let has_options = prompts.iter().all(|prompt| !prompt.options.is_empty());
                self.accepts_kind(RequestKind::Question)
                    && (has_options || self.answer == AutoAnswer::Decline)
            }
            Interaction::Auth { .. } => self.accepts_kind(RequestKind::Auth),
        }
    }

    /// The words of each entry of `match.command`.
    pub fn list_command_prefixes(&self) -> Option<Vec<Vec<&str>>> {
        Some(
            self.pattern.command.as_ref()?.iter().map(|prefix| prefix.split_whitespace().collect()).collect(),
        )
    }

    fn accepts_kind(&self, kind: RequestKind) -> bool {
        let RulePattern { kind: kinds, tool, command } = &self.pattern;
        let takes_answer = match self.answer {
            AutoAnswer::Allow | AutoAnswer::Deny => kind == RequestKind::Permission,
            AutoAnswer::FirstOption => kind == RequestKind::Question,
            AutoAnswer::Decline => true,
        };
        takes_answer
            && kinds.as_ref().is_none_or(|kinds| kinds.contains(&kind))
            && (kind == RequestKind::Permission || (tool.is_none() && command.is_none()))
    }

    fn accepts_tool(&self, tool: &str) -> bool {
        self.pattern.tool.as_ref().is_none_or(|tools| tools.iter().any(|listed| listed == tool))
            && (self.pattern.command.is_none() || is_shell_tool(tool))
            && !(self.answer == AutoAnswer::Allow && is_network_tool(tool))
    }

    /// Whether this rule gives the opposite answer to every request that `later` is written for.
    fn overrides(&self, later: &Self) -> bool {
        let is_denial = |rule: &Self| matches!(rule.answer, AutoAnswer::Deny | AutoAnswer::Decline);
        let covers_tools = match &later.pattern.tool {
            Some(tools) => tools.iter().all(|tool| self.accepts_tool(tool)),
            None => {
                self.pattern.tool.is_none()
                    && (!later.accepts_tool(NETWORK_TOOL) || self.accepts_tool(NETWORK_TOOL))
            }
        };
        let covers_commands = match (self.list_command_prefixes(), later.list_command_prefixes()) {
            (None, _) => true,
            (Some(_), None) => false,
            (Some(own_prefixes), Some(later_prefixes)) => {
                later_prefixes.iter().all(|other| own_prefixes.iter().any(|prefix| other.starts_with(prefix)))
            }
        };
        is_denial(self) != is_denial(later)
            && self.answer != AutoAnswer::FirstOption
            && RequestKind::ALL.into_iter().all(|kind| !later.accepts_kind(kind) || self.accepts_kind(kind))
            && covers_tools
            && covers_commands
    }

    /// Refuses a rule, or an entry of one, that can never match.
    fn validate(&self, key: &str) -> CheckResult {
        let RulePattern { tool: tools, command: commands, .. } = &self.pattern;
        require(
            key,
            RequestKind::ALL.into_iter().any(|kind| self.accepts_kind(kind)),
            "it can never match: `tool`, `command`, `allow` and `deny` need the kind permission, and `firstOption` \
             the kind question",
        )?;
        for (field, entries) in [("tool", tools), ("command", commands)] {
            let is_non_empty = |entries: &Vec<String>| {
                !entries.is_empty() && entries.iter().all(|entry| !entry.trim().is_empty())
            };
            require(
                &format!("{key}.match.{field}"),
                entries.as_ref().is_none_or(is_non_empty),
                "an empty value never matches",
            )?;
        }
        for tool in tools.iter().flatten() {
            let check = |condition, reason| {
                require(
                    &format!("{key}.match.tool"),
                    condition,
                    &format!("{tool:?} can never match: {reason}"),
                )
            };
            check(
                !tool.contains(['(', ')', '*']) && tool.trim() == tool,
                "`tool` is an exact name. To match a command, write its prefix, as in command = \"npm test\"",
            )?;
            check(
                commands.is_none() || is_shell_tool(tool),
                "it is not a shell tool, so it has no `command`",
            )?;
            check(
                self.accepts_tool(tool),
                "no rule allows an origin. Add the origin to the backend's grants.http",
            )?;
        }
        for command in commands.iter().flatten() {
            let has_assignment =
                command.split_whitespace().next().is_some_and(|program| program.contains('='));
            require(
                &format!("{key}.match.command"),
                !has_assignment && !command.contains(|character| SHELL_METACHARACTERS.contains(character)),
                &format!(
                    "{command:?} can never match: write the first words of one command, such as \"npm test\", \
                     without wildcards, quotes, assignments or operators"
                ),
            )?;
        }
        Ok(())
    }
}

impl RequestKind {
    const ALL: [Self; 3] = [Self::Permission, Self::Question, Self::Auth];
}

impl InteractionSettings {
    pub(crate) fn validate(&self) -> CheckResult {
        check_range("interactions.timeoutMs", self.timeout_ms, 0, YEAR_MS)?;
        check_range("interactions.authTimeoutMs", self.auth_timeout_ms.unwrap_or(0), 0, YEAR_MS)?;
        check_range("interactions.originHoldMs", self.origin_hold_ms, 0, YEAR_MS)?;
        for (index, rule) in self.auto_answer.iter().enumerate() {
            let key = format!("interactions.autoAnswer[{index}]");
            rule.validate(&key)?;
            for (earlier_index, earlier) in self.auto_answer[..index].iter().enumerate() {
                let reason = format!(
                    "it can never match, because interactions.autoAnswer[{earlier_index}] answers first. Move it before that rule"
                );
                require(&key, !earlier.overrides(rule), &reason)?;
            }
        }
        Ok(())
    }
}
