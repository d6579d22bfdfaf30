//! The suite that drives real agents through checkrein against a scripted model. `.ci/try-agents` installs and runs it.

#[macro_use]
#[path = "../support/mod.rs"]
pub mod support;

mod first_minute;
mod installed;
mod scenarios;

/// Makes a module for the agent, with a test of each scenario as root and as an ordinary user.
macro_rules! agent {
    ($name:ident: $($scenario:ident),+) => {
        mod $name {
            $(fn $scenario(world: &crate::support::World) {
                crate::scenarios::$scenario(world, &crate::installed::Agent::install(world, stringify!($name)));
            })+
            as_root_and_as_user!($($scenario),+);
        }
    };
}

agent!(claude: works, keeps_to_a_strict_role, brings_its_set_up, is_sent_back, resumes, is_refused, waits_at_a_gate, is_typed_into, is_opened_and_applied_twice, refreshes_its_login);
agent!(codex: works, works_with_a_shell_tool, keeps_to_a_strict_role, brings_its_set_up, is_sent_back, resumes, is_refused, waits_at_a_gate, is_typed_into, is_opened_and_applied_twice, refreshes_its_login);
agent!(gemini: works, keeps_to_a_strict_role, brings_its_set_up, is_sent_back, resumes, is_refused, is_typed_into);
agent!(opencode: works, works_with_each_provider, keeps_to_a_strict_role, brings_its_set_up, resumes, is_refused, is_typed_into);
agent!(aider: works, works_with_each_provider, keeps_to_a_strict_role, resumes, is_refused, is_typed_into);
agent!(mini: works, works_with_each_provider, keeps_to_a_strict_role, is_refused, is_typed_into);
