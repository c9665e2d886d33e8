//! The `shout` command of probe.py.

use a2a_host_sdk::http::Request;
use a2a_host_sdk::process::Command;
use a2a_host_sdk::{Environment, Manifest, Needs, Plugin, ProgramNeed, Result, Turn, export, manifest};

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Probe {
    url: Option<String>,
}

impl Probe {
    fn url(&self) -> &str {
        self.url.as_deref().unwrap_or("http://service.test")
    }
}

impl Plugin for Probe {
    type Settings = Self;

    fn manifest() -> Manifest {
        manifest!("probe")
    }

    fn needs(settings: &Self) -> Result<Needs> {
        let tr = ProgramNeed { name: "tr".into(), ..ProgramNeed::default() };
        Ok(Needs { http: vec![settings.url().into()], programs: vec![tr], ..Needs::default() })
    }

    fn new(settings: Self, _: Environment) -> Result<Self> {
        Ok(settings)
    }

    fn execute(&mut self, turn: &Turn) -> Result<()> {
        let url = format!("{}/{}", self.url(), turn.message().text().trim_start_matches("shout "));
        let mut child = Command::new("tr").arg("a-z").arg("A-Z").spawn()?;
        child.write(&Request::get(url).send(turn)?.successful(turn)?.bytes(turn)?);
        child.close_stdin();
        while let Some(line) = child.read_line(turn)? {
            turn.text(&format!("{line}!\n"))?;
        }
        Ok(())
    }
}

export!(Probe);
