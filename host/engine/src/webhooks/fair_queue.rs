//! A hierarchical round-robin queue with a concurrency limit at each level.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use foldhash::HashMap;

/// Hashes of a webhook's caller, origin and URL.
pub(super) type Route = [u64; 3];

/// The permits that may be in use for one URL.
pub(super) const URL_PERMITS: usize = 64;
/// The same for the agent, a caller, an origin and a URL. Each is half of the previous, so that a receiver
/// that never responds leaves permits for its siblings.
const PERMITS: [usize; 4] = [8 * URL_PERMITS, 4 * URL_PERMITS, 2 * URL_PERMITS, URL_PERMITS];

pub(super) struct FairQueue<T> {
    used_permits: usize,
    /// Only a leaf has items.
    items: VecDeque<T>,
    children: HashMap<u64, Box<Self>>,
    /// The children that have queued items, next first.
    rotation: VecDeque<u64>,
}

impl<T> Default for FairQueue<T> {
    fn default() -> Self {
        Self {
            used_permits: 0,
            items: VecDeque::new(),
            children: HashMap::default(),
            rotation: VecDeque::new(),
        }
    }
}

impl<T: PartialEq> FairQueue<T> {
    pub fn has_items(&self) -> bool {
        !self.items.is_empty() || !self.rotation.is_empty()
    }

    /// Whether nothing is queued and no permit is in use.
    pub fn is_idle(&self) -> bool {
        !self.has_items() && self.used_permits == 0
    }

    pub fn push(&mut self, route: &[u64], item: T) {
        let Some((hash, rest)) = route.split_first() else { return self.items.push_back(item) };
        let child = self.children.entry(*hash).or_default();
        if !child.has_items() {
            self.rotation.push_back(*hash);
        }
        child.push(rest, item);
    }

    /// Takes the next item whose levels are all below their limits, and acquires `get_cost` permits for it.
    pub fn pop(&mut self, get_cost: &impl Fn(&T) -> usize) -> Option<T> {
        self.pop_with_limits(&PERMITS, get_cost)
    }

    fn pop_with_limits(&mut self, limits: &[usize], get_cost: &impl Fn(&T) -> usize) -> Option<T> {
        let (_, lower_limits) = limits.split_first().filter(|(limit, _)| self.used_permits < **limit)?;
        let item = self.items.pop_front().or_else(|| {
            (0..self.rotation.len()).find_map(|_| {
                let hash = self.rotation.pop_front()?;
                let child = self.children.get_mut(&hash)?;
                let item = child.pop_with_limits(lower_limits, get_cost);
                if child.has_items() {
                    self.rotation.push_back(hash);
                }
                item
            })
        })?;
        self.used_permits += get_cost(&item);
        Some(item)
    }

    pub fn release(&mut self, route: &[u64], permit_count: usize) {
        self.used_permits -= permit_count;
        if let Some((hash, rest)) = route.split_first() {
            self.update_child(*hash, |child| child.release(rest, permit_count));
        }
    }

    pub fn remove(&mut self, route: &[u64], item: &T) {
        match route.split_first() {
            Some((hash, rest)) => self.update_child(*hash, |child| child.remove(rest, item)),
            None => self.items.retain(|queued| queued != item),
        }
    }

    /// Permits that are in use remain so.
    pub fn clear_items(&mut self) {
        self.items.clear();
        self.rotation.clear();
        self.children.retain(|_, child| {
            child.clear_items();
            !child.is_idle()
        });
    }

    fn update_child(&mut self, hash: u64, update: impl FnOnce(&mut Self)) {
        let Entry::Occupied(mut child) = self.children.entry(hash) else { return };
        let had_items = child.get().has_items();
        update(child.get_mut());
        if had_items && !child.get().has_items() {
            self.rotation.retain(|queued| *queued != hash);
        }
        if child.get().is_idle() {
            child.remove();
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    type Item = (Route, usize);

    fn pop_all(queue: &mut FairQueue<Item>) -> Vec<Item> {
        std::iter::from_fn(|| queue.pop(&|_| 1)).collect()
    }

    #[test]
    fn saturated_level_leaves_permits_for_siblings() {
        let saturating: [fn(u64) -> Route; 3] = [|_| [0, 0, 0], |url| [0, 0, url], |origin| [0, origin, 0]];
        let siblings = [[0, 0, 9999], [0, 9999, 0], [9999, 0, 0]];
        for ((get_route, sibling), expected) in saturating.into_iter().zip(siblings).zip([64, 128, 256]) {
            let mut queue = FairQueue::default();
            (0..1000).map(get_route).for_each(|route| queue.push(&route, (route, 0)));
            assert_eq!(pop_all(&mut queue).len(), expected);
            queue.push(&sibling, (sibling, 0));
            assert_eq!(pop_all(&mut queue), [(sibling, 0)]);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn each_item_is_popped_once_and_no_node_leaks(
            steps in prop::collection::vec((0..4, [0..2u64, 0..2u64, 0..2u64]), 0..200),
        ) {
            let (mut queue, mut queued, mut in_flight) = (FairQueue::default(), Vec::<Item>::new(), Vec::new());
            let get_cost = |item: &Item| 1 + item.1 % URL_PERMITS;
            for (index, (action, route)) in steps.into_iter().enumerate() {
                match action {
                    0 | 1 => {
                        queue.push(&route, (route, index));
                        queued.push((route, index));
                    }
                    2 => in_flight.extend(queue.pop(&get_cost).inspect(|item| queued.retain(|it| it != item))),
                    _ => queued.pop().iter().for_each(|item| queue.remove(&item.0, item)),
                }
            }
            while let Some(item) = in_flight.pop().or_else(|| queue.pop(&get_cost)) {
                queued.retain(|it| *it != item);
                queue.release(&item.0, get_cost(&item));
            }
            prop_assert!(queued.is_empty() && queue.is_idle() && queue.children.is_empty());
        }
    }
}
