use a2a_host_sdk::{Environment, Error, Manifest, Needs, Plugin, Preview, Result, Turn};
use a2a_host_sdk_skill::{NO_PROVIDER, Request, manifest_in};

use crate::decision_log::report_decisions;
use crate::input::Input;
use crate::route::RoutingRequest;
use crate::settings::{Combo, Settings, Strategy};

const PREVIEW: &str = include_str!("../preview.json");

pub struct SmartRouting(Settings);

impl Plugin for SmartRouting {
    type Settings = Settings;

    fn manifest() -> Manifest {
        manifest_in(PREVIEW)
    }

    /// `*` excludes backends that run programs, so each backend of a combo is requested by name.
    fn needs(settings: &Settings) -> Result<Needs> {
        settings.validate()?;
        let mut needs = Preview::parse(PREVIEW)?.needs;
        let targets = settings.combos.values().filter_map(|combo| combo.backends.as_ref()).flatten();
        needs.backends.extend(targets.map(|target| target.get_backend().into()));
        Ok(needs)
    }

    fn new(settings: Settings, _: Environment) -> Result<Self> {
        Ok(Self(settings))
    }

    fn execute(&mut self, turn: &Turn) -> Result<()> {
        let Request { mut input, info, .. } = Request::<Input>::of(turn)?;
        if let Some(filter) = input.decisions.take() {
            return report_decisions(turn, filter);
        }
        let combos = &self.0.combos;
        let model = input.model.as_deref().unwrap_or("auto");
        let combo_name = match input.combo.as_deref() {
            None if combos.contains_key(model) => Some(model),
            None if model == "auto" => self.0.default_combo.as_deref(),
            combo_name => combo_name,
        };
        let built_in = Combo::from_built_in_name(model);
        let backend_filter = (built_in.is_none() && combo_name != Some(model)).then_some(model);
        let implicit_combo = built_in.unwrap_or(Combo { strategy: Strategy::Auto, ..Combo::default() });
        let combo = match combo_name.map(|name| combos.get(name).ok_or(name)) {
            None => &implicit_combo,
            Some(Ok(combo)) => combo,
            Some(Err(_)) if turn.providers()?.is_empty() => return Err(Error::unavailable(NO_PROVIDER)),
            Some(Err(name)) => {
                return Err(Error::rejected(format!(
                    "There is no combo {name:?}. {}",
                    self.describe_combos()
                )));
            }
        };
        let name = combo_name.unwrap_or(if backend_filter.is_some() { "default" } else { model });
        RoutingRequest { combo_name: name, combo, backend_filter, input: &input, info: &info }
            .execute(turn, || self.describe_combos())
    }
}

impl SmartRouting {
    fn describe_combos(&self) -> String {
        let combos: Vec<_> = self.0.combos.keys().map(String::as_str).collect();
        match combos.is_empty() {
            true => "No combo is configured. Define combos in skills.smart-routing.config.combos.".into(),
            false => format!("The combos: {}.", combos.join(", ")),
        }
    }
}
