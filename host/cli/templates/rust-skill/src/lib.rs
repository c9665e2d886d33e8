use a2a_host_sdk::{Environment, Error, Manifest, NoSettings, Plugin, Result, Skill, Turn, export, manifest};

struct WordCount;

impl Plugin for WordCount {
    type Settings = NoSettings;

    fn manifest() -> Manifest {
        let skill = Skill {
            id: "my-plugin".into(),
            name: "Word count".into(),
            description: "Counts the words in a text".into(),
            examples: vec!["How many words?".into()],
            ..Skill::default()
        };
        Manifest { skills: vec![skill], ..manifest!("my-plugin") }
    }

    fn new(_: NoSettings, _: Environment) -> Result<Self> {
        Ok(Self)
    }

    fn execute(&mut self, turn: &Turn) -> Result<()> {
        match turn.message().text().split_whitespace().count() {
            0 => Err(Error::rejected("Send some text.")),
            words => turn.text(&format!("Words: {words}")),
        }
    }
}

export!(WordCount);
