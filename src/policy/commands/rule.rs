//! Parses one command rule, such as `git push` or `rm -r`, and matches commands against it.

use super::invocation::{CommandForm, file_name, is_name_of_program};

/// A program, the operands (arguments other than flags) that a command must start with, and the flags that it must have
/// anywhere.
#[derive(Debug, Clone)]
pub struct CommandRule {
    program: String,
    operands: Vec<String>,
    flags: Vec<String>,
}

/// How to treat a command that matches a rule only under one of several possible interpretations.
///
/// For example, the word after an unknown flag may be the flag's value or an operand. An ambiguous command should match
/// a rule that asks or denies, and should never match a rule that allows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OnAmbiguity {
    Match,
    NoMatch,
}

/// All of git's global options that take a separate value. With this list, a git command is never ambiguous before its
/// subcommand.
const GIT_VALUE_FLAGS: [&str; 8] =
    ["-C", "-c", "--git-dir", "--work-tree", "--namespace", "--config-env", "--super-prefix", "--attr-source"];

/// Groups of flags that mean the same for one program.
const SYNONYMS: [(&str, &[&str]); 3] =
    [("rm", &["-r", "-R", "--recursive"]), ("rm", &["-f", "--force"]), ("git", &["-f", "--force"])];

impl CommandRule {
    /// Parses a rule, or returns the reason why it is not valid.
    pub fn parse(text: &str) -> Result<Self, String> {
        let words = shell_words::split(text).map_err(|_| "a quote is not closed".to_owned())?;
        let Some((program, rest)) = words.split_first() else { return Err("it is empty".into()) };
        if file_name(program).is_empty() || is_flag(program) {
            return Err("it does not start with a program".into());
        }
        if words.iter().any(|word| word.contains('*')) {
            return Err("it has a wildcard, and a rule already matches whatever follows its words".into());
        }
        if words.iter().any(|word| matches!(word.as_str(), "|" | "||" | "&&" | ";" | ">" | "<")) {
            return Err("it joins several commands, and each is judged alone".into());
        }
        let (flags, operands) = rest.iter().cloned().partition(|word| is_flag(word));
        Ok(Self { program: file_name(program).into(), operands, flags })
    }

    /// Ranks the rule by its number of words. The rule with the higher number is the more specific.
    pub fn specificity(&self) -> usize {
        self.operands.len() + self.flags.len()
    }

    /// Returns whether one form of a command matches the rule.
    pub fn matches(&self, form: &CommandForm<'_>, on_ambiguity: OnAmbiguity) -> bool {
        is_name_of_program(form.program, &self.program)
            && (on_ambiguity == OnAmbiguity::Match || !form.is_from_argv0)
            && self.flags.iter().all(|flag| self.has_flag(flag, &form.arguments))
            && self.starts_with_operands(&form.arguments, on_ambiguity)
    }

    /// Returns whether the command's operands start with the rule's operands.
    fn starts_with_operands(&self, arguments: &[&str], on_ambiguity: OnAmbiguity) -> bool {
        // Each entry is one possible interpretation of the words so far, as the number of the rule's operands that it
        // has matched.
        let mut matched_counts = vec![0];
        let mut previous_flag = None;
        let mut flags_ended = false;
        for word in arguments {
            if matched_counts.is_empty() || matched_counts.contains(&self.operands.len()) {
                break;
            }
            let flag_before = previous_flag.take();
            let at_start = matched_counts == [0];
            let is_before_git_subcommand = self.program == "git" && at_start;
            if is_before_git_subcommand && flag_before.is_some_and(|flag| GIT_VALUE_FLAGS.contains(&flag)) {
                continue;
            }
            // Cargo's toolchain argument, such as `+nightly`, is skipped like a flag.
            if !flags_ended && (is_flag(word) || (self.program == "cargo" && at_start && word.starts_with('+'))) {
                flags_ended = *word == "--";
                let may_take_value = is_flag(word) && !flags_ended && !word.contains('=');
                previous_flag = may_take_value.then_some(*word);
                continue;
            }
            // If the word is an operand, it must be the rule's next operand.
            let mut next_counts: Vec<usize> =
                matched_counts.iter().filter(|count| self.operands[**count] == *word).map(|count| count + 1).collect();
            // If the word is the value of the flag before it, every interpretation stays where it was.
            let may_be_value = flag_before.is_some() && on_ambiguity == OnAmbiguity::Match && !is_before_git_subcommand;
            if may_be_value {
                next_counts.extend(&matched_counts);
            }
            matched_counts = next_counts;
            matched_counts.sort_unstable();
            matched_counts.dedup();
        }
        matched_counts.contains(&self.operands.len())
    }

