//! Confines TCP to the loopback device, and lets a child connect to its own listeners.
//!
//! The supervisor creates each socket and binds it to `lo`, which a process without `CAP_NET_RAW` cannot
//! undo. Landlock denies every `bind`, and every `connect` except to the host's ports for this child.
//! The supervisor therefore retains a duplicate of a new socket, and binds or connects that.

use std::collections::{HashSet, VecDeque};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::fs::OFlags;
use rustix::io::{Errno, Result, retry_on_intr};
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use seccompiler::SeccompCmpOp::Eq;

use super::super::seccomp::{Rule, match_always};
use super::listeners::read_listeners;
use super::notification::{Notification, Response, check_result};
use crate::error::Context;
use crate::launch_spec::IsolationSpec;

const MAX_RETAINED_SOCKETS: usize = 512;
const MAX_TRACKED_INODES: usize = 65_536;
const MAX_BLOCKING_CONNECTS: usize = 256;
const RESERVATION_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 2);
const PORT_ATTEMPT_COUNT: usize = 16;
/// A retained duplicate occupies its port even after the child has closed the socket.
const BOUND_SOCKET_RETENTION: Duration = Duration::from_secs(2);

pub(super) fn list_rules() -> Vec<Rule> {
    let creations = [libc::AF_INET, libc::AF_INET6].map(|family| (libc::SYS_socket, vec![(0, Eq, family)]));
    [libc::SYS_bind, libc::SYS_listen, libc::SYS_connect]
        .map(match_always)
        .into_iter()
        .chain(creations)
        .collect()
}

/// A socket that is neither listening nor connected.
struct RetainedSocket {
    inode: u64,
    descriptor: OwnedFd,
    /// Its port, and when to release it.
    binding: Option<(u16, Instant)>,
}

pub(super) struct Sockets {
    /// The proxy, the relays and the granted loopback origins.
    host_ports: Vec<u16>,
    /// The port of the plugin's server, which the child's own commands must not reach.
    listen_port: Option<u16>,
    /// Listens on `listen_port` at `RESERVATION_ADDRESS`. Other children's supervisors therefore deny that
    /// port, so that none can impersonate the plugin's server before it listens.
    _reservation: Option<TcpListener>,
    retained: VecDeque<RetainedSocket>,
    listening_inodes: HashSet<u64>,
    connected_inodes: HashSet<u64>,
    /// Each thread in a blocking `connect` holds a clone.
    blocking_connects: Arc<()>,
}

impl Sockets {
    pub fn new(isolation: &IsolationSpec) -> std::io::Result<Self> {
        create_loopback_socket(AddressFamily::INET, SocketFlags::empty()).context("SO_BINDTODEVICE")?;
        let reservation = isolation.listen_port.map(|port| TcpListener::bind((RESERVATION_ADDRESS, port)));
        Ok(Self {
            host_ports: isolation.proxy_addresses.iter().map(SocketAddr::port).collect(),
            listen_port: isolation.listen_port,
            _reservation: reservation.transpose().context("cannot reserve the program's port")?,
            retained: VecDeque::new(),
            listening_inodes: HashSet::new(),
            connected_inodes: HashSet::new(),
            blocking_connects: Arc::default(),
        })
    }

    /// Returns the time until the next expiry.
    pub fn release_expired(&mut self) -> Option<Duration> {
        let now = Instant::now();
        self.retained.retain(|socket| socket.binding.is_none_or(|(_, expiry)| expiry > now));
        self.retained.iter().filter_map(|socket| Some(socket.binding?.1 - now)).min()
    }

    /// The filter has already denied every type and protocol except TCP.
    pub fn create_socket(&mut self, call: &Notification) -> Result<Response> {
        let family = AddressFamily::from_raw(call.get_int_argument(0) as _);
        let flags = SocketFlags::from_bits_truncate(call.get_int_argument(1).cast_unsigned());
        let descriptor = create_loopback_socket(family, flags & SocketFlags::NONBLOCK)?;
        // The later calls of a process that cannot be inspected would never release the duplicate.
        if call.open_memory().is_ok() {
            if self.retained.len() >= MAX_RETAINED_SOCKETS {
                self.retained.pop_front();
            }
            let inode = rustix::fs::fstat(&descriptor)?.st_ino;
            let descriptor = rustix::io::fcntl_dupfd_cloexec(&descriptor, 0)?;
            self.retained.push_back(RetainedSocket { inode, descriptor, binding: None });
        }
        Ok(Response::Descriptor { descriptor, close_on_exec: flags.contains(SocketFlags::CLOEXEC) })
    }

