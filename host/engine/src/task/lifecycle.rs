//! Whether a task's plugin may continue to run. The state that callers see is in the event log.

use a2a_host_domain::executor::TurnError;

#[derive(Clone, Debug)]
pub(crate) enum StopReason {
    Cancel,
    Fail(TurnError),
    /// The caller did not answer an input request in time. The task fails, but no backend error is counted.
    InputTimeout(TurnError),
    /// The task stays paused, and releases its instance.
    Suspend,
    Shutdown,
}

impl StopReason {
    pub fn as_error(&self) -> Option<&TurnError> {
        match self {
            Self::Fail(error) | Self::InputTimeout(error) => Some(error),
            Self::Cancel | Self::Suspend | Self::Shutdown => None,
        }
    }
}

/// `Active` becomes `Stopping` or `Sealed`, and `Stopping` becomes `Sealed`. Only a suspension returns to `Active`.
#[derive(Default)]
pub(crate) enum Lifecycle {
    #[default]
    Active,
    Stopping(StopReason),
    /// The outcome is decided, by this reason if there is one. Further stop requests are ignored.
    Sealed(Option<StopReason>),
}

impl Lifecycle {
    pub fn is_active(&self) -> bool {
        matches!(self, Self::Active)
    }

    pub fn is_sealed(&self) -> bool {
        matches!(self, Self::Sealed(_))
    }

    pub fn stop_reason(&self) -> Option<&StopReason> {
        match self {
            Self::Active => None,
            Self::Stopping(reason) => Some(reason),
            Self::Sealed(reason) => reason.as_ref(),
        }
    }

    pub fn has_stop_reason(&self) -> bool {
        self.stop_reason().is_some()
    }

    /// The first reason takes precedence, unless it is [`StopReason::Suspend`].
    pub fn request_stop(&mut self, reason: StopReason) {
        if matches!(self, Self::Active | Self::Stopping(StopReason::Suspend)) {
            *self = Self::Stopping(reason);
        }
    }

    /// Returns to `Active` if the stop was a suspension, and returns whether it was.
    pub fn clear_suspension(&mut self) -> bool {
        let is_suspension = matches!(self, Self::Stopping(StopReason::Suspend));
        if is_suspension {
            *self = Self::Active;
        }
        is_suspension
    }

    pub fn seal(&mut self) {
        *self = Self::Sealed(match std::mem::take(self) {
            Self::Active => None,
            Self::Stopping(reason) => Some(reason),
            Self::Sealed(reason) => reason,
        });
    }
}
