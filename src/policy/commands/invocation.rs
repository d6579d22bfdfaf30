//! Describes a program that is about to start, and lists the commands that it is equivalent to.
//!
//! A rule on `pip install` should also match `python3 -m pip install`, so rules are matched against each equivalent
//! form.

/// A program that is about to start, with its arguments.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Invocation {
    /// The program's path, as the caller gave it.
    pub path: String,
    /// The program's path with all symlinks resolved, if that is known.
    pub resolved: Option<String>,
    pub argv: Vec<String>,
}

/// One form in which rules see an invocation. For example, `python3 -m pip install` also has the form `pip install`.
#[derive(Debug, Clone, PartialEq)]
pub struct CommandForm<'a> {
    pub program: &'a str,
    pub arguments: Vec<&'a str>,
    /// Whether the program's name comes only from `argv[0]`. The caller can choose that name freely, so such a form can
    /// match a rule that asks or denies, but never a rule that allows.
    pub is_from_argv0: bool,
}

const SHELLS: [&str; 7] = ["sh", "bash", "dash", "zsh", "ash", "ksh", "fish"];

impl Invocation {
    /// Builds an invocation from a command's words alone, without looking for the program's file.
    pub fn from_argv(argv: Vec<String>) -> Self {
        Self { path: argv.first().cloned().unwrap_or_default(), resolved: None, argv }
    }

    /// Returns the program's file name.
    pub fn program(&self) -> &str {
        file_name(&self.path)
    }

    /// Returns the arguments after the program's name.
    pub fn arguments(&self) -> &[String] {
        self.argv.get(1..).unwrap_or_default()
    }

    /// Returns the program's file name after symlinks are resolved.
    fn real_program(&self) -> &str {
        file_name(self.resolved.as_deref().unwrap_or(&self.path))
    }

    /// Returns whether the program only starts other programs, as a shell does. Each of those programs is judged
    /// separately.
    pub fn is_launcher(&self) -> bool {
        let launches = |name: &str| SHELLS.contains(&name) || matches!(name, "env" | "checkrein");
        launches(self.program())
            && (launches(self.real_program()) || matches!(self.real_program(), "busybox" | "coreutils"))
    }

    /// Returns every form in which rules should see this invocation.
    pub fn forms(&self) -> Vec<CommandForm<'_>> {
        let arguments: Vec<&str> = self.arguments().iter().map(String::as_str).collect();
        let argv0 = self.argv.first().map_or("", |name| file_name(name));
        let mut forms: Vec<CommandForm<'_>> = Vec::new();
        for (program, is_from_argv0) in [(self.program(), false), (self.real_program(), false), (argv0, true)] {
            if forms.iter().all(|known| known.program != program) {
                let direct = CommandForm { program, arguments: arguments.clone(), is_from_argv0 };
                if let Some(inner) = direct.underlying_command() {
                    forms.push(inner);
                }
                forms.push(direct);
            }
        }
        forms
    }
}

impl<'a> CommandForm<'a> {
    /// Returns the command that this one stands for, if it is a git helper such as `git-push`, a Python module, or an
    /// interpreter that runs a script.
    fn underlying_command(&self) -> Option<Self> {
        let form = |program: &'a str, arguments: Vec<&'a str>| {
            Some(Self { program, arguments, is_from_argv0: self.is_from_argv0 })
        };
        if let Some(subcommand) = self.program.strip_prefix("git-") {
            return form("git", [&[subcommand], &self.arguments[..]].concat());
        }
        let is_python = is_name_of_program(self.program, "python");
        if !is_python && !SHELLS.contains(&self.program) && !matches!(self.program, "node" | "ruby" | "perl") {
            return None;
        }
        let mut rest = self.arguments.iter().copied();
        while let Some(word) = rest.next() {
            let letters = word.strip_prefix('-').filter(|letters| !letters.starts_with('-'));
            match letters {
                // Python's -W and -X take the next word as their value.
                Some("W" | "X") if is_python => {
                    rest.next();
                }
                // Python's -m runs a module, whose name is either attached or the next word.
                Some(letters) if is_python && !letters.starts_with(['W', 'X']) && letters.contains('m') => {
                    let attached =
                        letters.split_once('m').map(|(_, module)| module).filter(|module| !module.is_empty());
                    return form(attached.or_else(|| rest.next())?, rest.collect());
                }
                // With -c or -e the code is on the command line, so there is no script.
                Some(letters) if letters.ends_with('c') || (letters == "e" && !SHELLS.contains(&self.program)) => {
                    return None;
                }
                _ if word.starts_with('-') => {}
                _ => return form(file_name(word), rest.collect()),
            }
        }
        None
    }
}

/// Returns whether `name` is `program`, possibly with a version (`pip3.11`) or a script's suffix (`npm-cli.js`).
pub fn is_name_of_program(name: &str, program: &str) -> bool {
    name.strip_prefix(program).is_some_and(|suffix| {
        matches!(suffix, "-cli.js" | ".js" | ".cjs") || suffix.chars().all(|c| c.is_ascii_digit() || c == '.')
    })
}

/// Returns the last component of `path`.
pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Returns whether `name` is the file name of a shell.
pub fn is_shell(name: &str) -> bool {
    SHELLS.contains(&name)
}
