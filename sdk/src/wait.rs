use std::time::Duration;

use crate::sys;

/// A source that [`Turn::wait`](crate::Turn::wait) can wait for. Spurious wakeups are possible, so poll each
/// source, wait for all of them, and repeat.
pub trait Waitable {
    fn watch<'a>(&'a self, signals: &mut Signals<'a>);
}

/// The pollables of one wait. Only SDK types add pollables; a custom [`Waitable`] forwards this value to the
/// SDK types that it contains.
pub struct Signals<'a>(Vec<&'a sys::Pollable>);

impl<'a> Signals<'a> {
    pub(crate) fn add(&mut self, pollable: &'a sys::Pollable) {
        self.0.push(pollable);
    }
}

impl Waitable for sys::Pollable {
    fn watch<'a>(&'a self, signals: &mut Signals<'a>) {
        signals.add(self);
    }
}

/// Waits for any of `waitables`, ignoring cancellation. Use it for cleanup, with a [`Timer`] as the timeout.
pub fn wait_ignoring_cancel(waitables: &[&dyn Waitable]) {
    wait_any(None, waitables);
}

/// Returns whether `cancel` is ready.
pub(crate) fn wait_any(cancel: Option<&sys::Pollable>, waitables: &[&dyn Waitable]) -> bool {
    let mut signals = Signals(cancel.into_iter().collect());
    for waitable in waitables {
        waitable.watch(&mut signals);
    }
    !signals.0.is_empty() && sys::poll(&signals.0).contains(&0) && cancel.is_some()
}

pub struct Timer(sys::Pollable);

impl Timer {
    pub fn after(duration: Duration) -> Self {
        Self(sys::create_timer(duration))
    }

    pub fn is_over(&self) -> bool {
        self.0.ready()
    }
}

impl Waitable for Timer {
    fn watch<'a>(&'a self, signals: &mut Signals<'a>) {
        signals.add(&self.0);
    }
}
