//! A child process as a plugin sees it.

use std::pin::Pin;

use a2a_host_process::Child;
use wasmtime_wasi::p2::pipe::{AsyncReadStream, AsyncWriteStream};
use wasmtime_wasi::p2::{DynFuture, DynInputStream, DynOutputStream};

/// How many bytes a guest may write to a child's stdin before it blocks.
const STDIN_BUFFER_BYTES: usize = 64 << 10;

pub type ExitFuture = Pin<Box<dyn Future<Output = i32> + Send>>;

/// A [`Child`], or an interceptor's replacement for one.
pub trait ChildProcess: Send + Sync {
    fn take_stdin(&mut self) -> Option<DynOutputStream>;
    fn take_stdout(&mut self) -> Option<DynInputStream>;
    fn port(&self) -> Option<u16>;
    /// Only the host calls this, so it is not recorded as something that the plugin observed.
    fn is_running(&self) -> bool;
    fn exit_code(&self) -> Option<i32>;
    fn wait_for_exit(&self) -> ExitFuture;
    fn get_stderr_tail(&self) -> String;
    fn stop(&self) -> DynFuture<'static>;
}

impl ChildProcess for Child {
    fn take_stdin(&mut self) -> Option<DynOutputStream> {
        Some(Box::new(AsyncWriteStream::new(STDIN_BUFFER_BYTES, self.stdin.take()?)))
    }

    fn take_stdout(&mut self) -> Option<DynInputStream> {
        Some(Box::new(AsyncReadStream::new(self.stdout.take()?)))
    }

    fn port(&self) -> Option<u16> {
        Child::port(self)
    }

    fn is_running(&self) -> bool {
        Child::exit_code(self).is_none()
    }

    fn exit_code(&self) -> Option<i32> {
        Child::exit_code(self)
    }

    fn wait_for_exit(&self) -> ExitFuture {
        Box::pin(Child::wait_for_exit(self))
    }

    fn get_stderr_tail(&self) -> String {
        Child::get_stderr_tail(self)
    }

    fn stop(&self) -> DynFuture<'static> {
        Box::pin(Child::stop(self))
    }
}
