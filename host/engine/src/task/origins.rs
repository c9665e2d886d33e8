//! A task's approval requests for blocked origins. No plugin owns them, so they outlive the connection that
//! caused them.

use std::sync::Arc;
use std::time::Duration;

use a2a_host_approval::Scope;
use tokio::time::Instant;

use super::{InputRequest, StopReason, TaskData};

/// Limits each task's approval requests and its notices, because a child process can name any number of origins.
pub(crate) const MAX_ORIGINS: usize = 32;

#[derive(Default)]
pub(crate) struct OriginApprovals {
    /// Open and answered requests. A response applies for the rest of the task.
    pub(super) approvals: Vec<OriginApproval>,
    /// The blocked origins that have been reported to the caller.
    reported_origins: Vec<String>,
}

pub(super) struct OriginApproval {
    pub request: Arc<InputRequest>,
    /// Connections wait for the response until this deadline.
    hold_deadline: Instant,
    /// A connection was refused while the request was open, and none has succeeded since.
    pub needs_retry: bool,
}

impl OriginApproval {
    pub fn new(request: Arc<InputRequest>, hold_deadline: Instant) -> Self {
        Self { request, hold_deadline, needs_retry: false }
    }
}

impl OriginApprovals {
    pub(super) fn is_empty(&self) -> bool {
        self.approvals.is_empty()
    }

    fn find_approval(&mut self, scope: &Scope) -> Option<&mut OriginApproval> {
        self.approvals.iter_mut().find(|approval| approval.request.get_origin_scope() == Some(scope))
    }

    /// The request for `scope` and its hold deadline.
    pub fn find_request(&mut self, scope: &Scope) -> Option<(Arc<InputRequest>, Instant)> {
        self.find_approval(scope).map(|approval| (approval.request.clone(), approval.hold_deadline))
    }

    pub fn set_needs_retry(&mut self, scope: &Scope, needs_retry: bool) {
        if let Some(approval) = self.find_approval(scope) {
            approval.needs_retry = needs_retry;
        }
    }

    /// Returns true if `origin` has yet to be reported to the caller.
    pub fn mark_reported(&mut self, origin: &str) -> bool {
        let reported = &mut self.reported_origins;
        let is_new = reported.len() < MAX_ORIGINS && !reported.iter().any(|it| it == origin);
        reported.extend(is_new.then(|| origin.into()));
        is_new
    }
}

impl TaskData {
    /// Enqueues `request` unless the task already has one for that origin. None past [`MAX_ORIGINS`].
    pub fn enqueue_origin_request(
        &mut self,
        request: InputRequest,
        hold_duration: Duration,
    ) -> Option<(Arc<InputRequest>, Instant)> {
        let (scope, origins) = (request.get_origin_scope()?.clone(), &mut self.inputs.origins);
        if origins.find_approval(&scope).is_none() && origins.approvals.len() < MAX_ORIGINS {
            let approval =
                OriginApproval::new(self.enqueue_input_request(request), Instant::now() + hold_duration);
            self.inputs.origins.approvals.push(approval);
        }
        self.inputs.origins.find_request(&scope)
    }

    /// Call it at the end of a turn. If the turn ran without an origin whose request is still open or was
    /// approved too late, the task is suspended, so that the backend runs again with the response.
    pub fn suspend_for_pending_origin(&mut self) {
        let inputs = &mut self.inputs;
        if self.lifecycle.has_stop_reason() || inputs.origins.is_empty() {
            return;
        }
        match inputs.open.front() {
            Some(open) if open.get_origin_scope().is_some() => inputs.discard_unshown(),
            Some(_) => return,
            None => {
                let mut approvals = inputs.origins.approvals.iter();
                let Some(late) = approvals.find(|it| it.needs_retry && it.request.is_accepted()) else {
                    return;
                };
                inputs.last_shown = Some(late.request.clone());
            }
        }
        self.lifecycle.request_stop(StopReason::Suspend);
    }
}
