//! Buffers one instance's events, and appends them to the instance's file at the end of each turn.

use std::collections::{BTreeMap, HashSet};
use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use a2a_host_domain::executor::TurnError;
use a2a_host_domain::secrets::{MASK, SecretMasker};
use a2a_host_domain::{Content, Json};
use parking_lot::Mutex;
use serde::Serialize;

use crate::format::{Event, FORMAT_VERSION, Header, ResourceId};
use crate::frame::{ChunkBuffer, Frame};
use crate::sanitizer::{Sanitizer, find_field_credential, get_child_port};

/// If one turn's traffic exceeds this, the instance is no longer recorded.
const MAX_TURN_BYTES: usize = 64 << 20;

/// The instance to record, and the machine-specific paths that its recording replaces with aliases.
pub struct RecordingSpec<'a> {
    pub output_directory: &'a Path,
    pub plugin_name: &'a str,
    /// The JSON arguments of `initialize`.
    pub settings: &'a str,
    pub environment: &'a str,
    pub backends: &'a [String],
    /// The directory from which the workspace was cloned.
    pub source_directory: Option<PathBuf>,
    pub data_directory: &'a Path,
    pub granted_directories: Vec<&'a Path>,
    pub programs: Vec<&'a Path>,
    pub secrets: &'a SecretMasker,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ByteStream {
    Read(ResourceId),
    Write(ResourceId),
    Text,
}

pub struct Recorder {
    pub(crate) header: Header,
    output_directory: PathBuf,
    plugin_name: String,
    state: Mutex<RecorderState>,
}

struct RecorderState {
    sanitizer: Sanitizer,
    file: Option<File>,
    last_id: ResourceId,
    /// The lines that `record_once` has recorded.
    seen_lines: HashSet<String>,
    /// None after the recording has been stopped.
    buffer: Option<TurnBuffer>,
}

#[derive(Default)]
struct TurnBuffer {
    /// Each event with its sequence number among all events and chunks.
    events: Vec<(usize, Event)>,
    streams: BTreeMap<ByteStream, ChunkBuffer>,
    last_sequence: usize,
    byte_count: usize,
}

impl Recorder {
    /// None if `settings` or `environment` is malformed.
    pub fn start(spec: RecordingSpec<'_>) -> Option<Arc<Self>> {
        let header = Header {
            version: FORMAT_VERSION,
            settings: serde_json::from_str(spec.settings).ok()?,
            environment: serde_json::from_str(spec.environment).ok()?,
            backends: spec.backends.into(),
            seed: hex::encode(rand::random::<[u8; 32]>()),
            time: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(),
        };

        let mut sanitizer = Sanitizer::new(spec.secrets.clone());
        sanitizer.alias_ports_and_placeholders(&format!("{} {}", spec.settings, spec.environment));
        let (home, user_home) = (header.environment.home.as_ref().map(Path::new), std::env::home_dir());
        let aliases = [
            (header.environment.workspace.as_ref().map(Path::new), "workspace"),
            (home, "agent/home"),
            (home.and_then(Path::parent), "agent"),
            (spec.source_directory.as_deref(), "source"),
            (Some(spec.data_directory), "data"),
            (user_home.as_deref(), "user"),
        ];
        for (path, alias) in aliases {
            path.into_iter().for_each(|path| sanitizer.alias_path(path, alias));
        }
        for (number, path) in (1..).zip(spec.granted_directories) {
            sanitizer.alias_path(path, &format!("folders/{number}"));
        }
        // The alias keeps the file name, by which a plugin may distinguish programs.
        for path in spec.programs {
            sanitizer
                .alias_path(path, &format!("programs/{}", path.file_name().unwrap_or_default().display()));
        }

        let buffer = Some(TurnBuffer::default());
        let state = Mutex::new(RecorderState {
            sanitizer,
            file: None,
            last_id: 0,
            seen_lines: HashSet::new(),
            buffer,
        });
        let (output_directory, plugin_name) = (spec.output_directory.into(), spec.plugin_name.into());
        Some(Arc::new(Self { header, output_directory, plugin_name, state }))
    }

    pub(crate) fn allocate_id(&self) -> ResourceId {
        let mut state = self.state.lock();
        state.last_id += 1;
        state.last_id
    }

    pub(crate) fn alias_child_port(&self, id: ResourceId, port: u16) {
        self.state.lock().sanitizer.alias_port(port, get_child_port(id));
    }

    /// Masks the credential in a header or variable, and in every other place where the credential occurs.
    pub(crate) fn redact_field(&self, (name, value): (String, String)) -> (String, String) {
        let Some(secret) = find_field_credential(&name, &value) else { return (name, value) };
        self.state.lock().sanitizer.add_secret(secret);
        (name, value.replace(secret, MASK))
    }

    pub(crate) fn record(&self, event: Event) {
        self.record_call(event, None);
    }

