//! The mock host that `testing::Host` configures and inspects.

pub mod backends;
pub mod io;
pub mod script;
pub mod state;
pub mod turn;
