use std::task::Poll;

use a2a_host_sdk::coding::Ending;
use a2a_host_sdk::json::Lenient;
use a2a_host_sdk::process::{Child, Command};
use a2a_host_sdk::prompt::Input;
use a2a_host_sdk::rpc::{Framing, Incoming, Rpc};
use a2a_host_sdk::{Error, Result, Timer, Turn};
use serde_json::{Value, json};

use crate::connection::Connection;
use crate::content::build_content_blocks;
use crate::exchange::Exchange;
use crate::options::{Habits, Plan};
use crate::usage::UsageTracker;

const PROTOCOL_VERSION: u64 = 1;

pub struct Client {
    connection: Connection,
    initialize_id: u64,
    capabilities: Option<Value>,
    session: Option<String>,
    preamble: Option<String>,
}

impl Client {
    /// Starts the agent and sends `initialize`. `name` is the program's name, for error messages.
    pub fn start(command: &Command, name: &str, habits: Habits) -> Result<Self> {
        let mut rpc = Rpc::new(command.spawn()?, name, Framing::Lines);
        // The client offers no file system and no terminal, so the agent uses its own inside its sandbox.
        let client = json!({ "name": "a2a-host", "version": env!("CARGO_PKG_VERSION") });
        let params =
            json!({ "protocolVersion": PROTOCOL_VERSION, "clientCapabilities": {}, "clientInfo": client });
        Ok(Self {
            initialize_id: rpc.request("initialize", params),
            connection: Connection { rpc, name: name.into(), habits, usage: UsageTracker::default() },
            capabilities: None,
            session: None,
            preamble: None,
        })
    }

    pub fn child(&mut self) -> &mut Child {
        &mut self.connection.rpc.child
    }

    /// Opens the session if this is the first prompt, and runs the prompt.
    pub fn prompt(&mut self, turn: &Turn, plan: Plan, inputs: Vec<Input>) -> Result<Ending> {
        let session = match self.session.clone().map_or_else(|| self.open_session(turn, plan), Ok) {
            Ok(session) => self.session.insert(session).clone(),
            Err(error) => return Ok(Ending::NeverBegan(error)),
        };
        let inputs = self.preamble.clone().map(Input::Text).into_iter().chain(inputs);
        let capabilities = self.capabilities.as_ref().unwrap_or(&Value::Null);
        match build_content_blocks(inputs, &capabilities["promptCapabilities"], &self.connection.name) {
            Ok(blocks) => {
                self.preamble = None;
                Exchange::new(&mut self.connection, turn, &session).run(blocks)
            }
            Err(error) => Ok(Ending::Finished(Err(error))),
        }
    }

    fn open_session(&mut self, turn: &Turn, mut plan: Plan) -> Result<String> {
        let deadline = Timer::after(plan.patience);
        let mut initialize_result = self.wait_for_response(turn, self.initialize_id, &deadline)?;
        if initialize_result["protocolVersion"] != PROTOCOL_VERSION {
            return Err(self.create_unsupported_error(&format!("version {PROTOCOL_VERSION} of the protocol")));
        }
        let capabilities = self.capabilities.insert(initialize_result["agentCapabilities"].take()).clone();
        let mut transports =
            plan.params["mcpServers"].items().iter().filter_map(|server| server["type"].as_str());
        if let Some(transport) = transports.find(|kind| capabilities["mcpCapabilities"][kind] != true) {
            return Err(self.create_unsupported_error(&format!("MCP servers of the type {transport}")));
        }

        let method = match plan.saved {
            None => "session/new",
            Some(_) if capabilities["loadSession"] != true => {
                return Err(self.create_unsupported_error("resuming"));
            }
            Some(saved) => {
                plan.params["sessionId"] = saved.into();
                "session/load"
            }
        };
        let id = self.connection.rpc.request(method, plan.params);
        let session_result = self.wait_for_response(turn, id, &deadline)?;
        let session = plan.saved.unwrap_or(session_result["sessionId"].text()).to_owned();
        self.preamble = plan.preamble.filter(|_| plan.saved.is_none());

        for (category, value) in [("model", plan.model), ("mode", plan.mode)] {
            let Some(value) = value else { continue };
            let mut params = json!({ "sessionId": session });
            let mut options = session_result["configOptions"].items().iter();
            let id = if let Some(option) = options.find(|option| option["category"] == category) {
                params["configId"] = option["id"].clone();
                params["value"] = value.into();
                self.connection.rpc.request("session/set_config_option", params)
            } else {
                params[format!("{category}Id")] = value.into();
                self.connection.rpc.request(&format!("session/set_{category}"), params)
            };
            self.wait_for_response(turn, id, &deadline).map_err(|error| Error {
                message: format!("cannot choose the {category} {value}: {error}"),
                ..error
            })?;
        }
        let model = plan.model.unwrap_or(session_result["models"]["currentModelId"].text());
        self.connection.usage = UsageTracker::new(model, plan.saved.is_none());
        Ok(session)
    }

    /// Discards all other messages, such as the replayed history of a loaded session.
    fn wait_for_response(&mut self, turn: &Turn, request_id: u64, deadline: &Timer) -> Result<Value> {
        loop {
            match self.connection.rpc.poll()? {
                Poll::Ready(Incoming::Response { id, result }) if id == request_id => {
                    return result.map_err(|error| self.connection.classify_error(error));
                }
                Poll::Ready(Incoming::Request { id, .. }) => self.connection.rpc.refuse(&id),
                Poll::Ready(_) => {}
                Poll::Pending if deadline.is_over() => {
                    return Err(Error::unavailable(format!(
                        "{} did not start in time",
                        self.connection.name
                    )));
                }
                Poll::Pending => turn.wait(&[&self.connection.rpc.child, deadline])?,
            }
        }
    }

    fn create_unsupported_error(&self, feature: &str) -> Error {
        Error::invalid_config(format!("{} does not support {feature}", self.connection.name))
    }
}