    /// A child never binds by itself, because an IPv6 address with a scope would replace the device.
    pub fn bind_socket(&mut self, call: &Notification) -> Result<Response> {
        let (Some(inode), Some(mut address)) = (read_inode(call), read_address(call)) else {
            return Ok(Response::Continue);
        };
        let port = address.port();
        if !is_local(address.ip()) {
            return Err(Errno::ADDRNOTAVAIL);
        }
        if Some(port) == self.listen_port {
            // An unspecified address would conflict with the reservation.
            match address.ip() {
                IpAddr::V4(ip) if ip.is_unspecified() => address.set_ip(Ipv4Addr::LOCALHOST.into()),
                IpAddr::V6(ip) if ip.is_unspecified() => {
                    address.set_ip(Ipv4Addr::LOCALHOST.to_ipv6_mapped().into())
                }
                _ => {}
            }
        } else if self.host_ports.contains(&port) || (port != 0 && self.find_owner(port)? == PortOwner::Other)
        {
            // With `SO_REUSEPORT` or another address, the child could take over a service's connections.
            return Err(Errno::ADDRINUSE);
        }
        // A common way to find a free port is to bind a socket, close it, and bind another to its port.
        self.retained
            .retain(|it| it.inode == inode || it.binding.is_none_or(|(bound_port, _)| bound_port != port));
        let Some(socket) = self.retained.iter_mut().find(|socket| socket.inode == inode) else {
            return Ok(Response::Continue);
        };
        for attempt_index in 1..=PORT_ATTEMPT_COUNT {
            if port == 0 {
                address.set_port(find_free_port(&self.host_ports)?);
            }
            match rustix::net::bind(&socket.descriptor, &address) {
                Err(Errno::ADDRINUSE) if port == 0 && attempt_index < PORT_ATTEMPT_COUNT => continue,
                result => result?,
            }
            break;
        }
        socket.binding = Some((address.port(), Instant::now() + BOUND_SOCKET_RETENTION));
        Ok(Response::Success)
    }

    pub fn register_listener(&mut self, call: &Notification) -> Response {
        if let Some(inode) = read_inode(call) {
            self.take_retained(inode);
            if self.listening_inodes.len() >= MAX_TRACKED_INODES {
                let open_inodes: HashSet<_> =
                    read_listeners().into_iter().flatten().map(|it| it.inode).collect();
                self.listening_inodes.retain(|inode| open_inodes.contains(inode));
            }
            self.listening_inodes.insert(inode);
        }
        Response::Continue
    }

    pub fn connect_socket(&mut self, call: &Notification) -> Result<Response> {
        let (Some(inode), Some(address)) = (read_inode(call), read_address(call)) else {
            return Ok(Response::Continue);
        };
        if !is_local(address.ip()) {
            return Err(Errno::NETUNREACH);
        } else if self.host_ports.contains(&address.port()) {
            self.take_retained(inode);
            return Ok(Response::Continue);
        } else if self.connected_inodes.contains(&inode) {
            // Some programs repeat a non-blocking `connect` to obtain its result.
            return Err(Errno::ISCONN);
        }
        match self.find_owner(address.port())? {
            PortOwner::Child if Some(address.port()) != self.listen_port => {}
            PortOwner::None => return Err(Errno::CONNREFUSED),
            _ => return Err(Errno::ACCESS),
        }
        let Some(descriptor) = self.take_retained(inode) else { return Ok(Response::Continue) };
        if self.connected_inodes.len() >= MAX_TRACKED_INODES {
            self.connected_inodes.clear();
        }
        self.connected_inodes.insert(inode);
        if rustix::fs::fcntl_getfl(&descriptor)?.contains(OFlags::NONBLOCK) {
            return rustix::net::connect(&descriptor, &address).map(|()| Response::Success);
        }
        // A blocking call waits while the listener's backlog is full.
        if Arc::strong_count(&self.blocking_connects) > MAX_BLOCKING_CONNECTS {
            return Err(Errno::AGAIN);
        }
        let (call, permit) = (call.clone(), self.blocking_connects.clone());
        let spawned = std::thread::Builder::new().spawn(move || {
            let result = retry_on_intr(|| rustix::net::connect(&descriptor, &address));
            drop((descriptor, permit));
            call.respond(result.map(|()| Response::Success));
        });
        spawned.map(|_| Response::Deferred).map_err(|_| Errno::AGAIN)
    }

