//! Lists the TCP listeners of this network namespace.

use std::fs::File;
use std::io::{BufRead, BufReader};

use rustix::io::{Errno, Result};
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const TCP_LISTEN: u32 = 10;
const HEADER_BYTES: usize = 16;
/// An `nlmsghdr` and an `inet_diag_req_v2`.
const REQUEST_BYTES: usize = HEADER_BYTES + 56;
/// The offsets of `id.idiag_sport` and `idiag_inode` in `inet_diag_msg`.
const PORT_OFFSET: usize = HEADER_BYTES + 4;
const INODE_OFFSET: usize = HEADER_BYTES + 68;

#[derive(Debug, PartialEq)]
pub(super) struct Listener {
    pub port: u16,
    pub inode: u64,
}

/// `/proc` is the fallback for a kernel without sock_diag(7). Reading it scans the table of all connections.
pub(super) fn read_listeners() -> Result<Vec<Listener>> {
    let mut listeners = Vec::new();
    for (family, path) in [(libc::AF_INET, "/proc/self/net/tcp"), (libc::AF_INET6, "/proc/self/net/tcp6")] {
        listeners.extend(query_sock_diag(family as u8).or_else(|_| read_proc_table(path))?);
    }
    Ok(listeners)
}

fn query_sock_diag(family: u8) -> Result<Vec<Listener>> {
    let mut request = [0; REQUEST_BYTES];
    request[..4].copy_from_slice(&(REQUEST_BYTES as u32).to_ne_bytes());
    request[4..6].copy_from_slice(&SOCK_DIAG_BY_FAMILY.to_ne_bytes());
    request[6..8].copy_from_slice(&((libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16).to_ne_bytes());
    request[16..18].copy_from_slice(&[family, libc::IPPROTO_TCP as u8]);
    request[20..24].copy_from_slice(&(1u32 << TCP_LISTEN).to_ne_bytes());
    let protocol = Some(netlink::SOCK_DIAG);
    let socket =
        rustix::net::socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, protocol)?;
    rustix::net::send(&socket, &request, SendFlags::empty())?;

    let (mut listeners, mut buffer) = (Vec::new(), vec![0; 32 << 10]);
    loop {
        let (length, _) = rustix::net::recv(&socket, &mut buffer[..], RecvFlags::empty())?;
        let mut messages = &buffer[..length];
        while !messages.is_empty() {
            match u16::from_ne_bytes(read_field(messages, 4)?) {
                SOCK_DIAG_BY_FAMILY => listeners.push(Listener {
                    port: u16::from_be_bytes(read_field(messages, PORT_OFFSET)?),
                    inode: u32::from_ne_bytes(read_field(messages, INODE_OFFSET)?).into(),
                }),
                // The payload of `NLMSG_DONE` is the dump's error code.
                kind if i32::from(kind) == libc::NLMSG_DONE
                    && read_field(messages, HEADER_BYTES)? == [0; 4] =>
                {
                    return Ok(listeners);
                }
                _ => return Err(Errno::PROTO),
            }
            let message_length = u32::from_ne_bytes(read_field(messages, 0)?) as usize;
            messages =
                messages.get(message_length.max(HEADER_BYTES).next_multiple_of(4)..).unwrap_or_default();
        }
    }
}

fn read_field<const N: usize>(message: &[u8], offset: usize) -> Result<[u8; N]> {
    message.get(offset..).and_then(<[u8]>::first_chunk).copied().ok_or(Errno::PROTO)
}

fn read_proc_table(path: &str) -> Result<Vec<Listener>> {
    let table = match File::open(path) {
        // The kernel has no IPv6.
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(Vec::new()),
        result => result.map_err(|_| Errno::ACCESS)?,
    };
    // The kernel lists listeners first, so reading stops at the first other socket.
    Ok(BufReader::new(table).lines().skip(1).map_while(|line| parse_proc_line(&line.ok()?)).collect())
}

fn parse_proc_line(line: &str) -> Option<Listener> {
    let fields: Vec<_> = line.split_ascii_whitespace().collect();
    let [_, local_address, _, state, _, _, _, _, _, inode, ..] = fields[..] else { return None };
    let port = u16::from_str_radix(local_address.split_once(':')?.1, 16).ok()?;
    (u32::from_str_radix(state, 16) == Ok(TCP_LISTEN))
        .then_some(Listener { port, inode: inode.parse().ok()? })
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn both_sources_list_a_listener_and_not_its_connections() {
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = server.local_addr().unwrap();
        let _client = TcpStream::connect(address).unwrap();
        let expected = [Listener { port: address.port(), inode: rustix::fs::fstat(&server).unwrap().st_ino }];
        for listeners in [query_sock_diag(libc::AF_INET as u8), read_proc_table("/proc/self/net/tcp")] {
            let mut listeners = listeners.unwrap();
            listeners.retain(|listener| listener.port == address.port());
            assert_eq!(listeners, expected);
        }
    }
}
