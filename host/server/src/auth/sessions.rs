//! Console sessions. A sign-in link has a ticket, which is exchanged once for a session key.
//!
//! A ticket is an empty file in the data directory, named by its digest, so creating one takes the same
//! access as creating an operator key. A session is a bearer key and not a cookie, because a browser sends a
//! cookie automatically, including to every other port of the same machine.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use a2a_host_domain::Caller;
use arc_swap::ArcSwap;
use foldhash::HashMap;

use crate::digest::Sha256Digest;
use crate::keys::DEFAULT_CALLER;

const TICKET_TTL: Duration = Duration::from_mins(10);
const SESSION_TTL: Duration = Duration::from_hours(12);
const TICKETS_DIRECTORY: &str = "tickets";

/// Creates a ticket for the host that uses `data_dir`, and deletes expired ones.
pub fn create_ticket(data_dir: &Path) -> io::Result<String> {
    let directory = data_dir.join(TICKETS_DIRECTORY);
    fs::create_dir_all(&directory)?;
    for expired in
        fs::read_dir(&directory)?.flatten().map(|file| file.path()).filter(|file| !is_unexpired(file))
    {
        // An expired ticket is rejected even if it cannot be deleted.
        fs::remove_file(expired).ok();
    }
    let ticket = generate_token();
    File::create_new(directory.join(String::from(Sha256Digest::compute(&ticket))))?;
    Ok(ticket)
}

fn is_unexpired(ticket: &Path) -> bool {
    let created_at = fs::metadata(ticket).and_then(|file| file.modified());
    created_at
        .is_ok_and(|created_at| created_at.elapsed().unwrap_or_else(|skew| skew.duration()) < TICKET_TTL)
}

fn generate_token() -> String {
    hex::encode(rand::random::<[u8; 16]>())
}

pub struct SessionStore {
    tickets_directory: PathBuf,
    start_times: ArcSwap<HashMap<Sha256Digest, Instant>>,
}

impl SessionStore {
    pub fn new(data_dir: &Path) -> Self {
        Self { tickets_directory: data_dir.join(TICKETS_DIRECTORY), start_times: ArcSwap::default() }
    }

    /// A session is the same caller as the host's own commands, so that they share conversations.
    pub fn find(&self, key: &Sha256Digest) -> Option<Caller> {
        let is_valid =
            self.start_times.load().get(key).is_some_and(|started_at| started_at.elapsed() < SESSION_TTL);
        is_valid.then(|| Caller { name: DEFAULT_CALLER.into(), operator: true })
    }

    /// Returns the key of a new session.
    pub fn redeem_ticket(&self, ticket: &[u8]) -> Option<String> {
        let file = self.tickets_directory.join(String::from(Sha256Digest::compute(ticket)));
        // Of two requests with the same ticket, only one can remove the file.
        if !is_unexpired(&file) || fs::remove_file(&file).is_err() {
            return None;
        }
        let key = generate_token();
        self.update(|sessions| _ = sessions.insert(Sha256Digest::compute(&key), Instant::now()));
        Some(key)
    }

    /// Returns whether the session existed.
    pub fn remove(&self, key: &Sha256Digest) -> bool {
        let exists = self.find(key).is_some();
        if exists {
            self.update(|sessions| _ = sessions.remove(key));
        }
        exists
    }

    fn update(&self, update: impl Fn(&mut HashMap<Sha256Digest, Instant>)) {
        self.start_times.rcu(|previous| {
            let mut sessions = HashMap::clone(previous);
            sessions.retain(|_, started_at| started_at.elapsed() < SESSION_TTL);
            update(&mut sessions);
            sessions
        });
    }
}
