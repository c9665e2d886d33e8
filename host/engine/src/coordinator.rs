//! Hides from the operations whether this host is the only one on its store, or one of several replicas.

use std::sync::Arc;

use a2a_host_domain::{Caller, Error, SendRequest, TaskProjection, Text};
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::cluster::Cluster;
use crate::commands::{AcceptedMessage, Command, CommandExecutor, CommandResult};
use crate::task::LiveTask;
use crate::task_table::{TaskTable, parse_task_id};

pub(crate) enum Coordinator {
    Local { tasks: Arc<TaskTable>, executor: Arc<CommandExecutor> },
    Clustered(Arc<Cluster>),
}

impl Coordinator {
    pub async fn accept_message(
        &self,
        caller: &Caller,
        request: SendRequest,
    ) -> Result<AcceptedMessage, Error> {
        match self {
            Self::Local { executor, .. } => executor.accept_message(caller, request, None).await,
            Self::Clustered(cluster) => Box::pin(cluster.accept_message(caller, request)).await,
        }
    }

    /// Executes `command` on the host that runs the conversation `context_id`.
    pub async fn execute_command(
        &self,
        caller: &Caller,
        context_id: &Text,
        command: Command,
    ) -> Result<CommandResult, Error> {
        match self {
            Self::Local { executor, .. } => executor.execute_command(caller, command, None).await,
            Self::Clustered(cluster) => cluster.route_command(caller, context_id, command).await,
        }
    }

    /// `caller`'s task, for reading.
    pub async fn find_task(&self, caller: &Caller, task_id: &str) -> Result<Arc<LiveTask>, Error> {
        match self {
            Self::Local { tasks, .. } => tasks.find_owned(caller, parse_task_id(task_id)?).await,
            Self::Clustered(cluster) => cluster.find_task(caller, task_id, TaskProjection::FULL).await,
        }
    }

    /// As [`Self::find_task`], but the task may lack the events that `projection` omits.
    pub async fn find_projection(
        &self,
        caller: &Caller,
        task_id: &str,
        projection: TaskProjection,
    ) -> Result<Arc<LiveTask>, Error> {
        match self {
            Self::Local { tasks, .. } => {
                tasks.find_projection(caller, parse_task_id(task_id)?, projection).await
            }
            Self::Clustered(cluster) => cluster.find_task(caller, task_id, projection).await,
        }
    }

    /// Takes a task that [`Self::find_task`] has just returned, and returns a copy that receives further events.
    pub fn follow_task(&self, task: Arc<LiveTask>) -> Arc<LiveTask> {
        match self {
            Self::Local { .. } => task,
            Self::Clustered(cluster) => cluster.follow_task(task),
        }
    }

    /// Makes a shutdown wait for a request whose task may run on another replica. A local task's runner already
    /// delays the shutdown.
    pub fn delay_shutdown(&self) -> Option<TaskTrackerToken> {
        self.as_cluster().map(Cluster::delay_shutdown)
    }

    pub fn as_cluster(&self) -> Option<&Cluster> {
        match self {
            Self::Local { .. } => None,
            Self::Clustered(cluster) => Some(cluster),
        }
    }
}
