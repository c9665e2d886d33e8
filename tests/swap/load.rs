//! Memory is read from /proc.

#![cfg(target_os = "linux")]

use std::collections::BTreeSet;

use a2a_host_test_support::{Host, get_state};
use tokio_util::sync::CancellationToken;

use super::*;

const SWAP_COUNT: usize = 100;
const CONNECTION_COUNT: usize = 64;

/// A debug build takes seconds to compile each plugin, so it cycles through three. With `--release` all
/// differ.
const BUILD_COUNT: usize = if cfg!(debug_assertions) { 3 } else { SWAP_COUNT };

/// Allows for allocator noise. Leaked code also shows in the mapping count.
const TOLERANCE_KB: usize = 6 * 1024;

/// The plugin version and configuration tag after `swap_count` swaps, which alternate between the two.
fn get_version_after(swap_count: usize) -> (usize, String) {
    (swap_count.div_ceil(2) % BUILD_COUNT, (swap_count / 2).to_string())
}

/// Resident kilobytes, mappings and descriptors.
fn measure_footprint(host: &Host) -> [usize; 3] {
    let mappings = std::fs::read_to_string(format!("/proc/{}/maps", host.pid())).unwrap();
    [host.read_memory_kb("VmRSS:"), mappings.matches(" r-xp ").count(), host.count_descriptors()]
}

async fn call_until(stop: CancellationToken, client: Client) -> BTreeSet<String> {
    let mut answers = BTreeSet::new();
    while !stop.is_cancelled() {
        let task = client.send(build_text_message("hi")).await;
        assert_eq!(get_state(&task), "COMPLETED", "{task}");
        answers.insert(get_answer(&task));
    }
    answers
}

#[tokio::test]
async fn swaps_under_load_are_atomic_and_leak_free() {
    let host = build_stamped_host("0").start().await;
    let stop = CancellationToken::new();
    let callers: Vec<_> =
        (0..CONNECTION_COUNT).map(|_| tokio::spawn(call_until(stop.clone(), host.client()))).collect();

    let client = host.client();
    let mut versions = BTreeSet::from([build_expected_answer(0, "0")]);
    let mut footprints = Vec::new();
    for swap in 1..=SWAP_COUNT {
        let (version, tag) = get_version_after(swap);
        match swap % 2 {
            1 => host.write(PLUGIN_PATH, build_stamped_plugin(version)),
            _ => host.write_config(build_tagged_config(&tag)),
        };
        wait_for_answer(&client, &build_expected_answer(version, &tag)).await;
        versions.insert(build_expected_answer(version, &tag));
        footprints.push(measure_footprint(&host));
    }
    stop.cancel();

    let mut answers = BTreeSet::new();
    for caller in callers {
        answers.append(&mut caller.await.unwrap());
    }
    assert_eq!(answers.difference(&versions).next(), None, "an answer came from two versions");
    assert!(answers.len() > SWAP_COUNT / 2, "the load observed only {} versions", answers.len());

    let compute_median = |span: &[[usize; 3]], metric_index: usize| {
        let mut values: Vec<_> = span.iter().map(|footprint| footprint[metric_index]).collect();
        values.sort();
        values[values.len() / 2]
    };
    for (metric_index, (label, tolerance)) in
        [("KB", TOLERANCE_KB), ("code mappings", 4), ("descriptors", 4)].iter().enumerate()
    {
        let (warm, last) = (
            compute_median(&footprints[20..40], metric_index),
            compute_median(&footprints[80..], metric_index),
        );
        println!("{label}: {warm} when warm, {last} at the end");
        assert!(last <= warm + tolerance, "{label} grew from {warm} to {last}");
    }
}
