//! Guesses from a check's shell command which files belong to the check itself.

const INTERPRETERS: [&str; 9] = ["sh", "bash", "zsh", "python", "node", "ruby", "perl", "php", "bats"];
/// A word that contains one of these is taken to name a test.
const TEST_MARKERS: [&str; 4] = ["test", "check", "spec", "e2e"];

/// Returns the files and directories that make up the check `line`, relative to the project's root. They need not
/// exist. A path counts if it is named like a test, or if it is a script whose exit status alone decides the check. A
/// program whose output the check looks at is left out, because that is the program being built.
pub fn guess(line: &str) -> Vec<String> {
    let mut directory = String::new();
    let mut paths = Vec::new();
    for command in line.split([';', '\n']).flat_map(|part| part.split("&&")) {
        let words = command.split(|c: char| c.is_whitespace() || "'\"&|<>()=:".contains(c));
        let words: Vec<_> = words
            .map(|word| word.trim_start_matches("./").trim_end_matches('/'))
            .filter(|word| !word.is_empty())
            .collect();
        if let ["cd", inner] = words[..] {
            directory += &format!("{inner}/");
            continue;
        }
        let tests = words.iter().filter(|word| TEST_MARKERS.iter().any(|marker| word.to_lowercase().contains(marker)));
        // The shell's own `test` names no directory.
        let tests = tests.filter(|word| **word != "test" || words[0] != "test");
        let named = tests.flat_map(|word| python_modules(word).chain([(*word).to_owned()]));
        paths.extend(named.chain(deciding_script(command)).map(|path| format!("{directory}{path}")));
    }
    paths
}

/// Returns the script that `command` runs, unless its output is piped, captured or redirected.
fn deciding_script(command: &str) -> Option<String> {
    if command.contains(['|', '`', '>']) || command.contains("$(") {
        return None;
    }
    let words = shell_words::split(command).ok()?;
    let mut words = words.iter().skip_while(|word| word.contains('='));
    let program = words.next()?;
    let name = program.rsplit('/').next()?.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    let path = if INTERPRETERS.contains(&name) {
        words.find(|word| !word.starts_with('-'))?
    } else if program.contains('/') {
        program
    } else {
        return None;
    };
    Some(path.trim_start_matches("./").to_owned())
}

/// Returns the Python files that a dotted name may refer to. Every prefix is a candidate, because a class may follow
/// the module's name.
fn python_modules(word: &str) -> impl Iterator<Item = String> {
    word.match_indices('.').map(|(at, _)| &word[..at]).chain([word]).map(|module| module.replace('.', "/") + ".py")
}

#[cfg(test)]
mod tests {
    use super::guess;

    #[test]
    fn the_files_of_a_check_leave_out_the_program_that_it_tests() {
        for (line, file) in [
            ("pytest ./tests/a.py::one", "tests/a.py"),
            ("make && python3 -m unittest tests.b.Case", "tests/b.py"),
            ("python3 -m unittest discover -s tests/", "tests"),
            ("./verify.sh", "verify.sh"),
            ("PORT=1 python3.12 -u smoke.py a", "smoke.py"),
            ("cd acceptance && sh t.sh", "acceptance/t.sh"),
        ] {
            assert!(guess(line).contains(&file.into()), "{line}");
        }
        for line in
            ["grep x app.py", "python3 app.py | grep hi", "test \"$(./app.py)\" = hi", "./app.py > out; grep hi out"]
        {
            assert!(!guess(line).contains(&"app.py".into()), "{line}");
        }
    }
}
