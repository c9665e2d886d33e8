use a2a_host_sdk::http::{ProviderError, provider_message};
use a2a_host_sdk::prompt::Input;
use a2a_host_sdk::sse::Events;
use a2a_host_sdk::{
    Endpoint, Environment, Error, HistoryScope, Lifetime, Manifest, Needs, Plugin, Result, Role, Turn,
    manifest,
};
use serde_json::Value;

use crate::answer::{Answer, mark_uncounted};
use crate::chat::Chat;
use crate::openai::Dialect;
use crate::request::add_headers;
use crate::settings::{API_KEY_SETTING, Api, Settings};
use crate::stream::{STREAM_ERROR_PREFIX, find_error, read_event, read_stream};
use crate::{anthropic, openai, rate_limits};

pub struct Model {
    settings: Settings,
    endpoint: Endpoint,
    key: Option<String>,
    /// The dialect of the last request that the provider accepted.
    dialect: Dialect,
}

/// The provider's response to a request, up to the first event.
enum RequestOutcome {
    Accepted {
        events: Events,
        first_event: Option<Value>,
    },
    /// The provider has not billed anything, so the request can be retried.
    Failed {
        error: ProviderError,
        prefix: String,
    },
}

impl Plugin for Model {
    type Settings = Settings;

    fn manifest() -> Manifest {
        Manifest { lifetime: Lifetime::Caller, ..manifest!("model") }
    }

    fn needs(settings: &Settings) -> Result<Needs> {
        let endpoint = settings.get_endpoint()?;
        let key = endpoint.key_need(API_KEY_SETTING, settings.api.get_key_variable());
        let provider = Some(settings.describe_provider(&endpoint));
        Ok(Needs { http: vec![endpoint.origin], secrets: vec![key], provider, ..Needs::default() })
    }

    fn new(settings: Settings, mut environment: Environment) -> Result<Self> {
        let endpoint = settings.get_endpoint()?;
        let dialect = Dialect::for_endpoint(&endpoint, &settings);
        Ok(Self { endpoint, key: environment.secrets.remove(API_KEY_SETTING), settings, dialect })
    }

    fn execute(&mut self, turn: &Turn) -> Result<()> {
        let overrides = turn.info()?.overrides;
        let model = overrides.model.as_deref().unwrap_or(&self.settings.model);
        // A router may lower the operator's limit, but not raise it.
        let max_tokens =
            overrides.max_output_tokens.into_iter().chain(self.settings.max_tokens.map(u64::from)).min();
        let mut chat = self.build_chat(turn, model, max_tokens)?;
        let mut tried_dialects = vec![self.dialect];
        let mut dialect = self.dialect;
        let (events, first_event) = loop {
            let (error, prefix) = match self.send_request(turn, &chat, dialect)? {
                RequestOutcome::Accepted { events, first_event } => break (events, first_event),
                RequestOutcome::Failed { error, prefix } => (error, prefix),
            };
            let adapted = dialect.adapt_to(&error).filter(|_| matches!(self.settings.api, Api::Openai));
            if let Some(adapted) = adapted.filter(|adapted| !tried_dialects.contains(adapted)) {
                tried_dialects.push(adapted);
                dialect = adapted;
            } else if !(error.is_request_too_large() && chat.halve_history()) {
                return Err(error.to_error(&prefix));
            }
        };
        self.dialect = dialect;
        let mut answer = Answer::new(turn, model);
        let stream_result = read_stream(turn, self.settings.api, events, first_event, &mut answer);
        answer.finish(stream_result, chat.dropped_message_count)
    }
}

impl Model {
    fn build_chat<'a>(&self, turn: &Turn, model: &'a str, max_tokens: Option<u64>) -> Result<Chat<'a>> {
        let allow_urls = self.settings.allow_urls.unwrap_or(self.endpoint.is_vendor);
        let check_input = |input: Input| match self.settings.api {
            Api::Openai => openai::check_input(input),
            Api::Anthropic => Ok(input),
        };
        let current =
            Input::all(&turn.message(), allow_urls)?.into_iter().map(check_input).collect::<Result<_>>()?;
        let mut chat = Chat::new(model, max_tokens, self.settings.system_prompt.clone());
        for message in turn.history(HistoryScope::All, self.settings.history_turns)? {
            // The history may contain parts from another backend that this API does not support.
            let inputs = message.parts.iter().map(|part| {
                let input =
                    Input::of(part).and_then(|input| check_input(input.url_only_if(allow_urls)?)).ok();
                let input =
                    input.filter(|input| message.role == Role::User || matches!(input, Input::Text(_)));
                input.unwrap_or_else(|| Input::omitted(part))
            });
            chat.push(message.role, inputs.filter(|input| !input.is_blank()).collect());
        }
        chat.push(Role::User, current);
        Ok(chat)
    }

    fn send_request(&self, turn: &Turn, chat: &Chat, dialect: Dialect) -> Result<RequestOutcome> {
        let request = match self.settings.api {
            Api::Openai => openai::build_request(&self.settings, &self.endpoint, chat, dialect)?,
            Api::Anthropic => anthropic::build_request(&self.settings, &self.endpoint, chat)?,
        };
        let mut response = add_headers(&self.settings, request, self.key.as_deref()).send(turn)?;
        let limits = rate_limits::parse_limits(&response);
        if !limits.is_empty() {
            turn.report_quota(limits)?;
        }
        if let Some(mut error) = response.read_error(turn) {
            error.retry_after = rate_limits::parse_retry_after(&response).or(error.retry_after);
            return Ok(RequestOutcome::Failed {
                prefix: format!("the provider answered HTTP {}", error.status),
                error,
            });
        }
        let fail = |error| Ok(RequestOutcome::Failed { error, prefix: STREAM_ERROR_PREFIX.into() });
        if response.header("content-type").is_some_and(|kind| kind.starts_with("application/json")) {
            let body = response.json(turn).map_err(mark_uncounted)?;
            if let Some(error) = find_error(&body) {
                return fail(error);
            }
            let message = format!("the provider did not stream its answer: {}", provider_message(&body));
            return Err(mark_uncounted(Error::unavailable(message)));
        }
        let mut events = Events::new(response);
        let first_event = read_event(turn, &mut events).map_err(mark_uncounted)?;
        match first_event.as_ref().filter(|event| !event["usage"].is_object()).and_then(find_error) {
            Some(error) => fail(error),
            None => Ok(RequestOutcome::Accepted { events, first_event }),
        }
    }
}
