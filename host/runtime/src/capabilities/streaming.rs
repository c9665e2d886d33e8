//! The `streaming` interface: the running turn's message, output and input requests. It needs no permission.

use a2a_host_domain::Json;
use a2a_host_domain::executor::{HistoryScope, Turn, TurnError, Usage};
use async_trait::async_trait;
use wasmtime::component::{Linker, Resource, WasmStr};
use wasmtime::{Result, StoreContextMut};
use wasmtime_wasi::p2::{DynPollable, Pollable, subscribe};

use super::HostState;
use crate::bindings::streaming::{self as wit, Host, HostQuestion, HostTurn};
use crate::bindings::types::{Error, Message, Part};
use crate::bindings::{
    HostResult, PACKAGE, QuestionResource, VERSION, lift_document, lift_metadata, lift_parts, lower_message,
};

type Handle = Resource<wit::Turn>;

/// Replaces the generated binding of `text`, which would copy each delta into a `String`.
pub fn override_text(linker: &mut Linker<HostState>) -> Result<()> {
    linker.instance(&format!("{PACKAGE}/streaming@{VERSION}"))?.func_wrap(
        "[method]turn.text",
        |store: StoreContextMut<'_, HostState>, (_, delta): (Handle, WasmStr)| {
            let delta = delta.to_str(&store)?;
            Ok((store.data().with_turn(|turn| turn.append_text(&delta))?,))
        },
    )
}

impl HostState {
    fn with_turn<T>(&self, call: impl FnOnce(&dyn Turn) -> Result<T, TurnError>) -> HostResult<T> {
        Ok(call(&**self.get_turn()?).map_err(Error::from))
    }
}

impl Host for HostState {}

impl HostTurn for HostState {
    fn message(&mut self, _: Handle) -> Result<Message> {
        Ok(lower_message(&self.get_turn()?.message()))
    }

    fn info(&mut self, _: Handle) -> Result<String> {
        let turn = self.get_turn()?;
        Ok(match turn.request_metadata() {
            Some(metadata) => Json::encode(&turn.info())?.encode_with_member("metadata", &metadata),
            None => serde_json::to_string(&turn.info())?,
        })
    }

    async fn history(&mut self, _: Handle, scope: wit::HistoryScope, limit: u32) -> HostResult<Vec<Message>> {
        let scope = match scope {
            wit::HistoryScope::All => HistoryScope::All,
            wit::HistoryScope::Unseen => HistoryScope::Unseen,
        };
        let turn = self.get_turn()?;
        Ok(match turn.get_history(scope, limit as usize).await {
            Ok(messages) => Ok(messages.iter().map(|message| lower_message(message)).collect()),
            Err(error) => Err(error.into()),
        })
    }

    async fn saved_state(&mut self, _: Handle) -> HostResult<Option<String>> {
        let turn = self.get_turn()?;
        Ok(turn.load_state().await.map_err(Error::from))
    }

    fn save_state(&mut self, _: Handle, state: String) -> HostResult<()> {
        self.with_turn(|turn| turn.save_state(state))
    }

    fn text(&mut self, _: Handle, delta: String) -> HostResult<()> {
        self.with_turn(|turn| turn.append_text(&delta))
    }

    fn artifact(&mut self, _: Handle, name: String, parts: Vec<Part>, last: bool) -> HostResult<()> {
        self.with_turn(|turn| turn.append_artifact(&name, lift_parts(parts)?, last))
    }

    fn progress(&mut self, _: Handle, text: String) -> HostResult<()> {
        self.with_turn(|turn| turn.report_progress(&text))
    }

    fn trace(&mut self, _: Handle, trace: String) -> HostResult<()> {
        self.with_turn(|turn| turn.emit_trace(lift_document("the trace", trace)?))
    }

    fn conclude(&mut self, _: Handle, parts: Vec<Part>, metadata: Option<String>) -> HostResult<()> {
        self.with_turn(|turn| turn.set_final_message(lift_parts(parts)?, lift_metadata(metadata)?))
    }

    fn reply(&mut self, _: Handle, parts: Vec<Part>) -> HostResult<()> {
        self.with_turn(|turn| turn.send_reply(lift_parts(parts)?))
    }

    fn record_usage(&mut self, _: Handle, usage: wit::Usage) -> Result<()> {
        let wit::Usage { model, input, output, cache_read, cache_write, reasoning, cost_usd } = usage;
        let cost_usd = cost_usd.filter(|cost| cost.is_finite() && *cost >= 0.0);
        let usage = Usage { model, input, output, cache_read, cache_write, reasoning, cost_usd };
        self.get_turn()?.record_usage(usage);
        Ok(())
    }

    fn report(&mut self, _: Handle, report: String) -> HostResult<()> {
        self.with_turn(|turn| {
            let report = lift_document("the report", report)?;
            turn.routing_api().map_or(Ok(()), |api| api.submit_report(report))
        })
    }

    async fn ask(&mut self, _: Handle, interaction: String) -> HostResult<Resource<QuestionResource>> {
        let turn = self.get_turn()?;
        let request = async { turn.request_input(lift_document("the interaction", interaction)?).await };
        Ok(match request.await {
            Ok(pending) => Ok(self.table.push(QuestionResource(pending))?),
            Err(error) => Err(error.into()),
        })
    }

    fn canceled(&mut self, _: Handle) -> Result<Resource<DynPollable>> {
        let turn = self.get_turn()?.clone();
        turn.enable_graceful_cancel();
        self.create_pollable(Box::pin(async move { turn.wait_for_cancel().await }))
    }

    fn drop(&mut self, _: Handle) -> Result<()> {
        Ok(())
    }
}

#[async_trait]
impl Pollable for QuestionResource {
    async fn ready(&mut self) {
        self.0.wait_for_response().await;
    }
}

impl HostQuestion for HostState {
    fn ready(&mut self, question: Resource<QuestionResource>) -> Result<Resource<DynPollable>> {
        subscribe(&mut self.table, question)
    }

    fn answer(&mut self, question: Resource<QuestionResource>) -> Result<Option<Result<wit::Answer, Error>>> {
        Ok(self.table.get(&question)?.0.get_response().map(|response| {
            let response = response?;
            Ok(wit::Answer { accepted: response.accepted, message: lower_message(&response.message) })
        }))
    }

    fn drop(&mut self, question: Resource<QuestionResource>) -> Result<()> {
        self.table.delete(question)?;
        Ok(())
    }
}
