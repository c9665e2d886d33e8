//! The languages that a plugin project can be written in.

use std::path::Path;

use anyhow::{Result, bail};
use clap::ValueEnum;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Language {
    Rust,
    #[value(alias = "py")]
    Python,
    #[value(alias = "javascript")]
    Js,
}

impl Language {
    pub fn detect(directory: &Path) -> Result<Self> {
        let detected: Vec<_> = Self::value_variants()
            .iter()
            .filter(|language| directory.join(language.get_marker_file()).is_file())
            .collect();
        match detected[..] {
            [language] => Ok(*language),
            [first, second, ..] => {
                bail!(
                    "{} has both {} and {}; keep one",
                    directory.display(),
                    first.get_marker_file(),
                    second.get_marker_file()
                )
            }
            [] => bail!(
                "{} has no Cargo.toml, plugin.py or plugin.js; `plugin new` makes a project",
                directory.display()
            ),
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Rust => "rust",
            Self::Python => "python",
            Self::Js => "js",
        }
    }

    fn get_marker_file(self) -> &'static str {
        match self {
            Self::Rust => "Cargo.toml",
            Self::Python => "plugin.py",
            Self::Js => "plugin.js",
        }
    }

    /// The paths in `PROJECT_FILES` that make up this language's SDK.
    pub fn list_sdk_paths(self) -> &'static [&'static str] {
        match self {
            Self::Rust => &["wit", "Cargo.toml", "sdk/Cargo.toml", "sdk/src", "sdk/wit"],
            Self::Python => &["wit", "sdk/python"],
            Self::Js => &["wit", "sdk/js", "sdk/python/wit/http.wit"],
        }
    }

    pub fn list_source_extensions(self) -> &'static [&'static str] {
        match self {
            Self::Rust => &["rs", "toml"],
            Self::Python => &["py"],
            Self::Js => &["js", "mjs", "cjs", "ts", "json"],
        }
    }

    /// The command that installs the build tools, when it runs in the project directory.
    pub fn get_install_command(self) -> &'static str {
        match self {
            Self::Rust => "rustup target add wasm32-wasip2",
            Self::Python => "python3 -m venv .venv && .venv/bin/pip install -r requirements.txt",
            Self::Js => "npm install",
        }
    }
}
