//! A model behind OpenAI's Chat Completions API or Anthropic's Messages API. The host stores the history.

mod answer;
mod anthropic;
mod chat;
mod openai;
mod plugin;
mod rate_limits;
mod request;
mod settings;
mod stream;

a2a_host_sdk::export!(plugin::Model);

#[cfg(test)]
mod tests;
