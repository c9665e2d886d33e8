//! Limits the open connections, in total and for each source address.

use std::collections::hash_map::Entry;
use std::io::Write;
use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use tokio::net::TcpStream;

const REJECTION_BODY: &str = r#"{"error":{"code":503,"status":"UNAVAILABLE","message":"Too many connections (server.maxConnections)"}}"#;

pub struct ConnectionLimiter {
    /// The share of the open-file limit for connections. The store and plugins need the rest.
    max_descriptors: usize,
    counts: Arc<Mutex<Counts>>,
}

#[derive(Default)]
struct Counts {
    total: usize,
    by_source: HashMap<IpAddr, usize>,
}

/// Counts as a connection until it is dropped.
pub struct ConnectionPermit {
    counts: Arc<Mutex<Counts>>,
    source: IpAddr,
}

impl ConnectionLimiter {
    pub fn new() -> Self {
        let files = getrlimit(Resource::Nofile).current.and_then(|files| usize::try_from(files).ok());
        Self { max_descriptors: files.map_or(usize::MAX, |files| files - files / 8), counts: Arc::default() }
    }

    pub fn get_capacity(&self, max_connections: usize) -> usize {
        max_connections.min(self.max_descriptors)
    }

    /// One address gets at most three quarters of `capacity`, so that it cannot block all other clients.
    pub fn try_acquire(&self, peer: IpAddr, capacity: usize) -> Option<ConnectionPermit> {
        let (source, mut counts) = (get_source_address(peer), self.counts.lock());
        let source_count = counts.by_source.get(&source).copied().unwrap_or(0);
        if counts.total >= capacity || source_count >= capacity - capacity / 4 {
            return None;
        }
        counts.total += 1;
        counts.by_source.insert(source, source_count + 1);
        Some(ConnectionPermit { counts: self.counts.clone(), source })
    }
}

impl Drop for ConnectionPermit {
    fn drop(&mut self) {
        let mut counts = self.counts.lock();
        counts.total -= 1;
        if let Entry::Occupied(mut source_count) = counts.by_source.entry(self.source) {
            *source_count.get_mut() -= 1;
            if *source_count.get() == 0 {
                source_count.remove();
            }
        }
    }
}

/// The key for per-address limits. An IPv6 client commonly has a whole /64.
pub fn get_source_address(peer: IpAddr) -> IpAddr {
    match peer {
        IpAddr::V4(_) => peer,
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() & (u128::MAX << 64)).into(),
    }
}

/// Writes a 503 response and closes the socket. Waiting for the request would hold a connection over the
/// limit.
pub fn reject_connection(socket: TcpStream) {
    let response = format!(
        "HTTP/1.1 503 Service Unavailable\r\nConnection: close\r\nRetry-After: 1\r\n\
         Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{REJECTION_BODY}",
        REJECTION_BODY.len()
    );
    socket.into_std().and_then(|mut socket| socket.write_all(response.as_bytes())).ok();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_address_cannot_take_all_permits_and_is_evicted_on_release() {
        let limiter = ConnectionLimiter::new();
        let try_acquire = |peer: &str| limiter.try_acquire(peer.parse().unwrap(), 4);
        let permits =
            ["2001:db8::1", "2001:db8::2", "2001:db8::ffff:0:0:3"].map(|peer| try_acquire(peer).unwrap());
        assert!(try_acquire("2001:db8::4").is_none());
        let other = try_acquire("2001:db8:0:1::1").unwrap();
        assert!(try_acquire("192.0.2.1").is_none());
        drop(other);
        assert!(try_acquire("192.0.2.1").is_some());
        drop(permits);
        assert!(limiter.counts.lock().by_source.is_empty());
        assert_eq!(ConnectionLimiter { max_descriptors: 7, ..limiter }.get_capacity(100), 7);
    }
}
