//! One command rule: a program, then leading operands, with flags anywhere.

use super::invocation::{Reading, file_name, is_version_of};

#[derive(Debug, Clone)]
pub struct CommandRule {
    program: String,
    operands: Vec<String>,
    flags: Vec<String>,
}

/// Whether the word after an unknown flag may be taken as its value. Doubt holds a command back,
/// and never lets one through.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Doubt {
    Matches,
    Fails,
}

/// All of git's own options that take a separate value, so that git leaves no doubt.
const GIT_VALUE_FLAGS: [&str; 8] =
    ["-C", "-c", "--git-dir", "--work-tree", "--namespace", "--config-env", "--super-prefix", "--attr-source"];

const SYNONYMS: [(&str, &[&str]); 3] =
    [("rm", &["-r", "-R", "--recursive"]), ("rm", &["-f", "--force"]), ("git", &["-f", "--force"])];

impl CommandRule {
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

    pub fn specificity(&self) -> usize {
        self.operands.len() + self.flags.len()
    }

    pub fn matches(&self, reading: &Reading<'_>, doubt: Doubt) -> bool {
        is_version_of(reading.program, &self.program)
            && (doubt == Doubt::Matches || !reading.claimed)
            && self.flags.iter().all(|flag| self.has_flag(flag, &reading.arguments))
            && self.leads(&reading.arguments, doubt)
    }

    /// Whether the rule's operands are the first of the command's.
    fn leads(&self, arguments: &[&str], doubt: Doubt) -> bool {
        // Each way to read the words so far, as the number of the rule's operands that it has met.
        let mut met = vec![0];
        let mut previous_flag = None;
        let mut flags_ended = false;
        for word in arguments {
            if met.is_empty() || met.contains(&self.operands.len()) {
                break;
            }
            let before = previous_flag.take();
            let at_start = met == [0];
            let git_option = self.program == "git" && at_start;
            if git_option && before.is_some_and(|flag| GIT_VALUE_FLAGS.contains(&flag)) {
                continue;
            }
            if !flags_ended && (is_flag(word) || (self.program == "cargo" && at_start && word.starts_with('+'))) {
                flags_ended = *word == "--";
                previous_flag = Some(*word).filter(|flag| is_flag(flag) && !flags_ended && !flag.contains('='));
                continue;
            }
            let advanced = met.iter().filter(|count| self.operands[**count] == *word).map(|count| count + 1);
            let may_be_value = before.is_some() && doubt == Doubt::Matches && !git_option;
            met = advanced.chain(met.iter().copied().filter(|_| may_be_value)).collect();
            met.sort_unstable();
            met.dedup();
        }
        met.contains(&self.operands.len())
    }

    fn has_flag(&self, flag: &str, arguments: &[&str]) -> bool {
        let given = || arguments.iter().take_while(|word| **word != "--").filter(|word| is_flag(word));
        let spelled = |flag: &str| {
            given().any(|word| match flag.strip_prefix('-').filter(|letter| letter.chars().count() == 1) {
                Some(letter) => !word.starts_with("--") && word[1..].contains(letter),
                None => word.strip_prefix(flag).is_some_and(|rest| rest.is_empty() || rest.starts_with('=')),
            })
        };
        let meant = |flag: &str| {
            let synonyms = SYNONYMS.iter().filter(|(program, flags)| *program == self.program && flags.contains(&flag));
            spelled(flag) || synonyms.flat_map(|(_, flags)| *flags).any(|synonym| spelled(synonym))
        };
        // `-rf` is two flags, and `-delete` is one.
        let cluster = !flag.starts_with("--") && flag.len() <= 4;
        meant(flag) || (cluster && flag.chars().skip(1).all(|letter| meant(&format!("-{letter}"))))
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

    fn matches(rule: &str, invocation: &Invocation, doubt: Doubt) -> bool {
        invocation.readings().iter().any(|reading| CommandRule::parse(rule).unwrap().matches(reading, doubt))
    }

    #[track_caller]
    fn assert_rule(rule: &str, hits: &[&str], misses: &[&str]) {
        for line in hits {
            assert!(matches(rule, &invocation(line), Doubt::Matches), "{rule} should match {line}");
        }
        for line in misses {
            assert!(!matches(rule, &invocation(line), Doubt::Matches), "{rule} should not match {line}");
        }
    }

    #[test]
    fn operands_lead_and_flags_go_anywhere() {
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
    fn interpreters_are_seen_through() {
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
        assert!(matches("git push", &link, Doubt::Matches));
    }

    #[test]
    fn doubt_never_lets_a_command_through() {
        assert!(!matches("npm test", &invocation("npm -s exec test"), Doubt::Fails));
        assert!(matches("git status", &invocation("git -C x status"), Doubt::Fails));
        let disguised = Invocation { path: "/usr/bin/curl".into(), ..invocation("ls x") };
        assert!(!matches("ls", &disguised, Doubt::Fails));
    }

    #[test]
    fn rules_that_could_never_match_are_refused() {
        for rule in ["", "-r", "git push *", "a && b", "git 'push"] {
            assert!(CommandRule::parse(rule).is_err(), "{rule}");
        }
    }

    #[test]
    fn a_fuzzed_rule_that_lets_through_would_also_hold_back() {
        let seeds: [&[u8]; 5] = [
            b"git push -f|/usr/lib/git-push -C x --force=1 -- a",
            b"rm -rf|rm -r 'a b' -f",
            b"pip install|python3.11 -W x -Impip -q install",
            b"cargo publish|cargo +nightly --color never publish",
            b"./a.sh b|sh -e ./a.sh \"b\"",
        ];
        crate::fuzz::run(&seeds, |input, _| {
            let text = String::from_utf8_lossy(input);
            let (rule, line) = text.split_once('|').unwrap_or((&text, &text));
            let (Ok(rule), invocation) =
                (CommandRule::parse(rule), Invocation::of(line.split(' ').map(Into::into).collect()))
            else {
                return;
            };
            for reading in invocation.readings() {
                assert!(!rule.matches(&reading, Doubt::Fails) || rule.matches(&reading, Doubt::Matches));
            }
        });
    }
}
