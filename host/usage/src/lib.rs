//! Backend statistics, circuit breakers, quotas, pricing and budgets.
//!
//! Each turn is an [`Attempt`] on a [`ProviderEntry`] of the [`ProviderTable`]. The attempt updates the entry's
//! statistics in memory, and a background writer persists the changes.

mod attempt;
mod budget;
mod candidates;
mod circuit_breaker;
mod counters;
mod overview;
mod period;
mod pricing;
mod provider_table;
mod reports;
mod stats;
mod tracker;
mod writer;

pub use attempt::{Attempt, AttemptResult, RouteKind};
pub use budget::{BudgetLimits, BudgetReservation, PromptSize};
pub use counters::{BackendCounters, Histogram};
pub use overview::{BackendOverview, BackendsOverview, UsagePoint};
pub use provider_table::{BackendMetrics, ProviderEntry, ProviderTable};
pub use tracker::UsageTracker;
