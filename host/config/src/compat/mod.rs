//! Translators for the configuration formats of other projects.

pub(crate) mod a2a_wrapper;
