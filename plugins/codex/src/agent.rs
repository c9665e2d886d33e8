use a2a_host_sdk::coding::{self, Agent, Ending, Launch};
use a2a_host_sdk::process::Child;
use a2a_host_sdk::prompt::Input;
use a2a_host_sdk::rpc::{Framing, Rpc};
use a2a_host_sdk::{Manifest, Message, Needs, Result, Turn, manifest};
use serde_json::json;

use crate::exchange::Exchange;
use crate::launch;
use crate::settings::{DISPLAY_NAME, Settings};
use crate::thread::Thread;

pub struct Codex {
    rpc: Rpc,
    thread: Thread,
}

impl Agent for Codex {
    type Settings = Settings;

    fn manifest() -> Manifest {
        manifest!("codex")
    }

    fn needs(settings: &Settings) -> Result<Needs> {
        settings.needs()
    }

    fn inputs(_: &Settings, message: &Message) -> Result<Vec<Input>> {
        coding::text_and_images(DISPLAY_NAME, message)
    }

    fn start(launch: &Launch<Settings>) -> Result<Self> {
        let mut rpc = Rpc::new(launch::prepare(launch)?.spawn()?, DISPLAY_NAME, Framing::Lines);
        let client = json!({ "name": "a2a-host", "version": env!("CARGO_PKG_VERSION") });
        rpc.request(
            "initialize",
            json!({ "clientInfo": client, "capabilities": { "experimentalApi": true } }),
        );
        rpc.notify("initialized", json!({}));
        Ok(Self { thread: Thread::open(&mut rpc, launch)?, rpc })
    }

    fn prompt(&mut self, _: &Launch<Settings>, turn: &Turn, inputs: Vec<Input>) -> Result<Ending> {
        match self.thread.start_turn(&mut self.rpc, turn, inputs) {
            Ok(id) => {
                turn.save_state(&self.thread.encode_state())?;
                Exchange::new(turn, &mut self.rpc, &mut self.thread, id).run().map(Ending::Finished)
            }
            Err(error) => Ok(Ending::NeverBegan(error)),
        }
    }

    fn child(&mut self) -> Option<&mut Child> {
        Some(&mut self.rpc.child)
    }
}
