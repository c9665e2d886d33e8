//! Answers input requests on the caller's behalf, according to the `interactions` settings.

use std::sync::Arc;

use a2a_host_approval::{Match, Script};
use a2a_host_config::{AutoAnswer, InteractionMode, Settings};
use a2a_host_domain::contract::Interaction;
use a2a_host_domain::contract::tool_call::{get_shell_script, is_network_tool, is_shell_tool};
use a2a_host_domain::executor::{InputResponse, PendingInput, TurnError, is_read_only};
use a2a_host_domain::{Content, Json, Message, Part, TaskHeader};
use async_trait::async_trait;
use serde_json::{Map, Value, json};

use crate::compat::omniroute::UNATTENDED_REASON;
use crate::task::TaskData;
use crate::trace::Tracer;

const NON_INTERACTIVE_REASON: &str = "Nobody can be asked in this task. Go on without it.";
const NOT_OPERATOR_REASON: &str =
    "Only an operator can approve an origin, and this task's caller is not one.";

pub(super) struct AutoResponse {
    pub response: InputResponse,
    /// The setting that decided.
    rule: String,
}

/// The result of `interactions.autoAnswer` for one request.
pub(super) enum RuleOutcome {
    Decided(AutoResponse),
    /// For a shell tool, the script holds the commands that no rule allows.
    Undecided(Option<Script>),
    /// A rule that denies a command may match, so only the caller can allow the call.
    NeedsCaller,
}

impl AutoResponse {
    pub fn allow(rule: impl Into<String>) -> Self {
        let message = build_message("yes", &json!({ "optionId": "allow" }));
        Self { response: InputResponse { accepted: true, message }, rule: rule.into() }
    }

    fn decline(rule: impl Into<String>, reason: &str) -> Self {
        Self {
            response: InputResponse { accepted: false, message: build_decline_message(reason) },
            rule: rule.into(),
        }
    }

    /// The first matching rule decides. In a script, the rules are applied to each command.
    pub fn apply_rules(interaction: &Interaction, settings: &Settings) -> RuleOutcome {
        let mut script = match interaction {
            Interaction::Permission { tool, input } if is_shell_tool(tool) => {
                Some(get_shell_script(tool, input).map_or_else(Script::unparsed, Script::parse))
            }
            _ => None,
        };
        let mut may_be_denied = false;
        let rules = settings.interactions.auto_answer.iter().enumerate();
        for (index, rule) in rules.filter(|(_, rule)| rule.applies_to(interaction)) {
            let is_allowing = rule.answer == AutoAnswer::Allow;
            let outcome = match (rule.list_command_prefixes(), &mut script) {
                _ if is_allowing && may_be_denied => return RuleOutcome::NeedsCaller,
                (None, _) => Match::Yes,
                (Some(_), None) => Match::No,
                (Some(prefixes), Some(script)) if is_allowing => {
                    prefixes.iter().for_each(|prefix| script.allow_prefix(prefix));
                    if script.is_allowed() { Match::Yes } else { Match::No }
                }
                (Some(prefixes), Some(script)) => {
                    prefixes.iter().map(|prefix| script.find_prefix(prefix)).fold(Match::No, Match::max)
                }
            };
            may_be_denied |= outcome == Match::Unknown;
            if outcome == Match::Yes {
                let name = format!("interactions.autoAnswer[{index}]");
                return RuleOutcome::Decided(Self::from_rule(rule.answer, name, interaction));
            }
        }
        if may_be_denied { RuleOutcome::NeedsCaller } else { RuleOutcome::Undecided(script) }
    }

    fn from_rule(answer: AutoAnswer, rule: String, interaction: &Interaction) -> Self {
        match (answer, interaction) {
            (AutoAnswer::Allow, _) => Self::allow(rule),
            (AutoAnswer::FirstOption, Interaction::Question { prompts }) => {
                let chosen =
                    || prompts.iter().filter_map(|prompt| Some((&prompt.text, prompt.options.first()?)));
                let text = chosen().map(|(_, option)| option.as_str()).collect::<Vec<_>>().join("\n");
                let answers: Map<_, _> =
                    chosen().map(|(prompt, option)| (prompt.clone(), json!(option))).collect();
                let message = build_message(&text, &json!({ "answers": answers }));
                Self { response: InputResponse { accepted: true, message }, rule }
            }
            _ => Self::decline(rule, "The operator's rules do not allow this."),
        }
    }

    /// Any caller can start a read-only conversation, but only an operator's is a context build.
    pub fn allow_in_context_build(tool: &str, settings: &Settings, task: &TaskHeader) -> Option<Self> {
        let is_listed = settings.context.allow.iter().any(|listed| listed == tool) && !is_network_tool(tool);
        (is_listed && task.operator && is_read_only(&task.context_id)).then(|| Self::allow("context.allow"))
    }

    /// None if the task can pause for the caller's response.
    pub fn decline_if_non_interactive(
        interaction: &Interaction,
        settings: &Settings,
        task: &TaskHeader,
    ) -> Option<Self> {
        let is_origin = matches!(interaction, Interaction::Permission { tool, .. } if is_network_tool(tool));
        let (rule, reason) = match settings.interactions.mode {
            _ if is_origin && !task.operator => ("operator-only", NOT_OPERATOR_REASON),
            InteractionMode::Auto => ("interactions.mode", NON_INTERACTIVE_REASON),
            InteractionMode::Ask if is_read_only(&task.context_id) => ("read-only", NON_INTERACTIVE_REASON),
            InteractionMode::Ask if task.unattended => ("unattended", UNATTENDED_REASON),
            InteractionMode::Ask => return None,
        };
        Some(Self::decline(rule, reason))
    }

    pub fn record_trace(&self, tracer: &Tracer<'_>, data: &mut TaskData, interaction: &Interaction) {
        tracer.record_auto_response(data, interaction, self.response.accepted, &self.rule);
    }
}

#[async_trait]
impl PendingInput for AutoResponse {
    async fn wait_for_response(&self) {}

    fn get_response(&self) -> Option<Result<InputResponse, TurnError>> {
        Some(Ok(self.response.clone()))
    }
}

/// Declines the shown request after its timeout, and returns whether that succeeded.
pub(crate) fn decline_timed_out_request(data: &mut TaskData, tracer: &Tracer<'_>, reason: &str) -> bool {
    let Some(interaction) = data.inputs.get_shown_interaction() else { return false };
    let is_declined = data.apply_input_response(build_decline_message(reason)).is_ok();
    if is_declined {
        tracer.record_auto_response(data, &interaction, false, "interactions.onTimeout");
    }
    is_declined
}

fn build_decline_message(reason: &str) -> Arc<Message> {
    build_message(reason, &json!({ "declined": true }))
}

fn build_message(text: &str, data: &Value) -> Arc<Message> {
    let data = Json::encode(data).map(|data| Part::new(Content::Data(data)));
    Arc::new(Message::from_agent([Part::text(text)].into_iter().chain(data).collect()))
}
