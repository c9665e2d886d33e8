use borsh::{BorshDeserialize, BorshSerialize};
use serde::{Deserialize, Serialize};

/// The SQL stores persist the discriminant, so the order of the variants must not change.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, BorshSerialize, BorshDeserialize,
)]
#[serde(rename_all = "snake_case")]
pub enum TaskState {
    Submitted,
    Working,
    InputRequired,
    AuthRequired,
    Completed,
    Failed,
    Canceled,
    Rejected,
}

impl TaskState {
    pub const ALL: [Self; 8] = [
        Self::Submitted,
        Self::Working,
        Self::InputRequired,
        Self::AuthRequired,
        Self::Completed,
        Self::Failed,
        Self::Canceled,
        Self::Rejected,
    ];

    pub fn is_terminal(self) -> bool {
        matches!(self, Self::Completed | Self::Failed | Self::Canceled | Self::Rejected)
    }

    pub fn is_paused(self) -> bool {
        matches!(self, Self::InputRequired | Self::AuthRequired)
    }

    /// Whether the task makes no further progress unless the caller acts.
    pub fn is_terminal_or_paused(self) -> bool {
        self.is_terminal() || self.is_paused()
    }

    /// The state machine. A paused task must return to `Working` before it can pause again.
    pub fn can_transition_to(self, next: Self) -> bool {
        match next {
            _ if self.is_terminal() => false,
            Self::Submitted => false,
            Self::InputRequired | Self::AuthRequired | Self::Completed => self == Self::Working,
            Self::Working | Self::Failed | Self::Canceled | Self::Rejected => true,
        }
    }
}
