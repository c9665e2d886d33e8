//! a2a-wrapper's flags, generated from the table in the config crate.

use a2a_host_config::{WRAPPER_INPUTS, WrapperInput};
use clap::{Arg, ArgAction, ArgMatches, Command, Error};

#[derive(Default)]
pub struct WrapperFlags(pub Vec<(&'static WrapperInput, String)>);

/// Each input that has a flag, with the flag's name and its negation.
fn list_flags() -> impl Iterator<Item = (&'static WrapperInput, &'static str, Option<&'static str>)> {
    WRAPPER_INPUTS.iter().filter_map(|input| {
        let name = *input.flags.first()?;
        Some((input, name, input.get_negation_flag()))
    })
}

impl clap::Args for WrapperFlags {
    fn augment_args(command: Command) -> Command {
        list_flags().fold(command, |command, (input, name, negation)| {
            let arg = |name| Arg::new(name).long(name).help_heading("As in a2a-wrapper");
            let flag = input.flags[1..].iter().fold(arg(name).help(input.help), |flag, alias| {
                match alias.parse::<char>() {
                    Ok(letter) => flag.short(letter),
                    Err(_) => flag.alias(alias),
                }
            });
            match negation {
                None => command.arg(flag.value_name("VALUE")),
                Some(negation) => command
                    .arg(flag.action(ArgAction::SetTrue).overrides_with(negation))
                    .arg(arg(negation).action(ArgAction::SetTrue).help("Negates the previous flag")),
            }
        })
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for WrapperFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, Error> {
        let values = list_flags().filter_map(|(input, name, negation)| {
            let value = match negation {
                None => matches.get_one::<String>(name)?.clone(),
                Some(negation) => (matches.get_flag(name) || matches.get_flag(negation))
                    .then(|| matches.get_flag(name))?
                    .to_string(),
            };
            Some((input, value))
        });
        Ok(Self(values.collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}
