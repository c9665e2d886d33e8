//! Records and replays child processes.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use a2a_host_contract::SpawnOptions;
use a2a_host_domain::executor::{TurnError, TurnErrorKind};
use a2a_host_runtime::permission::Permission;
use a2a_host_runtime::{ChildProcess, ExitFuture, SpawnCommand, SpawnFuture, parse_spawn_options};
use async_trait::async_trait;
use bytes::{Bytes, BytesMut};
use wasmtime_wasi::p2::{
    DynFuture, DynInputStream, DynOutputStream, InputStream, OutputStream, Pollable, StreamError,
    StreamResult,
};

use crate::format::{Channel, Event, ResourceId};
use crate::recorder::{ByteStream, Recorder};
use crate::replayer::{ReplayState, Replayer};
use crate::sanitizer::get_child_port;

const STDERR_LOOKUP: &str = "stderr";
const MAX_WRITE_BYTES: usize = 64 << 10;

type SpawnResult = Result<Box<dyn ChildProcess>, TurnError>;

pub async fn record_spawn(
    recorder: Arc<Recorder>,
    command: &SpawnCommand,
    spawn: SpawnFuture<'_>,
) -> SpawnResult {
    let (options, id) = (parse_spawn_options(command)?, recorder.allocate_id());
    let env = command.env.iter().map(|field| recorder.redact_field(field.clone())).collect();
    let result = spawn.await;
    recorder.record_call(build_spawn_event(id, command, env, options), result.as_ref().err());
    let inner = result?;
    if let Some(port) = inner.port() {
        recorder.alias_child_port(id, port);
    }
    Ok(Box::new(Recorded { id, recorder, inner }))
}

pub fn replay_spawn(replayer: Arc<Replayer>, command: &SpawnCommand) -> SpawnResult {
    let (options, id) = (parse_spawn_options(command)?, replayer.allocate_id());
    let port = options.listen.then(|| get_child_port(id));
    replayer.mark_used(Permission::Program(command.program.clone()));
    replayer.check_event(&build_spawn_event(id, command, command.env.iter().cloned().collect(), options))?;
    if replayer.is_contract_check {
        return Err(TurnError::new(TurnErrorKind::Unavailable, "No program runs in this check."));
    }
    Ok(Box::new(ReplayedChild {
        id,
        replayer,
        port,
        has_stdin: true,
        has_stdout: true,
        exit_code: Arc::default(),
    }))
}

fn build_spawn_event(
    id: ResourceId,
    command: &SpawnCommand,
    env: BTreeMap<String, String>,
    options: SpawnOptions,
) -> Event {
    Event::Spawn { id, program: command.program.clone(), args: command.args.clone(), env, options }
}

/// A real child, or one of its pipes, whose I/O is recorded.
struct Recorded<T> {
    id: ResourceId,
    recorder: Arc<Recorder>,
    inner: T,
}

impl<T> Recorded<T> {
    fn with_inner<U>(&self, inner: U) -> Recorded<U> {
        Recorded { id: self.id, recorder: self.recorder.clone(), inner }
    }
}

impl ChildProcess for Recorded<Box<dyn ChildProcess>> {
    fn take_stdin(&mut self) -> Option<DynOutputStream> {
        let pipe = self.inner.take_stdin()?;
        Some(Box::new(RecordedStdin(self.with_inner(pipe))))
    }

    fn take_stdout(&mut self) -> Option<DynInputStream> {
        let pipe = self.inner.take_stdout()?;
        Some(Box::new(self.with_inner(pipe)))
    }

    fn port(&self) -> Option<u16> {
        self.inner.port()
    }

    fn is_running(&self) -> bool {
        self.inner.is_running()
    }

    fn exit_code(&self) -> Option<i32> {
        self.inner.exit_code().inspect(|code| self.recorder.record_once(Event::Exit(self.id, *code)))
    }

    fn wait_for_exit(&self) -> ExitFuture {
        let Recorded { id, recorder, inner } = self.with_inner(self.inner.wait_for_exit());
        Box::pin(async move {
            let code = inner.await;
            recorder.record_once(Event::Exit(id, code));
            code
        })
    }

    fn get_stderr_tail(&self) -> String {
        let tail = self.inner.get_stderr_tail();
        self.recorder.record_lookup(STDERR_LOOKUP, &tail);
        tail
    }

    fn stop(&self) -> DynFuture<'static> {
        self.recorder.record(Event::Kill(self.id));
        self.inner.stop()
    }
}

#[async_trait]
impl Pollable for Recorded<DynInputStream> {
    async fn ready(&mut self) {
        self.inner.ready().await;
    }
}

#[async_trait]
impl InputStream for Recorded<DynInputStream> {
    fn read(&mut self, size: usize) -> StreamResult<Bytes> {
        let result = self.inner.read(size);
        match &result {
            Ok(bytes) => self.recorder.record_bytes(ByteStream::Read(self.id), bytes),
            Err(StreamError::Closed) => self.recorder.record_once(Event::Eof(self.id)),
            Err(error) => self.recorder.record(Event::ReadFailed(self.id, error.to_string())),
        }
        result
    }

    async fn cancel(&mut self) {
        self.inner.cancel().await;
    }
}

struct RecordedStdin(Recorded<DynOutputStream>);

