//! A worker thread that owns one connection and runs all queued jobs in one transaction. For the writer this
//! is group commit: many tasks share one sync.
//!
//! Jobs are collected and completed on the async runtime, so the runtime and the thread wake each other once
//! per batch.

use std::iter::{from_fn, once};
use std::sync::Arc;

use rusqlite::{Connection, TransactionBehavior};
use tokio::sync::{mpsc, oneshot};

use crate::{Result, StoreError};

/// Bounds how long the first job of a batch waits for the last.
const MAX_BATCH_SIZE: usize = 1024;

pub(super) struct Worker {
    requests: mpsc::UnboundedSender<Request>,
    /// Each waiting caller holds a clone.
    waiter_count: Arc<()>,
}

enum Request {
    Run(Box<dyn Job>),
    Close(oneshot::Sender<()>),
}

type Batch = Vec<Box<dyn Job>>;

trait Job: Send {
    fn run(&mut self, connection: &Connection) -> Result<()>;
    fn finish(self: Box<Self>, commit_result: Result<()>);
}

struct ClosureJob<F, T> {
    work: F,
    output: Option<T>,
    reply: oneshot::Sender<Result<T>>,
}

impl<F: FnMut(&Connection) -> Result<T> + Send, T: Send> Job for ClosureJob<F, T> {
    fn run(&mut self, connection: &Connection) -> Result<()> {
        self.output = Some((self.work)(connection)?);
        Ok(())
    }

    fn finish(self: Box<Self>, commit_result: Result<()>) {
        let Self { output, reply, .. } = *self;
        // The send fails if the caller has stopped waiting.
        let _ = reply.send(commit_result.and_then(|()| output.ok_or_else(build_closed_error)));
    }
}

fn build_closed_error() -> StoreError {
    StoreError::Other("the store is closed".into())
}

impl Worker {
    /// `precondition` is checked before each batch.
    pub fn spawn(
        name: &str,
        mut connection: Connection,
        behavior: TransactionBehavior,
        precondition: impl Fn() -> Result<()> + Send + 'static,
    ) -> Result<Self> {
        let (requests, request_receiver) = mpsc::unbounded_channel();
        let (batch_sender, mut batches) = mpsc::unbounded_channel::<Batch>();
        let (result_sender, result_receiver) = mpsc::unbounded_channel();
        // A dedicated thread, because slow DNS lookups can exhaust the runtime's blocking pool.
        std::thread::Builder::new().name(name.into()).spawn(move || {
            while let Some(mut jobs) = batches.blocking_recv() {
                let results = match precondition() {
                    Ok(()) => run_batch(&mut connection, behavior, &mut jobs),
                    Err(error) => vec![Err(error); jobs.len()],
                };
                let _ = result_sender.send((jobs, results));
            }
            drop(connection);
        })?;
        tokio::spawn(dispatch_batches(request_receiver, batch_sender, result_receiver));
        Ok(Self { requests, waiter_count: Arc::default() })
    }

    pub fn is_busy(&self) -> bool {
        Arc::strong_count(&self.waiter_count) > 1
    }

    /// `work` runs again if another job of its batch fails.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnMut(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let _waiter = self.waiter_count.clone();
        let (reply, result) = oneshot::channel();
        self.requests
            .send(Request::Run(Box::new(ClosureJob { work, output: None, reply })))
            .map_err(|_| build_closed_error())?;
        result.await.map_err(|_| build_closed_error())?
    }

    pub async fn close(&self) {
        let (done, on_closed) = oneshot::channel();
        if self.requests.send(Request::Close(done)).is_ok() {
            let _ = on_closed.await;
        }
    }
}

async fn dispatch_batches(
    mut request_receiver: mpsc::UnboundedReceiver<Request>,
    batch_sender: mpsc::UnboundedSender<Batch>,
    mut result_receiver: mpsc::UnboundedReceiver<(Batch, Vec<Result<()>>)>,
) {
    // Dropped after the thread has exited, which signals to `close` that the connection is closed.
    let mut close_waiters = Vec::new();
    while close_waiters.is_empty()
        && let Some(first) = request_receiver.recv().await
    {
        // Lets other runnable tasks add their requests to this batch.
        tokio::task::yield_now().await;
        let mut jobs = Batch::new();
        for request in once(first).chain(from_fn(|| request_receiver.try_recv().ok())).take(MAX_BATCH_SIZE) {
            match request {
                Request::Run(job) => jobs.push(job),
                Request::Close(done) => close_waiters.push(done),
            }
        }
        let _ = batch_sender.send(jobs);
        let Some((jobs, results)) = result_receiver.recv().await else { return };
        jobs.into_iter().zip(results).for_each(|(job, commit_result)| job.finish(commit_result));
    }
    drop(batch_sender);
    result_receiver.recv().await;
}

/// Returns each job's result. If the batch fails, each job is retried in its own transaction, so that one
/// failing job does not fail the others.
fn run_batch(
    connection: &mut Connection,
    behavior: TransactionBehavior,
    jobs: &mut [Box<dyn Job>],
) -> Vec<Result<()>> {
    let error = match run_transaction(connection, behavior, jobs) {
        Ok(Ok(())) => return vec![Ok(()); jobs.len()],
        Ok(Err(error)) => error,
        Err(error) => return vec![Err(error); jobs.len()],
    };
    if error.is_disk_full() {
        // Frees the space that the failed transaction took in the WAL. This can fail on a full disk too.
        let _ = connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
    }
    match jobs {
        [_] => vec![Err(error)],
        _ => jobs.chunks_mut(1).map(|job| run_transaction(connection, behavior, job).flatten()).collect(),
    }
}

/// The outer error means that the transaction could not begin, which no job caused.
fn run_transaction(
    connection: &mut Connection,
    behavior: TransactionBehavior,
    jobs: &mut [Box<dyn Job>],
) -> Result<Result<()>> {
    let transaction = connection.transaction_with_behavior(behavior)?;
    let result = jobs.iter_mut().try_for_each(|job| job.run(&transaction));
    Ok(result.and_then(|()| Ok(transaction.commit()?)))
}
