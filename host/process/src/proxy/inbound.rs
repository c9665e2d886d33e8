//! Forwards the host's connections to a child that listens in its own network namespace.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::{JoinSet, spawn_blocking};

use super::listener::{accept_connections, bind_loopback};
use crate::control::ControlSocket;

/// The port of a listening child. It has the same number on the host and in the child's network namespace.
pub(crate) struct InboundPort {
    port: u16,
    /// None if the child shares the host's network namespace, and therefore binds the port itself.
    listener: Option<TcpListener>,
}

impl InboundPort {
    pub(super) fn new(has_namespaces: bool) -> io::Result<Self> {
        let listener = bind_loopback()?;
        Ok(Self { port: listener.local_addr()?.port(), listener: has_namespaces.then_some(listener) })
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn start_forwarding(self, control: &Arc<ControlSocket>, tasks: &mut JoinSet<()>) {
        if let Some(listener) = self.listener {
            let (control, address) = (control.clone(), (Ipv4Addr::LOCALHOST, self.port).into());
            tasks.spawn(accept_connections(listener, None, move |host_stream| {
                forward_connection(host_stream, control.clone(), address)
            }));
        }
    }
}

async fn forward_connection(
    mut host_stream: TcpStream,
    control: Arc<ControlSocket>,
    address: SocketAddr,
) -> io::Result<()> {
    // A socket belongs to the network namespace in which it was created, whichever process owns it.
    let socket = std::net::TcpStream::from(spawn_blocking(move || control.create_child_socket()).await??);
    socket.set_nonblocking(true)?;
    socket.set_nodelay(true)?;
    let mut child_stream = TcpSocket::from_std_stream(socket).connect(address).await?;
    copy_bidirectional(&mut host_stream, &mut child_stream).await.map(drop)
}
