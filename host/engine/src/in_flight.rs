//! The limit on the bytes of large requests and responses that are in memory: `server.maxInFlightMb`.
//!
//! The server runs each request in a [`scope`]. A body is reserved before it is read, and a task before it is
//! loaded or encoded. Outside a scope nothing is reserved. A request may wait for response bytes while it
//! holds request bytes, never the reverse, and holds one permit of each kind, so waits cannot form a cycle.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use a2a_host_domain::{Error, Text};
use a2a_host_store::MAX_INLINE_BYTES;
use bytes::Bytes;
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::task::block_in_place;
use tokio::time::timeout;

pub use crate::sync::FairPermit;
use crate::sync::FairSemaphore;

/// Request bodies up to this size need no permit.
pub const MAX_UNRESERVED_REQUEST_BYTES: usize = 64 << 10;

/// Each queued request occupies its transport's receive buffer.
const MAX_QUEUED_REQUESTS_PER_CALLER: usize = 128;
/// A queued request fails if its caller's queue does not advance for this long.
const REQUEST_QUEUE_TIMEOUT: Duration = Duration::from_secs(120);

/// Parsing or encoding this much takes long enough to delay other requests.
pub(crate) const LARGE_BYTES: usize = 1 << 20;

/// Clones share the limits.
#[derive(Clone)]
pub struct ByteLimits(Arc<Semaphores>);

struct Semaphores {
    requests: FairSemaphore,
    responses: FairSemaphore,
}

struct Scope {
    limits: ByteLimits,
    request: Option<Arc<FairPermit>>,
    response: Option<FairPermit>,
}

tokio::task_local! {
    static SCOPE: RefCell<Scope>;
}

impl ByteLimits {
    /// Requests and responses each get `max_bytes`.
    pub fn new(max_bytes: usize) -> Self {
        let (requests, responses) = (FairSemaphore::new(max_bytes), FairSemaphore::new(max_bytes));
        Self(Arc::new(Semaphores { requests, responses }))
    }

    pub fn set_max_bytes(&self, max_bytes: usize) {
        self.0.requests.set_capacity(max_bytes);
        self.0.responses.set_capacity(max_bytes);
    }

    /// None if `byte_count` is too small to need a permit.
    pub(crate) async fn acquire_response(&self, caller: &Text, byte_count: usize) -> Option<FairPermit> {
        if byte_count <= MAX_INLINE_BYTES {
            return None;
        }
        Some(Box::pin(self.0.responses.acquire_many(caller, byte_count)).await)
    }
}

pub fn scope<F: Future>(limits: ByteLimits, request: F) -> impl Future<Output = F::Output> {
    SCOPE.scope(RefCell::new(Scope { limits, request: None, response: None }), request)
}

fn with_scope<T>(access: impl FnOnce(&mut Scope) -> T) -> Option<T> {
    SCOPE.try_with(|scope| access(&mut scope.borrow_mut())).ok()
}

pub(crate) fn get_limits() -> Option<ByteLimits> {
    with_scope(|scope| scope.limits.clone())
}

/// Waits until a body of up to `byte_count` bytes may be read.
pub async fn reserve_request(caller: &Text, byte_count: usize) -> Result<(), Error> {
    let Some(limits) = get_limits() else { return Ok(()) };
    let create_error = || Error::Limited {
        reason: "Too many bytes of large requests are in flight (server.maxInFlightMb)".into(),
        retry_after: Duration::from_secs(5),
    };
    let requests = &limits.0.requests;
    if requests.count_waiters_of(caller) >= MAX_QUEUED_REQUESTS_PER_CALLER {
        return Err(create_error());
    }
    let mut acquiring = pin!(requests.acquire_many(caller, byte_count));
    let permit = loop {
        let first_ticket = requests.get_first_ticket(caller);
        match timeout(REQUEST_QUEUE_TIMEOUT, &mut acquiring).await {
            Ok(permit) => break permit,
            Err(_) if first_ticket.is_some() && first_ticket != requests.get_first_ticket(caller) => {}
            Err(_) => return Err(create_error()),
        }
    };
    with_scope(|scope| scope.request = Some(Arc::new(permit)));
    Ok(())
}

/// Corrects the reservation once the body's size is known.
pub fn resize_request(byte_count: usize) {
    with_scope(|scope| scope.request.as_mut().and_then(Arc::get_mut).map(|permit| permit.resize(byte_count)));
}

/// For the task that holds the request's message in memory.
pub(crate) fn share_request_permit() -> Option<Arc<FairPermit>> {
    with_scope(|scope| scope.request.clone()).flatten()
}

/// Waits until `byte_count` bytes may be loaded or encoded. A request that already holds a permit does not
/// wait again, since it holds the memory too: its permit grows.
pub(crate) async fn reserve_response(caller: &Text, byte_count: usize) {
    if byte_count <= MAX_INLINE_BYTES {
        return;
    }
    let Some(limits) = get_limits() else { return };
    let permit = match take_response_permit() {
        Some(mut permit) => {
            permit.resize(permit.amount().max(byte_count));
            Some(permit)
        }
        None => limits.acquire_response(caller, byte_count).await,
    };
    with_scope(|scope| scope.response = permit);
}

pub fn take_response_permit() -> Option<FairPermit> {
    with_scope(|scope| scope.response.take()).flatten()
}

/// The same bytes, holding `guard`, such as a permit, until the transport has dropped the last of them.
pub fn attach_guard(bytes: Bytes, guard: impl Send + 'static) -> Bytes {
    struct Owner<G> {
        bytes: Bytes,
        _guard: G,
    }
    impl<G> AsRef<[u8]> for Owner<G> {
        fn as_ref(&self) -> &[u8] {
            &self.bytes
        }
    }
    Bytes::from_owner(Owner { bytes, _guard: guard })
}

/// Runs `work`, which is CPU-bound in `byte_count`, so that it does not stall this thread's other tasks.
pub fn run_cpu_bound<T>(byte_count: usize, work: impl FnOnce() -> T) -> T {
    if byte_count >= LARGE_BYTES && Handle::current().runtime_flavor() == RuntimeFlavor::MultiThread {
        block_in_place(work)
    } else {
        work()
    }
}

/// Applies [`run_cpu_bound`] to each poll of `future`.
pub fn poll_cpu_bound<F: Future + Unpin>(
    byte_count: usize,
    mut future: F,
) -> impl Future<Output = F::Output> {
    poll_fn(move |context| run_cpu_bound(byte_count, || Pin::new(&mut future).poll(context)))
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn queued_request_times_out_only_if_its_queue_does_not_advance() {
        let (limits, caller) = (ByteLimits::new(100), Text::new_static("ann"));
        let hold_for = |duration| {
            let caller = &caller;
            scope(limits.clone(), async move {
                let is_granted = reserve_request(caller, 100).await.is_ok();
                sleep(duration).await;
                is_granted
            })
        };
        assert_eq!(join_all([REQUEST_QUEUE_TIMEOUT * 2 / 3; 5].map(&hold_for)).await, [true; 5]);
        assert_eq!(join_all([REQUEST_QUEUE_TIMEOUT * 2; 2].map(&hold_for)).await, [true, false]);
    }
}
