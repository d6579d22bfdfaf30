//! What a fuzz target is. Each is in a `fuzzing.rs` beside its parser, and `fuzz_targets.rs` lists them all.

#[cfg(test)]
pub mod seeded;

/// A parser, with examples of its input and the rules that must hold for any input.
pub struct FuzzTarget {
    pub name: &'static str,
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// Panics if the parser mishandles the input. The number is an offset at which the input may be split in two.
    pub check: fn(&[u8], usize),
}

#[cfg(fuzzing)]
impl FuzzTarget {
    /// Adds the seeds to the target's corpus in `directory`, where `cargo fuzz` looks for them.
    pub fn write_seeds(&self, directory: &str) {
        let corpus = std::path::Path::new(directory).join("corpus").join(self.name);
        std::fs::create_dir_all(&corpus).unwrap();
        for (number, seed) in (self.seeds)().iter().enumerate() {
            std::fs::write(corpus.join(format!("seed-{number}")), seed).unwrap();
        }
    }

    /// Checks one input. The offset follows from the input, so that a saved input fails in the same way again.
    pub fn run(&self, input: &[u8]) {
        let sum: usize = input.iter().copied().map(usize::from).sum();
        (self.check)(input, sum % (input.len() + 1));
    }
}