    fn take_retained(&mut self, inode: u64) -> Option<OwnedFd> {
        let index = self.retained.iter().position(|socket| socket.inode == inode)?;
        self.retained.remove(index).map(|socket| socket.descriptor)
    }

    fn find_owner(&self, port: u16) -> Result<PortOwner> {
        let listeners = read_listeners()?.into_iter().filter(|listener| listener.port == port);
        let owners = listeners.map(|listener| match self.listening_inodes.contains(&listener.inode) {
            true => PortOwner::Child,
            false => PortOwner::Other,
        });
        Ok(owners.max().unwrap_or(PortOwner::None))
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum PortOwner {
    None,
    Child,
    /// At least one listener on the port is not the child's.
    Other,
}

#[allow(unsafe_code)]
fn create_loopback_socket(family: AddressFamily, flags: SocketFlags) -> Result<OwnedFd> {
    const DEVICE: &[u8] = b"lo";
    let socket = rustix::net::socket_with(family, SocketType::STREAM, flags | SocketFlags::CLOEXEC, None)?;
    let (name, length) = (DEVICE.as_ptr().cast(), DEVICE.len() as libc::socklen_t);
    // SAFETY: the call reads `length` bytes at `name`.
    check_result(unsafe {
        libc::setsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_BINDTODEVICE, name, length)
    })?;
    Ok(socket)
}

/// Returns a port that is unused on every IPv4 address, so never a reserved one.
fn find_free_port(excluded_ports: &[u16]) -> Result<u16> {
    for _ in 0..PORT_ATTEMPT_COUNT {
        let probe = create_loopback_socket(AddressFamily::INET, SocketFlags::empty())?;
        rustix::net::bind(&probe, &SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0)))?;
        let port = SocketAddr::try_from(rustix::net::getsockname(&probe)?)?.port();
        if !excluded_ports.contains(&port) {
            return Ok(port);
        }
    }
    Err(Errno::ADDRINUSE)
}

fn is_local(ip: IpAddr) -> bool {
    ip.to_canonical().is_loopback() || ip.to_canonical().is_unspecified()
}

fn read_inode(call: &Notification) -> Option<u64> {
    let target = std::fs::read_link(call.get_descriptor_path(0)).ok()?;
    target.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()
}

fn read_address(call: &Notification) -> Option<SocketAddr> {
    let length = usize::try_from(call.get_int_argument(2)).ok()?.min(size_of::<libc::sockaddr_in6>());
    parse_address(&call.read_bytes(1, length).ok()?)
}

/// Parses a `sockaddr_in` or `sockaddr_in6`, and discards the flow label and the scope.
fn parse_address(bytes: &[u8]) -> Option<SocketAddr> {
    let (family, bytes) = bytes.split_first_chunk()?;
    let (port, bytes) = bytes.split_first_chunk()?;
    let ip = match u16::from_ne_bytes(*family).into() {
        libc::AF_INET => Ipv4Addr::from(*bytes.first_chunk::<4>()?).into(),
        libc::AF_INET6 => Ipv6Addr::from(*bytes.get(4..)?.first_chunk::<16>()?).into(),
        _ => return None,
    };
    Some(SocketAddr::new(ip, u16::from_be_bytes(*port)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn only_loopback_and_unspecified_addresses_are_local() {
        for ip in ["127.0.0.1", "127.9.0.2", "0.0.0.0", "::1", "::", "::ffff:127.0.0.1"] {
            assert!(is_local(ip.parse().unwrap()), "{ip}");
        }
        for ip in ["192.0.2.1", "::ffff:192.0.2.1", "fe80::1", "2001:db8::1", "::127.0.0.1"] {
            assert!(!is_local(ip.parse().unwrap()), "{ip}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn address_parser_drops_the_scope_and_rejects_truncation(ip: IpAddr, port: u16, scope: [u8; 4]) {
            let (family, body) = match ip {
                IpAddr::V4(ip) => (libc::AF_INET, ip.octets().to_vec()),
                IpAddr::V6(ip) => (libc::AF_INET6, [&scope[..], &ip.octets()].concat()),
            };
            let bytes = [&(family as u16).to_ne_bytes()[..], &port.to_be_bytes(), &body].concat();
            prop_assert_eq!(parse_address(&[&bytes[..], &scope].concat()), Some(SocketAddr::new(ip, port)));
            for length in 0..bytes.len() {
                prop_assert_eq!(parse_address(&bytes[..length]), None);
            }
        }
    }
}
