//! A weighted semaphore that callers share fairly.
//!
//! Permits cannot be revoked, so fairness needs a reserve: a caller that holds permits must leave as many
//! free as it holds, up to an eighth of the capacity. Released permits go to the waiting caller that holds
//! the fewest, round-robin among equals. Each caller's own requests are FIFO.

use std::collections::VecDeque;
use std::sync::Arc;

use a2a_host_domain::Text;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::wait_until;

const RESERVE_DIVISOR: usize = 8;

#[derive(Clone)]
pub(crate) struct FairSemaphore(Arc<Shared>);

struct Shared {
    state: Mutex<State>,
    waiter_added: Notify,
}

#[derive(Default)]
struct State {
    capacity: usize,
    used: usize,
    waiter_count: usize,
    next_ticket: u64,
    /// The callers that hold or await permits, least recently served first.
    accounts: Vec<Account>,
}

struct Account {
    caller: Text,
    used: usize,
    /// In order of `ticket`.
    waiters: VecDeque<Waiter>,
}

struct Waiter {
    ticket: u64,
    amount: usize,
    granted: oneshot::Sender<()>,
}

/// Releases its amount when dropped.
pub struct FairPermit {
    semaphore: FairSemaphore,
    caller: Text,
    amount: usize,
    /// Set if the request was queued. Dropping the permit then also cancels a request that is still in the queue.
    ticket: Option<u64>,
}

impl State {
    fn get_reserve(&self) -> usize {
        self.capacity / RESERVE_DIVISOR
    }

    /// An amount above one caller's share counts as that share, so that it can be granted at all.
    fn clamp_amount(&self, amount: usize) -> usize {
        amount.clamp(1, (self.capacity - self.get_reserve()).max(1))
    }

    /// A caller's first request may overdraw the capacity, or small requests could starve a large one.
    fn can_grant(&self, held: usize, amount: usize) -> bool {
        match held {
            0 => self.used < self.capacity,
            _ => self.used + amount + held.min(self.get_reserve()) <= self.capacity,
        }
    }

    fn find_account(&self, caller: &Text) -> Option<usize> {
        self.accounts.iter().position(|account| account.caller == *caller)
    }

    fn open_account(&mut self, caller: &Text) -> &mut Account {
        let index = self.find_account(caller).unwrap_or_else(|| {
            self.accounts.push(Account { caller: caller.clone(), used: 0, waiters: VecDeque::new() });
            self.accounts.len() - 1
        });
        &mut self.accounts[index]
    }

    fn try_grant(&mut self, caller: &Text, amount: usize) -> bool {
        let account = self.find_account(caller).map(|index| &self.accounts[index]);
        let is_granted = account.is_none_or(|account| account.waiters.is_empty())
            && self.can_grant(account.map_or(0, |account| account.used), amount);
        if is_granted {
            self.open_account(caller).used += amount;
            self.used += amount;
        }
        is_granted
    }

    fn grant_waiters(&mut self) {
        while self.waiter_count > 0 {
            let eligible = self.accounts.iter().enumerate().filter(|(_, account)| {
                account.waiters.front().is_some_and(|waiter| self.can_grant(account.used, waiter.amount))
            });
            let Some((index, _)) = eligible.min_by_key(|(_, account)| account.used) else { return };
            let mut account = self.accounts.remove(index);
            if let Some(waiter) = account.waiters.pop_front() {
                account.used += waiter.amount;
                self.used += waiter.amount;
                self.waiter_count -= 1;
                // If the receiver is being dropped, its `FairPermit` releases the amount.
                let _ = waiter.granted.send(());
            }
            self.accounts.push(account);
        }
    }
}

impl FairSemaphore {
    pub fn new(capacity: usize) -> Self {
        let state = Mutex::new(State { capacity: capacity.min(usize::MAX / 4), ..State::default() });
        Self(Arc::new(Shared { state, waiter_added: Notify::new() }))
    }

    pub fn set_capacity(&self, capacity: usize) {
        let mut state = self.0.state.lock();
        state.capacity = capacity.min(usize::MAX / 4);
        state.grant_waiters();
    }

    pub fn try_acquire(&self, caller: &Text) -> Option<FairPermit> {
        let is_granted = self.0.state.lock().try_grant(caller, 1);
        is_granted.then(|| self.create_permit(caller, 1, None))
    }

    pub fn acquire(&self, caller: &Text) -> impl Future<Output = FairPermit> {
        self.acquire_many(caller, 1)
    }

    pub async fn acquire_many(&self, caller: &Text, amount: usize) -> FairPermit {
        let (permit, receiver) = {
            let mut state = self.0.state.lock();
            let amount = state.clamp_amount(amount);
            if state.try_grant(caller, amount) {
                return self.create_permit(caller, amount, None);
            }
            let (ticket, (granted, receiver)) = (state.next_ticket, oneshot::channel());
            state.next_ticket += 1;
            state.waiter_count += 1;
            state.open_account(caller).waiters.push_back(Waiter { ticket, amount, granted });
            (self.create_permit(caller, amount, Some(ticket)), receiver)
        };
        self.0.waiter_added.notify_waiters();
        // The sender is dropped unused only when `permit` is.
        let _ = receiver.await;
        permit
    }

