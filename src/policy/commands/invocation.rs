//! The commands that one exec amounts to.

/// A program about to run.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Invocation {
    /// The path as the caller gave it.
    pub path: String,
    /// The same file, with links followed.
    pub resolved: Option<String>,
    pub argv: Vec<String>,
}

/// One way to read an invocation: `python3 -m pip install` is also `pip install`.
#[derive(Debug, Clone, PartialEq)]
pub struct Reading<'a> {
    pub program: &'a str,
    pub arguments: Vec<&'a str>,
    /// The caller chose this name freely, so it may hold a command back and never let one through.
    pub claimed: bool,
}

const SHELLS: [&str; 7] = ["sh", "bash", "dash", "zsh", "ash", "ksh", "fish"];

impl Invocation {
    /// As typed, with no file behind it.
    pub fn of(argv: Vec<String>) -> Self {
        Self { path: argv.first().cloned().unwrap_or_default(), resolved: None, argv }
    }

    pub fn program(&self) -> &str {
        file_name(&self.path)
    }

    pub fn arguments(&self) -> &[String] {
        self.argv.get(1..).unwrap_or_default()
    }

    fn real_program(&self) -> &str {
        file_name(self.resolved.as_deref().unwrap_or(&self.path))
    }

    /// Whether it only starts other programs, each of which is judged in its turn.
    pub fn is_launcher(&self) -> bool {
        let launches = |name: &str| SHELLS.contains(&name) || matches!(name, "env" | "checkrein");
        launches(self.program())
            && (launches(self.real_program()) || matches!(self.real_program(), "busybox" | "coreutils"))
    }

    pub fn readings(&self) -> Vec<Reading<'_>> {
        let arguments: Vec<&str> = self.arguments().iter().map(String::as_str).collect();
        let claimed_name = self.argv.first().map_or("", |name| file_name(name));
        let mut readings: Vec<Reading<'_>> = Vec::new();
        for (program, claimed) in [(self.program(), false), (self.real_program(), false), (claimed_name, true)] {
            if readings.iter().all(|known| known.program != program) {
                let direct = Reading { program, arguments: arguments.clone(), claimed };
                readings.extend(direct.inner());
                readings.push(direct);
            }
        }
        readings
    }
}

impl<'a> Reading<'a> {
    /// The command that this one stands for: a git helper, a Python module or an interpreter's script.
    fn inner(&self) -> Option<Self> {
        let with = |program: &'a str, arguments: Vec<&'a str>| Some(Self { program, arguments, claimed: self.claimed });
        if let Some(subcommand) = self.program.strip_prefix("git-") {
            return with("git", [&[subcommand], &self.arguments[..]].concat());
        }
        let python = is_version_of(self.program, "python");
        if !python && !SHELLS.contains(&self.program) && !matches!(self.program, "node" | "ruby" | "perl") {
            return None;
        }
        let mut rest = self.arguments.iter().copied();
        while let Some(word) = rest.next() {
            let letters = word.strip_prefix('-').filter(|letters| !letters.starts_with('-'));
            match letters {
                Some("W" | "X") if python => drop(rest.next()),
                Some(letters) if python && !letters.starts_with(['W', 'X']) && letters.contains('m') => {
                    let attached =
                        letters.split_once('m').map(|(_, module)| module).filter(|module| !module.is_empty());
                    return with(attached.or_else(|| rest.next())?, rest.collect());
                }
                Some(letters) if letters.ends_with('c') || (letters == "e" && !SHELLS.contains(&self.program)) => {
                    return None;
                }
                _ if word.starts_with('-') => {}
                _ => return with(file_name(word), rest.collect()),
            }
        }
        None
    }
}

/// Whether `name` is `program`, perhaps with a version (`pip3.11`) or as its package ships it (`npm-cli.js`).
pub fn is_version_of(name: &str, program: &str) -> bool {
    name.strip_prefix(program).is_some_and(|suffix| {
        matches!(suffix, "-cli.js" | ".js" | ".cjs") || suffix.chars().all(|c| c.is_ascii_digit() || c == '.')
    })
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

pub fn is_shell(name: &str) -> bool {
    SHELLS.contains(&name)
}
