//! Decides, by a role's `[commands]` rules, whether a run may start a program.

#[cfg(any(test, fuzzing))]
pub mod fuzzing;
pub mod invocation;
pub mod rule;

use crate::domain::role::{Decision, Role, Rule, Ruling};
use crate::error::{Error, Result};
use invocation::Invocation;
use rule::{CommandRule, OnAmbiguity};

/// A role's `[commands]` rules, parsed for matching.
pub struct CommandPolicy {
    /// The role's name, for messages.
    role: String,
    /// The ruling, which is a decision together with the rule that made it, for a command that no rule matches.
    default: Ruling,
    /// Each rule's decision, written form and parsed form.
    rules: Vec<(Decision, Rule, CommandRule)>,
}

impl CommandPolicy {
    pub fn new(role: &Role) -> Result<Self> {
        let commands = &role.commands;
        let mut rules = Vec::new();
        for (decision, list) in
            [(Decision::Allow, &commands.allow), (Decision::Ask, &commands.ask), (Decision::Deny, &commands.deny)]
        {
            for rule in list {
                let parsed =
                    CommandRule::parse(&rule.text).map_err(|why| Error::usage(format!("{}: {why}", rule.source)))?;
                rules.push((decision, rule.clone(), parsed));
            }
        }
        let default = Ruling::by_default(role, "commands.default", commands.default.unwrap_or(Decision::Deny));
        Ok(Self { role: role.name.clone(), default, rules })
    }

    /// Decides on one command. A deny rule always wins. Otherwise the more specific rule wins, and on a tie ask beats
    /// allow.
    pub fn decide(&self, invocation: &Invocation) -> Ruling {
        let forms = invocation.forms();
        let matching = self.rules.iter().filter(|(decision, _, rule)| {
            let on_ambiguity = if *decision == Decision::Allow { OnAmbiguity::NoMatch } else { OnAmbiguity::Match };
            forms.iter().any(|form| rule.matches(form, on_ambiguity))
        });
        let default = Ruling { covers: invocation.program().into(), ..self.default.clone() };
        let winner = matching.max_by_key(|(decision, _, rule)| {
            (*decision == Decision::Deny, rule.specificity(), *decision == Decision::Ask)
        });
        match winner {
            Some((decision, rule, _)) => Ruling::by_rule(*decision, &format!("commands.{decision}"), rule, &self.role),
            None if invocation.is_launcher() && self.restricts_by_default() => {
                Ruling { decision: Decision::Allow, rule: format!("a shell passes {}", default.rule), ..default }
            }
            None => default,
        }
    }

    /// Returns whether the role asks about or denies the commands that no rule matches. Only then does it matter which
    /// program started a command, because whatever an allowed program starts is allowed too.
    pub fn restricts_by_default(&self) -> bool {
        self.default.decision != Decision::Allow
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::role::{CommandRules, rules};
    use crate::policy::commands::rule::tests::invocation;

    fn decide(default: Decision, allow: &[&str], ask: &[&str], deny: &[&str], line: &str) -> Decision {
        let commands = CommandRules { default: Some(default), allow: rules(allow), ask: rules(ask), deny: rules(deny) };
        CommandPolicy::new(&Role { commands, ..Role::default() }).unwrap().decide(&invocation(line)).decision
    }

    #[test]
    fn deny_wins_then_the_more_specific_rule_then_ask() {
        use Decision::*;
        assert_eq!(decide(Allow, &["git push origin"], &[], &["git"], "git push origin"), Deny);
        assert_eq!(decide(Allow, &["git push --dry-run"], &["git push"], &[], "git push --dry-run"), Allow);
        assert_eq!(decide(Allow, &["git"], &["git push"], &[], "git push"), Ask);
        assert_eq!(decide(Allow, &["git push"], &["git push"], &[], "git push"), Ask);
    }

    #[test]
    fn shells_pass_a_strict_default_unless_a_rule_names_them() {
        use Decision::*;
        assert_eq!(decide(Deny, &[], &[], &[], "bash -c ls"), Allow);
        assert_eq!(decide(Deny, &[], &[], &[], "ls"), Deny);
        assert_eq!(decide(Deny, &[], &["bash"], &[], "bash -c ls"), Ask);
    }
}
