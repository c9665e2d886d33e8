#![no_main]

use std::sync::LazyLock;

static TARGET: LazyLock<fn(&[u8])> = LazyLock::new(a2a_host_fuzz::select_target);

libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET(input));
