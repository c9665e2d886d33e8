//! A native echo agent on the official Rust SDK, with its memory store. It emits the same events as the
//! host's echo: working, the text in chunks, completed.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use a2a::{
    A2AError, Artifact, Message, Part, StreamResponse, TaskArtifactUpdateEvent, TaskState, TaskStatus,
    TaskStatusUpdateEvent,
};
use a2a_pb_for_grpc::proto::a2a_service_server::A2aServiceServer;
use futures::stream::{self, BoxStream, StreamExt};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tonic::transport::server::TcpIncoming;

use crate::mock::serve_without_delay;

static TASKS_RUN: AtomicU64 = AtomicU64::new(0);

struct Echo {
    chunk_bytes: Option<usize>,
}

type Events = BoxStream<'static, Result<StreamResponse, A2AError>>;

/// The task id and the context id.
type Ids = (String, String);

fn build_status_update((task_id, context_id): Ids, state: TaskState) -> StreamResponse {
    let status = TaskStatus { state, message: None, timestamp: None };
    StreamResponse::StatusUpdate(TaskStatusUpdateEvent { task_id, context_id, status, metadata: None })
}

impl Echo {
    fn build_events(&self, ids: Ids, message: Option<&Message>) -> Events {
        TASKS_RUN.fetch_add(1, Relaxed);
        let text = message.and_then(Message::text).unwrap_or_default();
        let size = self.chunk_bytes.unwrap_or(text.len()).max(1);
        let mut events = vec![build_status_update(ids.clone(), TaskState::Working)];
        for start in (0..text.len()).step_by(size) {
            let end = text.len().min(start + size);
            let (task_id, context_id) = ids.clone();
            let artifact = Artifact {
                artifact_id: "response".into(),
                name: Some("response".into()),
                description: None,
                parts: vec![Part::text(&text[start..end])],
                metadata: None,
                extensions: None,
            };
            let (append, last_chunk) = (Some(start > 0), Some(end == text.len()));
            let update =
                TaskArtifactUpdateEvent { task_id, context_id, artifact, append, last_chunk, metadata: None };
            events.push(StreamResponse::ArtifactUpdate(update));
        }
        events.push(build_status_update(ids, TaskState::Completed));
        stream::iter(events).map(Ok).boxed()
    }
}

/// Each version of the SDK has a trait of its own.
macro_rules! impl_agent_executor {
    ($sdk:ident) => {
        impl $sdk::AgentExecutor for Echo {
            fn execute(&self, context: $sdk::ExecutorContext) -> Events {
                self.build_events(context.task_info(), context.message.as_ref())
            }

            fn cancel(&self, context: $sdk::ExecutorContext) -> Events {
                stream::iter([Ok(build_status_update(context.task_info(), TaskState::Canceled))]).boxed()
            }
        }
    };
}
impl_agent_executor!(a2a_server);
impl_agent_executor!(a2a_server_for_grpc);

/// Serves the host's routes, and prints the address and task count in the host's format.
pub async fn serve(chunk_bytes: Option<usize>, grpc: bool) -> anyhow::Result<()> {
    let (listener, echo) = (TcpListener::bind("127.0.0.1:0").await?, Echo { chunk_bytes });
    let mut stop = signal(SignalKind::terminate())?;
    println!("Listening on http://{}", listener.local_addr()?);
    let serving =
        async { if grpc { serve_grpc(listener, echo).await } else { serve_json(listener, echo).await } };
    tokio::select! {
        served = serving => served?,
        _ = stop.recv() => {}
    }
    eprintln!("tasks_run={}", TASKS_RUN.load(Relaxed));
    // Freeing a million tasks one by one would only slow the benchmark down.
    std::process::exit(0)
}

async fn serve_json(listener: TcpListener, echo: Echo) -> anyhow::Result<()> {
    use a2a_server::{DefaultRequestHandler, InMemoryTaskStore};
    let handler = Arc::new(DefaultRequestHandler::new(echo, InMemoryTaskStore::new()));
    let routes = axum::Router::new()
        .nest("/a2a/jsonrpc", a2a_server::jsonrpc::jsonrpc_router(handler.clone()))
        .nest("/a2a/rest", a2a_server::rest::rest_router(handler));
    Ok(serve_without_delay(listener, routes).await?)
}

async fn serve_grpc(listener: TcpListener, echo: Echo) -> anyhow::Result<()> {
    use a2a_server_for_grpc::{DefaultRequestHandler, InMemoryTaskStore};
    let handler = Arc::new(DefaultRequestHandler::new(echo, InMemoryTaskStore::new()));
    let service = A2aServiceServer::new(a2a_grpc::GrpcHandler::new(handler));
    let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
    Ok(tonic::transport::Server::builder().serve_with_incoming(service, incoming).await?)
}
