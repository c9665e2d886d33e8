use a2a_host_sdk::coding::{self, Agent, Ending, Launch};
use a2a_host_sdk::json::Lenient;
use a2a_host_sdk::process::Child;
use a2a_host_sdk::prompt::{Input, Media, Source};
use a2a_host_sdk::rpc::{Framing, Rpc};
use a2a_host_sdk::{Manifest, Message, Needs, Result, Turn, manifest};
use serde_json::{Value, json};

use crate::exchange::Exchange;
use crate::launch;
use crate::settings::{DISPLAY_NAME, Settings};

pub struct Copilot {
    rpc: Rpc,
    /// The id of the request that opens the session, until its response has been read.
    open_request_id: Option<u64>,
    session: String,
}

impl Agent for Copilot {
    type Settings = Settings;

    fn manifest() -> Manifest {
        manifest!("copilot")
    }

    fn needs(settings: &Settings) -> Result<Needs> {
        settings.needs()
    }

    fn inputs(_: &Settings, message: &Message) -> Result<Vec<Input>> {
        coding::text_and_images(DISPLAY_NAME, message)
    }

    fn start(launch: &Launch<Settings>) -> Result<Self> {
        let mut rpc = Rpc::new(launch::prepare(launch)?.spawn()?, DISPLAY_NAME, Framing::ContentLength);
        rpc.request("connect", json!({}));
        let method = if launch.session.is_some() { "session.resume" } else { "session.create" };
        let open_request_id = Some(rpc.request(method, launch::build_session_params(launch)?));
        Ok(Self { rpc, open_request_id, session: String::new() })
    }

    fn prompt(&mut self, launch: &Launch<Settings>, turn: &Turn, inputs: Vec<Input>) -> Result<Ending> {
        if let Err(error) = self.open_session(launch, turn).and_then(|()| self.send_prompt(turn, inputs)) {
            return Ok(Ending::NeverBegan(error));
        }
        turn.save_state(&self.session)?;
        Exchange::new(turn, &mut self.rpc, &self.session, launch.environment).run().map(Ending::Finished)
    }

    fn child(&mut self) -> Option<&mut Child> {
        Some(&mut self.rpc.child)
    }
}

impl Copilot {
    fn open_session(&mut self, launch: &Launch<Settings>, turn: &Turn) -> Result<()> {
        let Some(request) = self.open_request_id.take() else { return Ok(()) };
        self.session = self.rpc.response_only(turn, request)?["sessionId"].text().into();
        if launch.session.is_some() {
            // A saved session can contain approvals, and the agent can write the session's files.
            self.rpc.call(
                turn,
                "session.permissions.resetSessionApprovals",
                json!({ "sessionId": self.session }),
            )?;
        }
        if launch.settings.uses_token() {
            // Copilot sends this type of token only to the model's origin, so one relay is sufficient.
            let credentials = json!({ "type": "copilot-api-token", "host": "https://github.com" });
            let params = json!({ "sessionId": self.session, "credentials": credentials });
            self.rpc.call(turn, "session.gitHubAuth.setCredentials", params)?;
        }
        Ok(())
    }

    fn send_prompt(&mut self, turn: &Turn, inputs: Vec<Input>) -> Result<()> {
        // Discards the events that arrived between two tasks, so that an old `session.idle` does not end this
        // turn.
        while self.rpc.poll()?.is_ready() {}
        let (mut texts, mut attachments) = (Vec::new(), Vec::new());
        for input in inputs {
            match input {
                Input::Text(text) => texts.push(text),
                Input::Image(media) | Input::Pdf(media) => attachments.push(build_attachment(media)),
            }
        }
        let message =
            json!({ "sessionId": self.session, "prompt": texts.join("\n"), "attachments": attachments });
        self.rpc.call(turn, "session.send", message).map(drop)
    }
}

fn build_attachment(
    Media { media_type, filename, source: Source::Base64(data) | Source::Url(data) }: Media,
) -> Value {
    json!({ "type": "blob", "mimeType": media_type, "data": data, "displayName": filename.as_deref().unwrap_or("image") })
}
