//! Idempotency for `tasks.safeRetries`: a duplicate message is detected by a hash of its sender, id and content.

use a2a_host_domain::{Content, Json, SendRequest};
use a2a_host_store::{IdempotencyKey, IdempotencyRecord, StoreError, TaskStore};
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::MutexGuard;
use xxhash_rust::xxh3::{Xxh3Default, xxh3_128};

use crate::sync::KeyedMutex;

/// Larger JSON is hashed in place, because sorting its keys takes a tree of up to 80 times its size.
const MAX_SORTED_JSON_BYTES: usize = 64 << 10;

#[derive(Default)]
pub(crate) struct IdempotencyCache {
    /// The records whose write has not completed yet.
    unstored: Mutex<HashMap<IdempotencyKey, IdempotencyRecord>>,
    key_locks: KeyedMutex,
}

impl IdempotencyCache {
    /// Hold the guard from the lookup until the insert, so that two duplicates cannot both be accepted as new.
    pub fn lock_key(&self, key: IdempotencyKey) -> impl Future<Output = MutexGuard<'_, ()>> {
        self.key_locks.lock(key)
    }

    pub async fn find_record(
        &self,
        store: &dyn TaskStore,
        key: IdempotencyKey,
    ) -> Result<Option<IdempotencyRecord>, StoreError> {
        let unstored = self.unstored.lock().get(&key).copied();
        match unstored {
            Some(record) => Ok(Some(record)),
            None => store.find_idempotency_record(key).await,
        }
    }

    pub fn insert_record(&self, key: IdempotencyKey, record: IdempotencyRecord) {
        self.unstored.lock().insert(key, record);
    }

    /// For the keys of a write that has succeeded or will never be made.
    pub fn remove_records(&self, keys: impl Iterator<Item = (IdempotencyKey, u64)>) {
        for (key, _) in keys {
            self.unstored.lock().remove(&key);
        }
    }
}

/// Keys are stored, so the algorithm must not change. It need not resist forgery, because a key leads only to a
/// task of the caller who presents it.
pub(crate) fn compute_idempotency_key(agent: &str, caller: &str, request: &SendRequest) -> IdempotencyKey {
    let message = &request.message;
    let mut hasher = KeyHasher(Xxh3Default::new());
    for text in [
        Some(agent),
        Some(caller),
        Some(&*message.id),
        request.task_id.as_deref(),
        request.context_id.as_deref(),
    ] {
        hasher.write_text(text);
    }
    hasher.write_json(request.metadata.as_ref());
    hasher.write_json(message.metadata.as_ref());
    for reference in &message.reference_task_ids {
        hasher.write_field(b'R', reference.as_bytes());
    }
    for part in &message.parts {
        match &part.content {
            Content::Text(text) => hasher.write_field(b'T', text.as_bytes()),
            Content::Raw(bytes) => hasher.write_field(b'B', bytes),
            Content::Url(url) => hasher.write_field(b'U', url.as_bytes()),
            Content::Data(data) => hasher.write_json(Some(data)),
        }
        hasher.write_text(part.media_type.as_deref());
        hasher.write_text(part.filename.as_deref());
        hasher.write_json(part.metadata.as_ref());
    }
    hasher.0.digest128()
}

struct KeyHasher(Xxh3Default);

impl KeyHasher {
    fn write_field(&mut self, tag: u8, bytes: &[u8]) {
        self.0.update(&(u64::from(tag) << 56 | bytes.len() as u64).to_le_bytes());
        self.0.update(bytes);
    }

    fn write_text(&mut self, text: Option<&str>) {
        self.write_field(b't', text.unwrap_or_default().as_bytes());
    }

    /// With sorted keys, because protobuf clients write a map in any order.
    fn write_json(&mut self, json: Option<&Json>) {
        if let Some(json) = json.filter(|json| json.as_str().len() > MAX_SORTED_JSON_BYTES) {
            return self.write_field(b'J', &hash_unordered(json).to_le_bytes());
        }
        let sorted = json.and_then(|json| json.decode::<serde_json::Value>().ok()).map(|mut value| {
            value.sort_all_objects();
            value.to_string()
        });
        self.write_field(b'j', sorted.as_deref().or(json.map(Json::as_str)).unwrap_or_default().as_bytes());
    }
}

/// A hash that ignores white space and the order of an object's members: FNV-1a over the tokens, with each
/// object replaced by the sum of its members' hashes.
fn hash_unordered(json: &Json) -> u128 {
    const FNV_OFFSET_BASIS: u128 = 0x6c62_272e_07bb_0142_62b8_2175_6295_c58d;
    const FNV_PRIME: u128 = (1 << 88) + 0x13b;
    /// `outer_hash` is the hash of what precedes the object.
    enum Container {
        Array,
        Object { outer_hash: u128, member_sum: u128 },
    }
    let (mut hash, mut containers) = (FNV_OFFSET_BASIS, Vec::new());
    for token in json.tokens() {
        match (token.as_bytes(), containers.last_mut()) {
            ([b'{'], _) => {
                containers.push(Container::Object { outer_hash: hash, member_sum: 0 });
                hash = FNV_OFFSET_BASIS;
                continue;
            }
            ([separator @ (b',' | b'}')], Some(Container::Object { outer_hash, member_sum })) => {
                // FNV alone is too nearly linear to be summed.
                *member_sum = member_sum.wrapping_add(xxh3_128(&hash.to_le_bytes()));
                hash = FNV_OFFSET_BASIS;
                if *separator == b',' {
                    continue;
                }
                hash = outer_hash.wrapping_mul(FNV_PRIME).wrapping_add(*member_sum);
                containers.pop();
            }
            ([b'['], _) => containers.push(Container::Array),
            ([b']'], _) => _ = containers.pop(),
            _ => {}
        }
        for byte in token.as_bytes() {
            hash = (hash ^ u128::from(*byte)).wrapping_mul(FNV_PRIME);
        }
    }
    hash
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unordered_hash_ignores_only_member_order_and_white_space() {
        let hash = |text: &str| hash_unordered(&Json::parse(text.into()).unwrap());
        assert_eq!(
            hash(r#"[1,{"a":[2,3],"b":{"c":4,"d":5}}]"#),
            hash(r#"[1, {"b": {"d":5,"c":4}, "a":[2,3]}]"#)
        );
        let distinct = [
            r#"{"a":1,"b":2}"#,
            r#"{"a":2,"b":1}"#,
            r#"[{"a":1},{"b":2}]"#,
            r#"[{"b":2},{"a":1}]"#,
            r#"{"a":{"b":{}}}"#,
            r#"{"b":{"a":{}}}"#,
            r#"{"a":{"c":1},"b":{"d":1}}"#,
            r#"{"a":{"d":1},"b":{"c":1}}"#,
            "[1,23]",
            "[12,3]",
            "[]",
            "{}",
        ];
        assert_eq!(distinct.map(hash).iter().collect::<foldhash::HashSet<_>>().len(), distinct.len());
    }
}
