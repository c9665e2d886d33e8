//! Behavior that the clients of other products rely on.

pub mod omniroute;
