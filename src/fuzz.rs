//! Seeded fuzzing of the parsers: real inputs, cut, spliced and garbled. `CHECKREIN_TEST_CASES` says how many.

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{RngSeed, TestRunner};

const AWKWARD: [&[u8]; 22] = [
    b"\0",
    b"\xff",
    b"\xc3",
    "é".as_bytes(),
    "世\u{200d}\u{301}".as_bytes(),
    b"\r\n",
    b"\n\n",
    b"\"",
    b"\\",
    b"\\ud800",
    b"-",
    b"--",
    b" ",
    b":",
    b"[",
    b"{}",
    b"null",
    b"-1",
    b"65535",
    b"1e999",
    b"18446744073709551615",
    b"\x1b",
];

/// `check` gets each input, and a number with which to choose where to cut it. A failure is shrunk before it is shown.
#[track_caller]
pub fn run(seeds: &[&[u8]], check: impl Fn(&[u8], usize)) {
    let cases = std::env::var("CHECKREIN_TEST_CASES").map_or(500, |cases| cases.parse().unwrap());
    let config =
        ProptestConfig { cases, failure_persistence: None, rng_seed: RngSeed::Fixed(10), ..Default::default() };
    let edits = prop::collection::vec((0..6u8, any::<[Index; 3]>(), any::<u8>()), 0..6);
    let inputs = (any::<Index>(), edits).prop_map(|(seed, edits)| {
        let mut input = seed.get(seeds).to_vec();
        for (kind, [at, other, from], byte) in edits {
            let start = at.index(input.len() + 1);
            let end = input.len().min(start + usize::from(byte % 16));
            let digits =
                input[start..].iter().position(u8::is_ascii_digit).map_or(start..end, |at| start + at..start + at + 1);
            let (place, new) = match kind {
                0 => (start..end, Vec::new()),
                1 => (start..start, other.get(&AWKWARD).to_vec()),
                2 => (digits, other.get(&AWKWARD).to_vec()),
                3 => (start..end, input[start..end].repeat(from.index(40))),
                4 => (start..end.min(start + 1), vec![byte]),
                _ => (
                    start..end,
                    other
                        .get(seeds)
                        .iter()
                        .skip(from.index(other.get(seeds).len()))
                        .take(byte.into())
                        .copied()
                        .collect(),
                ),
            };
            input.splice(place, new);
        }
        input
    });
    let outcome = TestRunner::new(config).run(&(inputs, any::<Index>()), |(input, cut)| {
        check(&input, cut.index(input.len() + 1));
        Ok(())
    });
    if let Err(proptest::test_runner::TestError::Fail(why, (input, cut))) = &outcome {
        panic!("{why}\non b\"{}\", cut at {}", input.escape_ascii(), cut.index(input.len() + 1));
    }
    outcome.unwrap();
}
