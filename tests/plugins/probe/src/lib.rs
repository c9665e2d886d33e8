//! Attempts the [`Action`] in the message's data part, and responds with the outcome.

use std::hint::black_box;
use std::time::Duration;
use std::{fs, io};

use a2a_host_sdk::http::Request;
use a2a_host_sdk::process::Command;
use a2a_host_sdk::{
    Environment, Error, HistoryScope, Manifest, Needs, Overrides, Plugin, Result, Secret, Timer, Turn, export,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// The manifest and any default `needs`, as JSON after the marker. Tests create other plugins by overwriting
/// this text in the built file.
static MANIFEST: &str = concat!(
    r#"<manifest>{"name":"probe","version":"1","lifetime":"caller"}"#,
    "                                                                                                    ",
    "                                                                                                    ",
);

#[derive(Default, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
struct Settings {
    /// The permissions that the plugin requests.
    needs: Option<Value>,
    api_key: Option<Secret>,
    /// The action for a message that has none.
    usual: Option<Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
enum Action {
    Version,
    /// Reports everything that the host has passed to the plugin.
    Know,
    Say(Vec<String>),
    Print(String),
    Remember(String),
    Recall,
    Trap,
    Spin,
    /// Polls for cancellation once, and then ignores it.
    Linger,
    Allocate,
    FloodOutput,
    FloodLog,
    FloodTimers,
    FloodFiles(String),
    FloodChildren,
    /// Follows redirects, with the key's placeholder in a header.
    Get(String),
    Connect(String),
    Read(String),
    Write(String),
    Remove(String),
    Run {
        program: String,
        #[serde(default)]
        args: Vec<String>,
        #[serde(default)]
        env: Vec<(String, String)>,
        #[serde(default)]
        input: String,
    },
    /// Runs a program with a listening port, retains its handle after it exits, and reports the port.
    Outlive(String),
    Delegate(String),
}

#[derive(Deserialize)]
struct ActionRequest {
    action: Action,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Probe {
    api_key: Option<String>,
    environment: Environment,
    remembered: String,
    #[serde(skip)]
    usual: Option<Value>,
}

impl Plugin for Probe {
    type Settings = Settings;

    fn manifest() -> Manifest {
        delay_if_slow("describe");
        serde_json::from_value(parse_manifest()).unwrap_or_default()
    }

    fn needs(settings: &Settings) -> Result<Needs> {
        delay_if_slow("needs");
        match settings.needs.clone().unwrap_or_else(|| parse_manifest()["needs"].take()) {
            Value::Null => Ok(Needs::default()),
            needs if needs == "spin" => spin_forever(),
            needs => Ok(serde_json::from_value(needs)?),
        }
    }

    fn new(settings: Settings, environment: Environment) -> Result<Self> {
        let api_key = settings.api_key.map(|key| key.placeholder().into());
        Ok(Self { api_key, environment, remembered: String::new(), usual: settings.usual })
    }

    fn execute(&mut self, turn: &Turn) -> Result<()> {
        let default_action = || serde_json::from_value(self.usual.clone()?).ok();
        let action =
            turn.message().data::<ActionRequest>().map(|request| request.action).or_else(default_action);
        let outcome = self.run_action(turn, action.ok_or_else(|| Error::rejected("no action"))?)?;
        turn.text(&outcome)
    }
}

impl Probe {
    fn run_action(&mut self, turn: &Turn, action: Action) -> Result<String> {
        Ok(match action {
            Action::Version => Self::manifest().version,
            Action::Know => {
                let (variables, arguments): (Vec<_>, Vec<_>) =
                    (std::env::vars().collect(), std::env::args().collect());
                let input = io::read_to_string(io::stdin()).unwrap_or_default();
                json!({"own": self, "variables": variables, "arguments": arguments, "input": input})
                    .to_string()
            }
            Action::Say(chunks) => {
                for chunk in chunks {
                    turn.text(&chunk)?;
                    turn.sleep(Duration::from_millis(5))?;
                }
                String::new()
            }
            Action::Print(line) => {
                eprintln!("{line}");
                String::new()
            }
            Action::Remember(text) => {
                turn.save_state(&text)?;
                std::mem::replace(&mut self.remembered, text)
            }
            Action::Recall => {
                let history = turn.history(HistoryScope::All, 100)?.len();
                json!({"memory": self.remembered, "saved": turn.saved_state()?, "history": history})
                    .to_string()
            }
            Action::Trap => {
                eprintln!("the probe's last words");
                std::process::abort()
            }
            Action::Spin => {
                turn.text("spinning")?;
                spin_forever()
            }
            Action::Linger => {
                turn.sleep(Duration::from_millis(1)).ok();
                a2a_host_sdk::wait_ignoring_cancel(&[&Timer::after(Duration::from_secs(3600))]);
                String::new()
            }
            Action::Allocate => accumulate_forever(|| Ok(vec![1_u8; 1 << 20]))?,
            Action::FloodOutput => accumulate_forever(|| turn.text(&"x".repeat(1 << 16)))?,
            Action::FloodLog => {
                for line in 0..2000 {
                    eprintln!("flood {line}");
                    fs::read(format!("/flood/{line}")).ok();
                }
                String::new()
            }
            Action::FloodTimers => accumulate_forever(|| Ok(Timer::after(Duration::from_secs(60))))?,
            Action::FloodFiles(path) => accumulate_forever(|| {
                fs::File::open(&path).map_err(|error| Error::internal(error.to_string()))
            })?,
            Action::FloodChildren => accumulate_forever(|| Command::new("cat").spawn())?,
            Action::Get(url) => self.get(turn, url)?,
            Action::Connect(address) => {
                describe_result(std::net::TcpStream::connect(address).map(|_| "connected".into()))
            }
            Action::Read(path) => describe_result(fs::read_to_string(path)),
            Action::Write(path) => describe_result(fs::write(path, "written").map(|()| "written".into())),
            Action::Remove(path) => describe_result(fs::remove_file(path).map(|()| "removed".into())),
            Action::Run { program, args, env, input } => {
                let mut child = Command { program, args, env, ..Command::default() }.spawn()?;
                child.write(input.as_bytes());
                child.close_stdin();
                while let Some(line) = child.read_line(turn)? {
                    turn.text(&format!("{line}\n"))?;
                }
                format!("exit {}", child.finish(Duration::from_secs(60)).unwrap_or(-1))
            }
            Action::Outlive(program) => {
                let mut command = Command::new(&program);
                command.options.listen = true;
                let mut child = std::mem::ManuallyDrop::new(command.spawn()?);
                child.finish(Duration::from_secs(60));
                child.port().unwrap_or_default().to_string()
            }
            Action::Delegate(backend) => {
                turn.delegate(&backend, &Overrides::default()).map(|_| String::new())?
            }
        })
    }

    fn get(&self, turn: &Turn, url: String) -> Result<String> {
        let key = self.environment.secrets.get("apiKey").or(self.api_key.as_ref());
        let mut response =
            Request::get(url).header("x-api-key", key.map_or("none", String::as_str)).send(turn)?;
        if let Some(location) = response.header("location") {
            return self.get(turn, location.into());
        }
        while let Some(chunk) = response.read_chunk(turn)? {
            turn.text(&String::from_utf8_lossy(&chunk))?;
        }
        Ok(String::new())
    }
}

fn parse_manifest() -> Value {
    let (_, json) = black_box(MANIFEST).split_once('>').unwrap_or_default();
    serde_json::from_str(json).unwrap_or_default()
}

/// Sleeps for 3 s in short steps if the manifest's `slow` equals `query`.
fn delay_if_slow(query: &str) {
    if parse_manifest()["slow"] == query {
        eprintln!("the slow {query} has begun");
        (0..30).for_each(|_| std::thread::sleep(std::time::Duration::from_millis(100)));
    }
}

fn spin_forever() -> ! {
    loop {
        black_box(());
    }
}

/// Calls `acquire` until it fails, and retains every result.
fn accumulate_forever<T>(mut acquire: impl FnMut() -> Result<T>) -> Result<String> {
    let mut retained = Vec::new();
    loop {
        retained.push(black_box(acquire()?));
    }
}

fn describe_result(outcome: io::Result<String>) -> String {
    outcome.unwrap_or_else(|error| format!("refused: {:?}", error.kind()))
}

export!(Probe);
