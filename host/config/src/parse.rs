//! Parses a JSON or TOML file into a JSON tree.

use std::fmt;
use std::io::Read;
use std::path::Path;

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use crate::error::ConfigError;
use crate::key_path::join_key;

const MAX_FILE_BYTES: u64 = 4 << 20;

#[derive(Clone, Copy)]
pub(crate) enum Format {
    Json,
    Toml,
}

impl Format {
    pub fn from_path(file: &Path) -> Option<Self> {
        match file.extension()?.to_ascii_lowercase().to_str()? {
            "json" => Some(Self::Json),
            "toml" => Some(Self::Toml),
            _ => None,
        }
    }
}

pub(crate) fn read_tree(file: &Path) -> Result<Map<String, Value>, ConfigError> {
    let mut bytes = Vec::new();
    std::fs::File::open(file)
        .and_then(|reader| reader.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| ConfigError::in_file(file, format!("cannot be read: {error}")))?;
    let format = Format::from_path(file)
        .ok_or_else(|| ConfigError::in_file(file, "the name must end in .json or .toml"))?;
    parse(format, &bytes).map_err(|reason| ConfigError::in_file(file, reason))
}

fn parse(format: Format, bytes: &[u8]) -> Result<Map<String, Value>, String> {
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(format!("the file is larger than {} MB", MAX_FILE_BYTES >> 20));
    }
    if let [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [0, 1..=0xff, ..] | [1..=0xff, 0, ..] = bytes {
        return Err("the file is saved as UTF-16; save it as UTF-8".into());
    }
    let text = str::from_utf8(bytes).map_err(|error| {
        let before = String::from_utf8_lossy(&bytes[..error.valid_up_to()]);
        format!("{}: this is not UTF-8; save the file as UTF-8", format_position(&before))
    })?;
    let text = text.trim_start_matches('\u{feff}');
    // An editor truncates a file before it writes. That state must not load as the default settings.
    if text.trim().is_empty() {
        return Err("the file is empty".into());
    }
    match format {
        Format::Json => parse_json(text),
        Format::Toml => text.parse().map(from_toml_table).map_err(|error: toml::de::Error| {
            // The error's `Display` quotes the source line, which may contain a secret.
            let before = text.get(..error.span().map_or(0, |span| span.start)).unwrap_or(text);
            let line = text.lines().nth(before.matches('\n').count()).unwrap_or_default();
            format!("{}: {}{}", format_position(before), error.message(), get_syntax_hint(format, line))
        }),
    }
}

/// The line and column at the end of `before`.
fn format_position(before: &str) -> String {
    let column = before.chars().rev().take_while(|&c| c != '\n').count() + 1;
    format!("line {}, column {column}", before.matches('\n').count() + 1)
}

/// Names the copy-and-paste artifacts on `line` that the parsers' own errors do not explain.
fn get_syntax_hint(format: Format, line: &str) -> &'static str {
    let start = line.trim_start();
    match format {
        _ if start.starts_with("```") => " (remove the Markdown fence)",
        _ if line.contains('\u{a0}') => " (the line has a no-break space)",
        _ if line.contains(['“', '”']) => " (the line has curly quotes)",
        Format::Json if start.starts_with(['/', '#']) || line.contains(" //") => {
            " (JSON has no comments; TOML does)"
        }
        Format::Json if line.contains("NaN") || line.contains("Infinity") => " (JSON has no NaN or Infinity)",
        Format::Json if start.starts_with('\'') => " (JSON needs double quotes)",
        _ => "",
    }
}

fn parse_json(text: &str) -> Result<Map<String, Value>, String> {
    let tree = DuplicateKeyCheck("")
        .deserialize(&mut serde_json::Deserializer::from_str(text))
        .and_then(|()| serde_json::from_str(text));
    match tree {
        Ok(Value::Object(tree)) => Ok(tree),
        Ok(_) => Err("the file must hold one object, in { }".into()),
        Err(error) => {
            let (line, column, message) = (error.line(), error.column(), error.to_string());
            let message = message.rsplit_once(" at line ").map_or(&*message, |(message, _)| message);
            let hint =
                get_syntax_hint(Format::Json, text.lines().nth(line.saturating_sub(1)).unwrap_or_default());
            Err(format!("line {line}, column {column}: {message}{hint}"))
        }
    }
}

fn from_toml_table(table: toml::Table) -> Map<String, Value> {
    table.into_iter().map(|(key, value)| (key, from_toml(value))).collect()
}

fn from_toml(value: toml::Value) -> Value {
    match value {
        toml::Value::String(text) => text.into(),
        toml::Value::Integer(number) => number.into(),
        toml::Value::Float(number) if number.is_finite() => number.into(),
        // As null, `inf` and `nan` would pass for "not set".
        toml::Value::Float(number) => number.to_string().into(),
        toml::Value::Boolean(flag) => flag.into(),
        toml::Value::Datetime(time) => time.to_string().into(),
        toml::Value::Array(items) => items.into_iter().map(from_toml).collect(),
        toml::Value::Table(table) => from_toml_table(table).into(),
    }
}

/// Rejects a duplicate key below the given key path. serde_json alone would keep the last value.
struct DuplicateKeyCheck<'a>(&'a str);

impl<'de> DeserializeSeed<'de> for DuplicateKeyCheck<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! ignore_scalars {
    ($($method:ident($($value:ty)?))*) => {
        $(fn $method<E>(self $(, _: $value)?) -> Result<(), E> { Ok(()) })*
    };
}

impl<'de> Visitor<'de> for DuplicateKeyCheck<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    ignore_scalars!(visit_unit() visit_bool(bool) visit_i64(i64) visit_u64(u64) visit_f64(f64) visit_str(&str));

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(DuplicateKeyCheck(self.0))?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        let mut seen = std::collections::HashSet::new();
        while let Some(name) = entries.next_key::<String>()? {
            let key = join_key(self.0, &name);
            if !seen.insert(name) {
                return Err(de::Error::custom(format!("duplicate key {key}")));
            }
            entries.next_value_seed(DuplicateKeyCheck(&key))?;
        }
        Ok(())
    }
}
