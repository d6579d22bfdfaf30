//! Quick, seeded fuzzing for the unit tests. It cuts, splices and garbles a target's seeds, and is not guided by coverage.
//! `CHECKREIN_TEST_CASES` sets the number of cases.

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{RngSeed, TestRunner};

use super::FuzzTarget;

/// Byte sequences that parsers often get wrong.
const TRICKY_BYTES: [&[u8]; 22] = [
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

/// Checks `target` with mutations of its seeds. A failing input is shrunk before it is shown.
#[track_caller]
pub fn run(target: &FuzzTarget) {
    let seeds = &(target.seeds)();
    let cases = std::env::var("CHECKREIN_TEST_CASES").map_or(500, |cases| cases.parse().unwrap());
    let config =
        ProptestConfig { cases, failure_persistence: None, rng_seed: RngSeed::Fixed(10), ..Default::default() };
    let edits = prop::collection::vec((0..6u8, any::<[Index; 3]>(), any::<u8>()), 0..6);
    let inputs = (any::<Index>(), edits).prop_map(|(seed, edits)| {
        let mut input = seed.get(seeds).to_vec();
        for (kind, [position, other, from], byte) in edits {
            let start = position.index(input.len() + 1);
            let end = input.len().min(start + usize::from(byte % 16));
            let (range, replacement) = match kind {
                // Delete some bytes.
                0 => (start..end, Vec::new()),
                // Insert tricky bytes.
                1 => (start..start, other.get(&TRICKY_BYTES).to_vec()),
                // Replace the next digit with tricky bytes.
                2 => {
                    let next_digit = input[start..].iter().position(u8::is_ascii_digit).map(|offset| start + offset);
                    (next_digit.map_or(start..end, |digit| digit..digit + 1), other.get(&TRICKY_BYTES).to_vec())
                }
                // Repeat some bytes.
                3 => (start..end, input[start..end].repeat(from.index(40))),
                // Overwrite one byte.
                4 => (start..end.min(start + 1), vec![byte]),
                // Splice in part of another seed.
                _ => {
                    let donor = other.get(seeds);
                    (start..end, donor.iter().skip(from.index(donor.len())).take(byte.into()).copied().collect())
                }
            };
            input.splice(range, replacement);
        }
        input
    });
    let outcome = TestRunner::new(config).run(&(inputs, any::<Index>()), |(input, cut)| {
        (target.check)(&input, cut.index(input.len() + 1));
        Ok(())
    });
    if let Err(proptest::test_runner::TestError::Fail(reason, (input, cut))) = &outcome {
        panic!("{}: {reason}\non b\"{}\", cut at {}", target.name, input.escape_ascii(), cut.index(input.len() + 1));
    }
    outcome.unwrap();
}
