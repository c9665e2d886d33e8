//! A page of tasks, loaded one task at a time so that only the content to return stays in memory.

use std::sync::Arc;

use a2a_host_domain::{Caller, Error, Task, TaskHeader};
use a2a_host_store::{ListCursor, StoredPage, StoredTask, TaskQuery, TaskStore};

use crate::error::report_store_error;
use crate::in_flight::{reserve_response, run_cpu_bound};
use crate::task::{find_last_status, get_last_update};
use crate::task_table::TaskTable;

/// A page ends before the item that would exceed this size, unless that item is its first.
const MAX_PAGE_BYTES: usize = 32 << 20;

pub(super) struct ItemPage<T> {
    pub items: Vec<T>,
    pub next: Option<ListCursor>,
    pub total: u64,
}

/// `create_item` also returns the size of its item in bytes.
pub(super) async fn load_page<T>(
    store: &dyn TaskStore,
    table: &TaskTable,
    caller: &Caller,
    query: TaskQuery,
    create_item: impl Fn(&StoredTask) -> (T, usize),
) -> Result<ItemPage<T>, Error> {
    let (projection, requested_state) = (query.projection(), query.state);
    let StoredPage { tasks, deferred, mut next, total } =
        store.list(query).await.map_err(report_store_error)?;
    let loaded = tasks.into_iter().map(|stored| (get_list_cursor(&stored), stored.size(), Some(stored)));
    let entries: Vec<_> =
        loaded.chain(deferred.into_iter().map(|(cursor, size)| (cursor, size, None))).collect();
    let sizes = entries.iter().map(|entry| entry.1);
    let peak_bytes = sizes.clone().sum::<usize>().min(MAX_PAGE_BYTES + sizes.max().unwrap_or(0));
    reserve_response(&caller.name, peak_bytes).await;

    let (mut items, mut page_bytes, mut previous_cursor) = (Vec::new(), 0, None);
    for (cursor, size, stored) in entries {
        let stored = match stored {
            Some(stored) => Some(stored),
            None => table.load_large(cursor.1, projection, size).await.map_err(report_store_error)?,
        };
        // A deferred task may have been pruned, or have changed state, since it was listed.
        let is_match = |stored: &StoredTask| {
            let status = find_last_status(&stored.events);
            requested_state.is_none_or(|state| status.is_some_and(|change| change.status.state == state))
        };
        let Some(stored) = stored.filter(is_match) else { continue };
        let (item, item_bytes) = run_cpu_bound(size, || create_item(&stored));
        page_bytes += item_bytes;
        if page_bytes > MAX_PAGE_BYTES && previous_cursor.is_some() {
            next = previous_cursor;
            break;
        }
        items.push(item);
        previous_cursor = Some(cursor);
    }
    Ok(ItemPage { items, next, total })
}

pub(super) fn get_list_cursor(stored: &StoredTask) -> ListCursor {
    (get_last_update(&stored.events), stored.header.id)
}

/// Drops the request's metadata and earlier messages, for a list that does not return them.
pub(super) fn strip_header(task: &mut Task) {
    if task.header.content_size() > 0 {
        let header = TaskHeader::clone(&task.header);
        task.header = Arc::new(TaskHeader { request_metadata: None, earlier: Vec::new(), ..header });
    }
}
