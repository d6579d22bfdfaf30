//! The suite that drives real agents through checkrein against a scripted model. `.ci/try-agents` installs and runs it.

#[macro_use]
#[path = "../support/mod.rs"]
pub mod support;

mod context;
mod direct;
mod first_minute;
mod installed;
mod litellm;
mod live;
mod providers;
mod scenarios;
mod sdks;

/// Every scenario, whichever file it is in.
mod all {
    pub use crate::context::*;
    pub use crate::direct::*;
    pub use crate::live::*;
    pub use crate::providers::*;
    pub use crate::scenarios::*;
}

/// Makes a module for the agent, with a test of each scenario as root and as an ordinary user.
macro_rules! agent {
    ($name:ident: $($scenario:ident),+) => {
        mod $name {
            $(fn $scenario(world: &crate::support::World) {
                crate::all::$scenario(world, &crate::installed::Agent::install(world, stringify!($name)));
            })+
            as_root_and_as_user!($($scenario),+);
        }
    };
}

agent!(claude: works, keeps_to_a_strict_role, brings_its_set_up, fetches_pages, reads_instructions_above_the_project, runs_a_hook_script, leaves_disabled_servers_off, leaves_them_off_in_a_worktree, is_sent_back, resumes, is_refused, waits_at_a_gate, waits_at_a_gate_for_a_page, is_typed_into, is_opened_and_applied_twice, refreshes_its_login, keeps_its_history_and_gets_new_rules, shares_a_login_that_expires, is_gated_and_killed_in_direct_mode, uses_bedrock, uses_vertex, answers_a_review, edits_a_reformatted_line_after_a_sync, gets_a_pasted_image, starts_a_server_that_the_host_fetches, gets_a_message_and_is_taken_over, gets_a_message_in_direct_mode, works_over_ssh);
agent!(codex: works, works_with_a_shell_tool, keeps_to_a_strict_role, brings_its_set_up, runs_a_hook_script, leaves_disabled_servers_off, is_sent_back, resumes, is_refused, waits_at_a_gate, is_typed_into, is_opened_and_applied_twice, refreshes_its_login, shares_a_token_limit, keeps_its_history_and_gets_new_rules, shares_a_login_that_expires, is_gated_and_killed_in_direct_mode, edits_a_reformatted_line_after_a_sync, gets_a_pasted_image, gets_a_message_and_is_taken_over, works_over_ssh);
agent!(gemini: works, edits_a_reformatted_line_after_a_sync, gets_a_message_and_is_taken_over, keeps_to_a_strict_role, brings_its_set_up, runs_a_hook_script, leaves_disabled_servers_off, is_sent_back, resumes, is_refused, is_typed_into, keeps_its_history_and_gets_new_rules, uses_vertex);
agent!(opencode: works, edits_a_reformatted_line_after_a_sync, gets_a_message_and_is_taken_over, works_with_each_provider, keeps_to_a_strict_role, brings_its_set_up, fetches_pages, leaves_disabled_servers_off, resumes, is_refused, is_typed_into);
agent!(aider: works, works_with_each_provider, keeps_to_a_strict_role, resumes, is_refused, is_typed_into);
agent!(mini: works, works_with_each_provider, keeps_to_a_strict_role, is_refused, is_typed_into);
agent!(qwen: works, edits_a_reformatted_line_after_a_sync, gets_a_message_and_is_taken_over, works_with_each_provider, keeps_to_a_strict_role, opens_under_a_strict_role, brings_its_set_up, fetches_pages, reads_instructions_above_the_project, runs_a_hook_script, leaves_disabled_servers_off, is_sent_back, resumes, is_refused, waits_at_a_gate, is_typed_into, is_opened_and_applied_twice);
agent!(copilot: works, edits_a_reformatted_line_after_a_sync, gets_a_message_and_is_taken_over, works_with_each_provider, keeps_to_a_strict_role, opens_under_a_strict_role, brings_its_set_up, runs_a_hook_script, leaves_disabled_servers_off, is_sent_back, resumes, is_refused, waits_at_a_gate, is_typed_into, is_opened_and_applied_twice);
agent!(pi: works, edits_a_reformatted_line_after_a_sync, gets_a_message_and_is_taken_over, works_with_each_provider, keeps_to_a_strict_role, opens_under_a_strict_role, brings_its_set_up, reads_instructions_above_the_project, leaves_disabled_servers_off, is_sent_back, resumes, is_refused, waits_at_a_gate, is_typed_into, is_opened_and_applied_twice);