    /// Returns whether the command has `flag` or a synonym of it, anywhere before a `--`.
    fn has_flag(&self, flag: &str, arguments: &[&str]) -> bool {
        let given = || arguments.iter().take_while(|word| **word != "--").filter(|word| is_flag(word));
        let has_exactly = |flag: &str| {
            given().any(|word| match flag.strip_prefix('-').filter(|letter| letter.chars().count() == 1) {
                Some(letter) => !word.starts_with("--") && word[1..].contains(letter),
                None => word.strip_prefix(flag).is_some_and(|rest| rest.is_empty() || rest.starts_with('=')),
            })
        };
        let has_with_synonyms = |flag: &str| {
            let synonyms = SYNONYMS.iter().filter(|(program, flags)| *program == self.program && flags.contains(&flag));
            has_exactly(flag) || synonyms.flat_map(|(_, flags)| *flags).any(|synonym| has_exactly(synonym))
        };
        // A short word such as `-rf` may be several one-letter flags. A longer word such as `-delete` is always one
        // flag.
        let may_be_cluster = !flag.starts_with("--") && flag.len() <= 4;
        has_with_synonyms(flag)
            || (may_be_cluster && flag.chars().skip(1).all(|letter| has_with_synonyms(&format!("-{letter}"))))
    }
}

fn is_flag(word: &str) -> bool {
    word.len() > 1 && word.starts_with('-')
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use crate::policy::commands::invocation::Invocation;

    pub fn invocation(line: &str) -> Invocation {
        let argv = shell_words::split(line).unwrap();
        Invocation { path: argv[0].clone(), resolved: None, argv }
    }

    fn matches(rule: &str, invocation: &Invocation, on_ambiguity: OnAmbiguity) -> bool {
        invocation.forms().iter().any(|form| CommandRule::parse(rule).unwrap().matches(form, on_ambiguity))
    }

    #[track_caller]
    fn assert_rule(rule: &str, hits: &[&str], misses: &[&str]) {
        for line in hits {
            assert!(matches(rule, &invocation(line), OnAmbiguity::Match), "{rule} should match {line}");
        }
        for line in misses {
            assert!(!matches(rule, &invocation(line), OnAmbiguity::Match), "{rule} should not match {line}");
        }
    }

    #[test]
    fn operands_must_come_first_and_flags_may_be_anywhere() {
        assert_rule(
            "git push",
            &[
                "/usr/bin/git push",
                "git -C x push -f",
                "git -c a=b --no-pager push",
                "/usr/lib/git-core/git-push origin",
            ],
            &[
                "git stash push",
                "git commit -m push",
                "echo git push",
                "git -C push status",
                "git --no-pager log push",
                "git",
            ],
        );
        assert_rule(
            "rm -r",
            &["rm -rf x", "rm x -fr", "rm -R x", "rm --recursive x"],
            &["rm x", "rm -- -r", "rm --force x"],
        );
        assert_rule("rm -rf", &["rm -r -f x", "rm -fr x"], &["rm -r x"]);
        assert_rule("find -delete", &["find . -delete"], &["find . -depth -ls"]);
        assert_rule(
            "cargo publish",
            &["cargo +nightly publish", "cargo --color never publish"],
            &["cargo build publish"],
        );
    }

    #[test]
    fn a_rule_matches_a_script_or_module_that_an_interpreter_runs() {
        assert_rule(
            "pip install",
            &[
                "pip3 install x",
                "python3 -m pip install x",
                "python3.11 -Im pip install",
                "python -mpip install",
                "python /bin/pip install",
            ],
            &["pip list", "pipx install x", "python3 -c pip install", "python3 tool.py -m pip install"],
        );
        assert_rule("npm publish", &["node /lib/npm/bin/npm-cli.js publish"], &["npm run publish"]);
        assert_rule("./deploy.sh", &["sh -e deploy.sh prod"], &["sh -c 'cat deploy.sh'", "cat deploy.sh"]);
    }

    #[test]
    fn a_link_counts_as_its_target() {
        let link = Invocation { resolved: Some("/usr/bin/git".into()), ..invocation("./g push") };
        assert!(matches("git push", &link, OnAmbiguity::Match));
    }

    #[test]
    fn an_ambiguous_command_never_matches_an_allow_rule() {
        assert!(!matches("npm test", &invocation("npm -s exec test"), OnAmbiguity::NoMatch));
        assert!(matches("git status", &invocation("git -C x status"), OnAmbiguity::NoMatch));
        let disguised = Invocation { path: "/usr/bin/curl".into(), ..invocation("ls x") };
        assert!(!matches("ls", &disguised, OnAmbiguity::NoMatch));
    }

    #[test]
    fn rules_that_could_never_match_are_refused() {
        for rule in ["", "-r", "git push *", "a && b", "git 'push"] {
            assert!(CommandRule::parse(rule).is_err(), "{rule}");
        }
    }
}
