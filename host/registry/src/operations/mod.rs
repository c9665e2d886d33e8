//! The operations of [`crate::PluginRegistry`], grouped by command.

mod diagnostics;
mod grant;
mod inspect;
mod install;
mod list;
mod load;
mod overview;
mod setup;
mod test;

pub use diagnostics::DependencyReport;
pub use grant::GrantResult;
pub use inspect::{PluginInspection, UpgradeDiff};
pub use list::{PluginStatus, PluginSummary};
pub use load::LoadedBackends;
pub use overview::PluginOverview;
pub use test::as_component_path;