    pub(crate) fn record_call(&self, mut event: Event, error: Option<&TurnError>) {
        let mut state = self.state.lock();
        match &mut event {
            Event::Turn { .. } => _ = state.seen_lines.remove(&Event::Cancel.to_line()),
            Event::Artifact { parts, .. } | Event::Conclude { parts, .. } | Event::Reply(parts) => {
                for part in parts {
                    if let Content::Raw(bytes) = &mut part.content {
                        *bytes = state.sanitizer.mask_bytes(bytes).into();
                    }
                }
            }
            _ => {}
        }
        self.append_to_buffer(&mut state, event.to_line().len(), |buffer, sequence| {
            let failure = error.map(|error| Event::CallFailed(error.into()));
            buffer.events.extend([event].into_iter().chain(failure).map(|event| (sequence, event)));
        });
    }

    /// For an event that occurs once, however often the plugin observes it.
    pub(crate) fn record_once(&self, event: Event) {
        let is_new = self.state.lock().seen_lines.insert(event.to_line());
        if is_new {
            self.record(event);
        }
    }

    pub(crate) fn record_lookup(&self, name: &str, value: &impl Serialize) {
        if let Ok(value) = Json::encode(value) {
            self.record(Event::Lookup(name.into(), value));
        }
    }

    pub(crate) fn record_bytes(&self, stream: ByteStream, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.append_to_buffer(&mut self.state.lock(), bytes.len(), |buffer, sequence| {
                buffer.streams.entry(stream).or_default().push(sequence, bytes);
            });
        }
    }

    fn append_to_buffer(
        &self,
        state: &mut RecorderState,
        size: usize,
        append: impl FnOnce(&mut TurnBuffer, usize),
    ) {
        let Some(buffer) = &mut state.buffer else { return };
        buffer.last_sequence += 1;
        buffer.byte_count += size;
        append(buffer, buffer.last_sequence);
        if buffer.byte_count > MAX_TURN_BYTES {
            tracing::warn!(
                "a recording of {} stops: a turn is over {} MB",
                self.plugin_name,
                MAX_TURN_BYTES >> 20
            );
            state.buffer = None;
        }
    }

    /// Blocks on file I/O, which affects only a host that records.
    pub(crate) fn flush_turn(&self, final_event: Event) {
        let state = &mut *self.state.lock();
        let Some(buffer) = state.buffer.take() else { return };
        let header = state.file.is_none().then(|| serde_json::to_string(&self.header).unwrap_or_default());
        let events = buffer.into_ordered_events(&state.sanitizer).into_iter().chain([final_event]);
        let lines = header.into_iter().chain(events.map(|event| event.to_line()));
        let text: String = lines.map(|line| state.sanitizer.sanitize_text(&line) + "\n").collect();
        let file = state.file.take().map_or_else(|| self.create_file(), Ok);
        match file.and_then(|file| state.file.insert(file).write_all(text.as_bytes())) {
            Ok(()) => state.buffer = Some(TurnBuffer::default()),
            Err(error) => tracing::warn!("cannot record in {}: {error}", self.output_directory.display()),
        }
    }

    fn create_file(&self) -> io::Result<File> {
        let mut number = 0;
        loop {
            number += 1;
            let path = self.output_directory.join(format!("{}-{number:03}.jsonl", self.plugin_name));
            match OpenOptions::new().write(true).create_new(true).mode(0o600).open(path) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                result => return result,
            }
        }
    }
}

impl TurnBuffer {
    /// A frame that spans chunks is ordered by its first chunk if read, and by its last chunk if written, so that
    /// a replay never waits for output that the plugin cannot have produced yet.
    fn into_ordered_events(self, sanitizer: &Sanitizer) -> Vec<Event> {
        let mut numbered = self.events;
        for (stream, chunks) in self.streams {
            let mut frames = chunks.split_frames(
                stream != ByteStream::Text,
                |bytes| sanitizer.can_split_after(bytes),
                |bytes| Frame::from_raw_bytes(&sanitizer.mask_bytes(bytes)),
            );
            sanitizer.join_deltas(frames.iter_mut().filter_map(|(_, frame)| frame.as_json_mut()).collect());
            numbered.extend(frames.into_iter().map(|(span, frame)| match stream {
                ByteStream::Read(id) => (span.first, Event::Read(id, frame)),
                ByteStream::Write(id) => (span.last, Event::Write(id, frame)),
                ByteStream::Text => {
                    (span.last, Event::Text(String::from_utf8_lossy(&frame.to_bytes()).into()))
                }
            }));
        }
        numbered.sort_by_key(|(sequence, _)| *sequence);
        let mut events: Vec<_> = numbered.into_iter().map(|(_, event)| event).collect();
        events.dedup_by(|next, previous| {
            let (previous, next) = match (previous, next) {
                (Event::Text(previous), Event::Text(next)) => (previous, next),
                (Event::Read(a, Frame::Text(previous)), Event::Read(b, Frame::Text(next)))
                | (Event::Write(a, Frame::Text(previous)), Event::Write(b, Frame::Text(next)))
                    if a == b =>
                {
                    (previous, next)
                }
                _ => return false,
            };
            previous.push_str(next);
            true
        });
        events
    }
}
