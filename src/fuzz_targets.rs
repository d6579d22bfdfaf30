//! Every fuzz target. The programs in `.ci/fuzz/` run them with coverage guidance, and the test below runs them briefly.

pub use crate::agent::fuzzing::AGENT_REQUESTS;
pub use crate::domain::round::features::fuzzing::FEATURE_LISTS;
pub use crate::engine::fuzzing::WORKER_MESSAGES;
pub use crate::gateway::fuzzing::{MODEL_REPLIES, MODEL_REQUESTS};
pub use crate::link::fuzzing::WORKER_LINK;
pub use crate::policy::commands::fuzzing::COMMAND_RULES;
pub use crate::proxy::fuzzing::{DNS, PROXY_REQUESTS};
pub use crate::terminal::fuzzing::TERMINAL_OUTPUT;
pub use crate::test_runners::fuzzing::TEST_REPORTS;
pub use crate::workspace::mirror::fuzzing::WORKER_FILES;
pub use crate::workspace::toolchains::fuzzing::TOOL_SETTINGS;

#[test]
fn fuzzed_inputs_break_no_parser() {
    for target in [
        AGENT_REQUESTS,
        COMMAND_RULES,
        DNS,
        FEATURE_LISTS,
        MODEL_REPLIES,
        MODEL_REQUESTS,
        PROXY_REQUESTS,
        TERMINAL_OUTPUT,
        TEST_REPORTS,
        TOOL_SETTINGS,
        WORKER_FILES,
        WORKER_LINK,
        WORKER_MESSAGES,
    ] {
        let program = format!("{}/.ci/fuzz/fuzz_targets/{}.rs", env!("CARGO_MANIFEST_DIR"), target.name);
        assert!(std::path::Path::new(&program).is_file(), "{program} is missing");
        crate::fuzz::seeded::run(&target);
    }
}