    fn create_permit(&self, caller: &Text, amount: usize, ticket: Option<u64>) -> FairPermit {
        FairPermit { semaphore: self.clone(), caller: caller.clone(), amount, ticket }
    }

    pub fn waiter_count(&self) -> usize {
        self.0.state.lock().waiter_count
    }

    pub fn count_waiters_of(&self, caller: &Text) -> usize {
        let state = self.0.state.lock();
        state.find_account(caller).map_or(0, |index| state.accounts[index].waiters.len())
    }

    /// Changes whenever the caller's queue advances.
    pub fn get_first_ticket(&self, caller: &Text) -> Option<u64> {
        let state = self.0.state.lock();
        Some(state.accounts[state.find_account(caller)?].waiters.front()?.ticket)
    }

    /// Returns when a request is queued.
    pub async fn wait_for_contention(&self) {
        wait_until(&self.0.waiter_added, || (self.waiter_count() > 0).then_some(())).await;
    }
}

impl FairPermit {
    pub(crate) fn amount(&self) -> usize {
        self.amount
    }

    pub(crate) fn semaphore(&self) -> &FairSemaphore {
        &self.semaphore
    }

    /// Changes the amount without waiting, even past the capacity.
    pub(crate) fn resize(&mut self, amount: usize) {
        let mut state = self.semaphore.0.state.lock();
        let amount = state.clamp_amount(amount);
        let account = state.open_account(&self.caller);
        account.used = account.used - self.amount + amount;
        state.used = state.used - self.amount + amount;
        self.amount = amount;
        state.grant_waiters();
    }
}

impl Drop for FairPermit {
    fn drop(&mut self) {
        let state = &mut *self.semaphore.0.state.lock();
        let Some(index) = state.find_account(&self.caller) else { return };
        let account = &mut state.accounts[index];
        let find_waiter = |ticket| account.waiters.binary_search_by_key(&ticket, |waiter| waiter.ticket).ok();
        if let Some(position) = self.ticket.and_then(find_waiter) {
            account.waiters.remove(position);
            state.waiter_count -= 1;
        } else {
            account.used -= self.amount;
            state.used -= self.amount;
        }
        if account.used == 0 && account.waiters.is_empty() {
            state.accounts.remove(index);
        }
        state.grant_waiters();
    }
}

#[cfg(test)]
mod tests {
    use std::iter::from_fn;

    use futures::FutureExt;
    use futures::future::{MaybeDone, maybe_done};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    static CALLERS: [Text; 3] = [Text::new_static("a"), Text::new_static("b"), Text::new_static("c")];

    #[test]
    fn caller_leaves_reserve_for_others() {
        let semaphore = FairSemaphore::new(256);
        let permits =
            CALLERS.each_ref().map(|caller| Vec::from_iter(from_fn(|| semaphore.try_acquire(caller))));
        assert_eq!(permits.each_ref().map(Vec::len), [224, 16, 8]);
    }

    #[test]
    fn waiting_callers_are_served_round_robin() {
        let semaphore = FairSemaphore::new(1);
        let mut permit = semaphore.try_acquire(&CALLERS[0]).unwrap();
        let mut waiters =
            Vec::from([0, 0, 0, 1, 1].map(|index| Box::pin(semaphore.acquire(&CALLERS[index]))));
        assert!(waiters.iter_mut().all(|waiter| waiter.now_or_never().is_none()));
        let mut order = String::new();
        while !waiters.is_empty() {
            drop(permit);
            let mut polled = waiters.iter_mut().enumerate();
            let index;
            (index, permit) =
                polled.find_map(|(index, waiter)| Some((index, waiter.now_or_never()?))).unwrap();
            drop(waiters.remove(index));
            order += &permit.caller;
        }
        assert_eq!(order, "ababa");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn usage_is_bounded_and_every_request_is_granted(
            capacity in 1..64usize,
            steps in prop::collection::vec((0..3usize, 0..80usize, any::<Option<prop::sample::Index>>()), 1..60),
        ) {
            let (semaphore, mut requests) = (FairSemaphore::new(capacity), Vec::new());
            for (caller, amount, dropped) in steps {
                let mut request = Box::pin(maybe_done(semaphore.acquire_many(&CALLERS[caller], amount)));
                request.as_mut().now_or_never();
                requests.push(request);
                if let Some(dropped) = dropped {
                    drop(requests.remove(dropped.index(requests.len())));
                }
                prop_assert!(semaphore.0.state.lock().used < 2 * capacity);
            }
            while !requests.is_empty() {
                let count = requests.len();
                requests.retain_mut(|request| {
                    request.as_mut().now_or_never();
                    !matches!(**request, MaybeDone::Done(_))
                });
                prop_assert!(requests.len() < count, "the remaining requests are never granted");
            }
            let state = semaphore.0.state.lock();
            prop_assert_eq!((state.used, state.waiter_count, state.accounts.len()), (0, 0, 0));
        }
    }
}
