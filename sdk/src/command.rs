use crate::SpawnOptions;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Command {
    /// The name of a granted program, never a path.
    pub program: String,
    pub args: Vec<String>,
    pub env: Vec<(String, String)>,
    pub options: SpawnOptions,
}

impl Command {
    pub fn new(program: &str) -> Self {
        Self { program: program.into(), ..Self::default() }
    }

    pub fn arg(&mut self, arg: impl Into<String>) -> &mut Self {
        self.args.push(arg.into());
        self
    }

    /// Adds `--name=value` for each value. In this form a value cannot be parsed as a flag.
    pub fn flag(&mut self, name: &str, values: impl IntoIterator<Item: std::fmt::Display>) -> &mut Self {
        self.args.extend(values.into_iter().map(|value| format!("--{name}={value}")));
        self
    }

    pub fn env(&mut self, name: &str, value: impl Into<String>) -> &mut Self {
        self.env.push((name.into(), value.into()));
        self
    }
}
