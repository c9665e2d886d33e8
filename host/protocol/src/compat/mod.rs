//! Dialects that other products define.

pub mod omniroute;
