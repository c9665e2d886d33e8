//! Filters, pagination and counts for task listings.

use a2a_host_domain::{TaskId, TaskProjection, TaskState, Text, Timestamp};

use crate::StoredTask;

/// The sort key of a task in a listing.
pub type ListCursor = (Timestamp, TaskId);

#[derive(Clone, Debug, Default)]
pub struct TaskQuery {
    pub agent: Text,
    /// `None` matches every caller, for an operator.
    pub caller: Option<Text>,
    pub context_id: Option<Text>,
    pub skill: Option<Text>,
    pub state: Option<TaskState>,
    /// Inclusive.
    pub changed_since: Option<Timestamp>,
    /// The cursor of the last task on the previous page.
    pub before: Option<ListCursor>,
    /// The number of tasks to skip. A cursor is cheaper.
    pub offset: usize,
    pub limit: usize,
    /// If false, the results may lack events that only append to artifacts.
    pub include_artifacts: bool,
    /// If true, the results may lack every status except the last.
    pub omits_history: bool,
}

#[derive(Clone, Debug, Default)]
pub struct StoredPage {
    pub tasks: Vec<StoredTask>,
    /// Replaces `tasks` if they would exceed [`crate::MAX_INLINE_BYTES`]: each task's cursor and size in
    /// bytes.
    pub deferred: Vec<(ListCursor, usize)>,
    /// The cursor for the next page, if there is one.
    pub next: Option<ListCursor>,
    /// The number of matching tasks across all pages.
    pub total: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct StateCounts {
    /// In the order of [`TaskState::ALL`].
    pub by_state: [u64; TaskState::ALL.len()],
}

impl TaskQuery {
    pub fn projection(&self) -> TaskProjection {
        TaskProjection {
            history_length: self.omits_history.then_some(0),
            include_artifacts: self.include_artifacts,
        }
    }

    pub(crate) fn lower_bound(&self) -> ListCursor {
        (self.changed_since.unwrap_or(Timestamp(i64::MIN)), TaskId::nil())
    }

    pub(crate) fn upper_bound(&self) -> ListCursor {
        self.before.unwrap_or((Timestamp(i64::MAX), TaskId::max()))
    }

    /// The number of newest matches that fill the page and reveal whether another page follows.
    pub(crate) fn fetch_count(&self) -> usize {
        self.offset.saturating_add(self.limit + 1).min(i64::MAX as usize)
    }

    /// Whether the total can be summed from the counts that stores maintain per caller and state.
    pub(crate) fn has_precomputed_total(&self) -> bool {
        self.context_id.is_none() && self.skill.is_none() && self.changed_since.is_none()
    }

    /// Sorts `cursors` newest first and truncates them to the page. Returns the cursor for the next page, if
    /// any.
    pub(crate) fn truncate_to_page(&self, cursors: &mut Vec<ListCursor>) -> Option<ListCursor> {
        cursors.sort_unstable_by(|a, b| b.cmp(a));
        cursors.drain(..self.offset.min(cursors.len()));
        let has_more = cursors.len() > self.limit;
        cursors.truncate(self.limit);
        cursors.last().copied().filter(|_| has_more)
    }
}

impl StateCounts {
    /// `state` is the stored discriminant of a [`TaskState`].
    pub(crate) fn add(&mut self, state: usize, task_count: i64) {
        if let Some(count) = self.by_state.get_mut(state) {
            *count += task_count as u64;
        }
    }
}
