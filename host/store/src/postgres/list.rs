//! Task listings. Each caller and state is one index range, so the cost of a page is independent of the
//! store's size.

use a2a_host_domain::Timestamp;

use super::PostgresStore;
use super::database::Params;
use super::rows::{encode_id, read_cursor, read_scalar};
use crate::{MAX_INLINE_BYTES, Result, StoredPage, TaskQuery};

impl PostgresStore {
    pub(super) async fn select_page(&self, query: &TaskQuery) -> Result<StoredPage> {
        // Each filter combination has its own SQL text, so that it gets its own query plan.
        let caller = if query.caller.is_some() { "caller = $2" } else { "$2::text IS NULL" };
        let context = if query.context_id.is_some() { "context = $4" } else { "$4::text IS NULL" };
        let ranges = format!(
            "(SELECT * FROM counts_by_state WHERE agent = $1 AND {caller} AND ($3::smallint IS NULL OR state = $3)) AS range"
        );
        let matching = format!(
            "tasks WHERE agent = $1 AND caller = range.caller AND state = range.state AND {context}
             AND changed >= $5 AND ($6::text IS NULL OR skill = $6)"
        );
        let ((Timestamp(since), _), (Timestamp(until), last_id)) = (query.lower_bound(), query.upper_bound());
        #[rustfmt::skip]
        let params: Params = &[
            &&*query.agent, &query.caller.as_deref(), &query.state.map(|state| state as i16), &query.context_id.as_deref(),
            &since, &query.skill.as_deref(), &until, &encode_id(&last_id), &(query.fetch_count() as i64),
        ];
        let (count_sql, param_count) = match query.has_precomputed_total() {
            true => (format!("SELECT tasks FROM {ranges}"), 3),
            false => (format!("SELECT (SELECT count(*) FROM {matching}) FROM {ranges}"), 6),
        };
        let page_sql = format!(
            "SELECT changed, id FROM {ranges}, LATERAL (SELECT changed, id FROM {matching} AND (changed, id) < ($7, $8)
             ORDER BY changed DESC, id DESC LIMIT $9) AS newest ORDER BY changed DESC, id DESC LIMIT $9"
        );
        let (counts, mut cursors) = tokio::try_join!(
            self.select(&count_sql, &params[..param_count], read_scalar::<i64>),
            self.select(&page_sql, params, read_cursor),
        )?;
        let next = query.truncate_to_page(&mut cursors);
        let ids: Vec<_> = cursors.iter().map(|cursor| encode_id(&cursor.1)).collect();
        // Omits a task that has left the requested state since its cursor was selected.
        let condition =
            "id = ANY($3) AND ($4::smallint IS NULL OR state = $4) ORDER BY changed DESC, id DESC";
        let (total, selection): (_, Params) = (counts.into_iter().sum::<i64>() as u64, &[&ids, params[2]]);
        let deferred = self.measure_tasks(query.projection(), condition, selection).await?;
        if deferred.iter().map(|(_, size)| size).sum::<usize>() > MAX_INLINE_BYTES {
            return Ok(StoredPage { tasks: Vec::new(), deferred, next, total });
        }
        let tasks = self.select_tasks(query.projection(), condition, selection).await?;
        Ok(StoredPage { tasks, deferred: Vec::new(), next, total })
    }
}
