//! The conversation of one request, independent of the API's format.

use a2a_host_sdk::Role;
use a2a_host_sdk::prompt::{Input, Source};

/// Providers count a file's tokens by pixels or pages, so its byte size greatly overestimates them.
const MAX_FILE_WEIGHT: usize = 16 << 10;

pub struct Chat<'a> {
    pub model: &'a str,
    pub max_tokens: Option<u64>,
    pub system: Vec<String>,
    /// Oldest first. The last is the current message.
    messages: Vec<(Role, Vec<Input>)>,
    pub dropped_message_count: usize,
}

impl<'a> Chat<'a> {
    pub fn new(model: &'a str, max_tokens: Option<u64>, system_prompt: Option<String>) -> Self {
        let system = system_prompt.into_iter().collect();
        Self { model, max_tokens, system, messages: Vec::new(), dropped_message_count: 0 }
    }

    pub fn push(&mut self, role: Role, inputs: Vec<Input>) {
        match role {
            _ if inputs.is_empty() => {}
            Role::System => self.system.extend(join_text(&inputs.iter().collect::<Vec<_>>())),
            _ => self.messages.push((role, inputs)),
        }
    }

    pub fn get_system_prompt(&self) -> Option<String> {
        (!self.system.is_empty()).then(|| self.system.join("\n\n"))
    }

    /// Adjacent messages of one role are merged, which many chat templates require.
    pub fn merge_messages(&self) -> impl Iterator<Item = (Role, Vec<&Input>)> {
        let groups = self.messages.chunk_by(|(role, _), (next_role, _)| role == next_role);
        groups.map(|group| (group[0].0, group.iter().flat_map(|(_, inputs)| inputs).collect()))
    }

    /// Drops the oldest turns until at most half of the history's size remains. Returns false if there is no
    /// history.
    pub fn halve_history(&mut self) -> bool {
        let get_weight =
            |(_, inputs): &(Role, Vec<Input>)| inputs.iter().map(get_input_weight).sum::<usize>();
        let Some((_, history)) = self.messages.split_last() else { return false };
        let total_weight: usize = history.iter().map(get_weight).sum();
        let mut dropped_weight = 0;
        // The remaining history must start with a user message.
        let first_retained = history.iter().position(|message| {
            let is_retained = dropped_weight * 2 >= total_weight && message.0 == Role::User;
            dropped_weight += get_weight(message);
            is_retained
        });
        let dropped_count = first_retained.unwrap_or(history.len());
        self.messages.drain(..dropped_count);
        self.dropped_message_count += dropped_count;
        dropped_count > 0
    }
}

/// Estimates the input's share of the context window, in bytes of text.
fn get_input_weight(input: &Input) -> usize {
    match input {
        Input::Text(text) => text.len(),
        Input::Image(media) | Input::Pdf(media) => match &media.source {
            Source::Base64(data) => data.len().min(MAX_FILE_WEIGHT),
            Source::Url(_) => MAX_FILE_WEIGHT,
        },
    }
}

/// Joins the inputs into one string, if they are all text.
pub fn join_text(inputs: &[&Input]) -> Option<String> {
    let texts =
        inputs.iter().map(|input| if let Input::Text(text) = input { Some(text.as_str()) } else { None });
    Some(texts.collect::<Option<Vec<_>>>()?.join("\n\n"))
}
