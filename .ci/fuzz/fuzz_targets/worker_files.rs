#![no_main]

use checkrein::fuzz_targets::WORKER_FILES as TARGET;

libfuzzer_sys::fuzz_target!(init: TARGET.write_seeds(env!("CARGO_MANIFEST_DIR")), |input: &[u8]| TARGET.run(input));
