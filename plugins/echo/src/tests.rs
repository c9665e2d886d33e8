use a2a_host_sdk::testing::{Host, Task};
use a2a_host_sdk::{ErrorKind, Part};
use serde_json::{Value, json};

use super::*;

fn get_deltas(settings: Value, text: &str) -> Vec<String> {
    Host::<Echo>::start(settings).unwrap().run(text).deltas
}

#[test]
fn text_is_split_on_character_boundaries() {
    assert_eq!(get_deltas(json!({}), "héllo"), ["héllo"]);
    assert_eq!(get_deltas(json!({}), ""), [""]);
    assert_eq!(get_deltas(json!({ "chunkBytes": 2 }), "héllo😀"), ["h", "é", "ll", "o", "😀"]);
}

#[test]
fn non_text_parts_are_returned_unchanged() {
    let file = Part::file("a.bin", "application/octet-stream", [0, 255]);
    let outcome = Host::<Echo>::start(json!({})).unwrap().run(vec![file.clone()]);
    assert_eq!(outcome.artifacts, [("response".into(), file)]);
}

#[test]
fn cancel_interrupts_delay() {
    let mut host = Host::<Echo>::start(json!({ "chunkBytes": 1, "delayMs": 100 })).unwrap();
    let outcome = host.run(Task::from("abcdef").cancel_after(Duration::from_millis(250)));
    assert_eq!((outcome.text.as_str(), outcome.elapsed.as_millis()), ("ab", 250));
    assert_eq!(outcome.error.unwrap().kind, ErrorKind::Stopped);
}

#[test]
fn invalid_settings_are_rejected() {
    for settings in [json!({ "chunkBytes": 0 }), json!({ "chunkbytes": 1 })] {
        assert_eq!(Host::<Echo>::start(settings).err().unwrap().kind, ErrorKind::InvalidConfig);
    }
}