impl RecordedStdin {
    fn record_error<T>(
        &mut self,
        call: impl FnOnce(&mut DynOutputStream) -> StreamResult<T>,
    ) -> StreamResult<T> {
        call(&mut self.0.inner).inspect_err(|_| self.0.recorder.record_once(Event::BrokenPipe(self.0.id)))
    }
}

#[async_trait]
impl Pollable for RecordedStdin {
    async fn ready(&mut self) {
        self.0.inner.ready().await;
    }
}

#[async_trait]
impl OutputStream for RecordedStdin {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        self.0.recorder.record_bytes(ByteStream::Write(self.0.id), &bytes);
        self.record_error(|pipe| pipe.write(bytes))
    }

    fn flush(&mut self) -> StreamResult<()> {
        self.record_error(|pipe| pipe.flush())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        self.record_error(|pipe| pipe.check_write())
    }

    /// Called when the plugin drops the stream.
    async fn cancel(&mut self) {
        self.0.recorder.record(Event::Close(self.0.id));
        self.0.inner.cancel().await;
    }
}

struct ReplayedChild {
    id: ResourceId,
    replayer: Arc<Replayer>,
    port: Option<u16>,
    has_stdin: bool,
    has_stdout: bool,
    exit_code: Arc<OnceLock<i32>>,
}

fn poll_exit_code(state: &mut ReplayState, id: ResourceId, exit_code: &OnceLock<i32>) -> Option<i32> {
    if let Some(Event::Exit(_, code)) =
        state.take_due(|event| matches!(event, Event::Exit(other, _) if *other == id))
    {
        exit_code.get_or_init(|| code);
    }
    exit_code.get().copied()
}

impl ReplayedChild {
    fn create_pipe(&self) -> ReplayedPipe {
        ReplayedPipe {
            id: self.id,
            replayer: self.replayer.clone(),
            is_closed: false,
            unread: BytesMut::new(),
        }
    }
}

impl ChildProcess for ReplayedChild {
    fn take_stdin(&mut self) -> Option<DynOutputStream> {
        std::mem::take(&mut self.has_stdin).then(|| Box::new(ReplayedStdin(self.create_pipe())) as _)
    }

    fn take_stdout(&mut self) -> Option<DynInputStream> {
        std::mem::take(&mut self.has_stdout).then(|| Box::new(self.create_pipe()) as _)
    }

    fn port(&self) -> Option<u16> {
        self.port
    }

    fn is_running(&self) -> bool {
        self.exit_code.get().is_none()
    }

    fn exit_code(&self) -> Option<i32> {
        self.replayer.with_state(|state| poll_exit_code(state, self.id, &self.exit_code))
    }

    fn wait_for_exit(&self) -> ExitFuture {
        let (id, replayer, exit_code) = (self.id, self.replayer.clone(), self.exit_code.clone());
        Box::pin(async move { replayer.wait_until(|state| poll_exit_code(state, id, &exit_code)).await })
    }

    fn get_stderr_tail(&self) -> String {
        self.replayer.take_lookup(STDERR_LOOKUP).unwrap_or_default()
    }

    fn stop(&self) -> DynFuture<'static> {
        self.replayer.check_drop_event(&Event::Kill(self.id));
        Box::pin(async {})
    }
}

struct ReplayedPipe {
    id: ResourceId,
    replayer: Arc<Replayer>,
    is_closed: bool,
    unread: BytesMut,
}

#[async_trait]
impl Pollable for ReplayedPipe {
    async fn ready(&mut self) {
        if self.unread.is_empty() && !self.is_closed {
            self.replayer.wait_until(|state| state.find_due(|event| event.is_read_from(self.id))).await;
        }
    }
}

impl InputStream for ReplayedPipe {
    fn read(&mut self, size: usize) -> StreamResult<Bytes> {
        let id = self.id;
        let is_data = |event: &Event| matches!(event, Event::Read(source, _) if *source == id);
        while let Some(Event::Read(_, frame)) = self.replayer.with_state(|state| state.take_due(is_data)) {
            self.unread.extend_from_slice(&frame.to_bytes());
        }
        if self.unread.is_empty() {
            let end = self.replayer.with_state(|state| state.take_due(|event| event.is_read_from(id)));
            self.is_closed |= end.is_some();
            match end {
                Some(Event::ReadFailed(_, cause)) => {
                    return Err(StreamError::LastOperationFailed(wasmtime::format_err!("{cause}")));
                }
                _ if self.is_closed => return Err(StreamError::Closed),
                _ => {}
            }
        }
        Ok(self.unread.split_to(size.min(self.unread.len())).freeze())
    }
}

struct ReplayedStdin(ReplayedPipe);

#[async_trait]
impl Pollable for ReplayedStdin {
    async fn ready(&mut self) {}
}

#[async_trait]
impl OutputStream for ReplayedStdin {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        self.0.replayer.check_bytes(Channel::Resource(self.0.id), &bytes);
        self.flush()
    }

    fn flush(&mut self) -> StreamResult<()> {
        let ReplayedPipe { id, replayer, is_closed, .. } = &mut self.0;
        let is_broken_pipe = |event: &Event| matches!(event, Event::BrokenPipe(other) if other == id);
        *is_closed |= replayer.with_state(|state| state.take_due(is_broken_pipe)).is_some();
        if *is_closed { Err(StreamError::Closed) } else { Ok(()) }
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        self.flush().map(|()| MAX_WRITE_BYTES)
    }

    async fn cancel(&mut self) {
        self.0.replayer.check_drop_event(&Event::Close(self.0.id));
    }
}
