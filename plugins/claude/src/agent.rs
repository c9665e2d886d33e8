use a2a_host_sdk::coding::{Agent, Ending, Launch};
use a2a_host_sdk::process::Child;
use a2a_host_sdk::prompt::Input;
use a2a_host_sdk::{Manifest, Message, Needs, Result, Turn, manifest};

use crate::exchange::Exchange;
use crate::settings::{DISPLAY_NAME, Settings};
use crate::{launch, mcp};

pub struct Claude {
    child: Child,
    is_tool_filter_applied: bool,
}

impl Agent for Claude {
    type Settings = Settings;

    fn manifest() -> Manifest {
        manifest!("claude")
    }

    fn needs(settings: &Settings) -> Result<Needs> {
        settings.needs()
    }

    fn inputs(settings: &Settings, message: &Message) -> Result<Vec<Input>> {
        Input::all(message, settings.allow_urls.unwrap_or(settings.get_endpoint()?.is_vendor))
    }

    fn start(launch: &Launch<Settings>) -> Result<Self> {
        let mut child = launch::build_command(launch)?.spawn()?;
        launch::send_initial_requests(&mut child, launch)?;
        Ok(Self { child, is_tool_filter_applied: false })
    }

    fn prompt(&mut self, launch: &Launch<Settings>, turn: &Turn, inputs: Vec<Input>) -> Result<Ending> {
        if !self.is_tool_filter_applied
            && !mcp::deny_unlisted_tools(&mut self.child, turn, launch.environment)?
        {
            return Ok(Ending::NeverBegan(self.child.ended_early(DISPLAY_NAME)));
        }
        self.is_tool_filter_applied = true;
        Exchange::new(turn, &mut self.child, launch.environment).run(inputs)
    }

    /// Claude Code applies its budget to the lifetime of the process, not to each prompt.
    fn is_reusable(settings: &Settings) -> bool {
        settings.max_budget_usd.is_none()
    }

    fn child(&mut self) -> Option<&mut Child> {
        Some(&mut self.child)
    }
}
