//! Prompts the user at the terminal for the answer to a paused task.

use std::io;

use a2a_host_domain::contract::tool_call::NETWORK_TOOL;
use a2a_host_domain::contract::{Interaction, Prompt};
use anyhow::Result;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::client::json::{iter_array, join_text_parts};
use crate::terminal::{Terminal, with_terminal};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct InputRequest {
    interaction_id: String,
    interaction: Interaction,
    #[serde(default)]
    options: Vec<AnswerOption>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct AnswerOption {
    option_id: String,
    label: String,
}

/// The keyword and option id of each approval that covers more than one call. A keyword's initial also selects it.
const PERSISTENT_OPTIONS: [(&str, &str); 2] =
    [("conversation", "allow_conversation"), ("always", "allow_always")];

/// The message part that answers the status `message`. None if there is no terminal.
pub async fn prompt_for_answer(message: Value) -> Result<Option<Value>> {
    with_terminal(move |terminal| read_answer(terminal, &message)).await
}

fn read_answer(terminal: &mut Terminal, message: &Value) -> io::Result<Value> {
    let request =
        iter_array(&message["parts"]).find_map(|part| InputRequest::deserialize(&part["data"]).ok());
    let Some(InputRequest { interaction_id, interaction, options }) = request else {
        return Ok(json!({ "text": terminal.prompt_line(&format!("{}\n> ", join_text_parts(message)))? }));
    };
    match interaction {
        Interaction::Permission { tool, input } => {
            // The input is shown in full and as JSON, so that it cannot spoof the prompt.
            let question = match tool.as_str() {
                NETWORK_TOOL => format!("Allow connections to {} for this task?", input["origin"]),
                _ => format!("Allow {} with {input:#}?", json!(tool)),
            };
            ask_permission(terminal, &question, &interaction_id, &options)
        }
        Interaction::Question { prompts } => {
            let mut answers = Map::new();
            for prompt in prompts {
                let choice = prompt_for_choice(terminal, &prompt)?;
                answers.insert(prompt.text, choice.into());
            }
            Ok(json!({ "data": { "interactionId": interaction_id, "answers": answers } }))
        }
        Interaction::Auth { text, url } => {
            let typed = terminal
                .prompt_line(&format!("{text}\n{}\nPress Enter when done. ", url.unwrap_or_default()))?;
            Ok(json!({ "text": if typed.is_empty() { "done" } else { &typed } }))
        }
    }
}

/// Repeats the prompt until the answer is one of the options.
fn ask_permission(
    terminal: &mut Terminal,
    question: &str,
    interaction_id: &str,
    options: &[AnswerOption],
) -> io::Result<Value> {
    let find_option =
        |(word, option_id)| Some((word, options.iter().find(|option| option.option_id == option_id)?));
    let offered: Vec<(&str, _)> = PERSISTENT_OPTIONS.into_iter().filter_map(find_option).collect();
    let menu: String = offered.iter().map(|(word, option)| format!("\n  {word}: {}", option.label)).collect();
    let mut prompt = format!("{question} [y/N]{menu}{}", if menu.is_empty() { " " } else { "\n> " });
    loop {
        let typed = terminal.prompt_line(&prompt)?;
        let (keyword, reason) = typed.split_once([':', ',']).unwrap_or((&typed, ""));
        let persistent =
            offered.iter().find(|(word, _)| [*word, &word[..1]].contains(&typed.to_lowercase().as_str()));
        let option_id = match (keyword.to_lowercase().as_str(), reason.trim()) {
            ("y" | "yes", "") => "allow",
            ("" | "n" | "no", "") => "deny",
            ("n" | "no", _) => return Ok(json!({ "text": typed })),
            _ if let Some((_, option)) = persistent => &option.option_id,
            _ => {
                let words: String = offered.iter().map(|(word, _)| format!("{word}, ")).collect();
                prompt = format!("Answer yes, {words}no, or \"no: REASON\" to tell the agent why: ");
                continue;
            }
        };
        return Ok(json!({ "data": { "interactionId": interaction_id, "optionId": option_id } }));
    }
}

fn prompt_for_choice(terminal: &mut Terminal, Prompt { text, options }: &Prompt) -> io::Result<String> {
    let menu: String =
        options.iter().zip(1..).map(|(option, number)| format!("  {number}. {option}\n")).collect();
    let mut typed = terminal.prompt_line(&format!("{text}\n{menu}> "))?;
    while typed.is_empty() {
        typed = terminal.prompt_line("> ")?;
    }
    let numbered_option = typed.parse::<usize>().ok().and_then(|number| options.get(number.checked_sub(1)?));
    Ok(numbered_option.filter(|_| !options.contains(&typed)).cloned().unwrap_or(typed))
}
