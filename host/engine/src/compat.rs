//! What the engine does only for compatibility with other products.

pub(crate) mod omniroute {
    /// Why an input request of an unattended task is declined. Only OmniRoute's dialect creates such tasks.
    pub const UNATTENDED_REASON: &str =
        "Refused, because the caller uses OmniRoute's dialect, which cannot answer.";
}
