//! Which files a check's shell line is made of, as far as its words tell.

const INTERPRETERS: [&str; 9] = ["sh", "bash", "zsh", "python", "node", "ruby", "perl", "php", "bats"];
const MARKS: [&str; 4] = ["test", "check", "spec", "e2e"];

/// Paths from the project's root, of files or directories that need not exist: a script whose exit status alone decides,
/// and whatever is named like a test. A program whose output is looked at is what is being built.
pub fn of(line: &str) -> Vec<String> {
    let (mut directory, mut all) = (String::new(), Vec::new());
    for command in line.split([';', '\n']).flat_map(|part| part.split("&&")) {
        let words = command.split(|c: char| c.is_whitespace() || "'\"&|<>()=:".contains(c));
        let words: Vec<_> =
            words.map(|word| word.trim_start_matches("./").trim_end_matches('/')).filter(|it| !it.is_empty()).collect();
        if let ["cd", inner] = words[..] {
            directory += &format!("{inner}/");
            continue;
        }
        let tests = words.iter().filter(|word| MARKS.iter().any(|mark| word.to_lowercase().contains(mark)));
        // The shell's own `test` names no directory.
        let tests = tests.filter(|word| **word != "test" || words[0] != "test");
        let named = tests.flat_map(|word| modules(word).chain([(*word).to_owned()]));
        all.extend(named.chain(script(command)).map(|path| format!("{directory}{path}")));
    }
    all
}

fn script(command: &str) -> Option<String> {
    let words =
        shell_words::split(command).ok().filter(|_| !command.contains(['|', '`', '>']) && !command.contains("$("))?;
    let mut words = words.iter().skip_while(|word| word.contains('='));
    let program = words.next()?;
    let name = program.rsplit('/').next()?.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    let path = match INTERPRETERS.contains(&name) {
        true => words.find(|word| !word.starts_with('-'))?,
        false => Some(program).filter(|program| program.contains('/'))?,
    };
    Some(path.trim_start_matches("./").to_owned())
}

/// Python's are named with dots, and a class may follow.
fn modules(word: &str) -> impl Iterator<Item = String> {
    word.match_indices('.').map(|(at, _)| &word[..at]).chain([word]).map(|it| it.replace('.', "/") + ".py")
}

#[cfg(test)]
mod tests {
    use super::of;

    #[test]
    fn a_check_names_its_files_and_not_what_it_tries() {
        for (line, file) in [
            ("pytest ./tests/a.py::one", "tests/a.py"),
            ("make && python3 -m unittest tests.b.Case", "tests/b.py"),
            ("python3 -m unittest discover -s tests/", "tests"),
            ("./verify.sh", "verify.sh"),
            ("PORT=1 python3.12 -u smoke.py a", "smoke.py"),
            ("cd acceptance && sh t.sh", "acceptance/t.sh"),
        ] {
            assert!(of(line).contains(&file.into()), "{line}");
        }
        for line in
            ["grep x app.py", "python3 app.py | grep hi", "test \"$(./app.py)\" = hi", "./app.py > out; grep hi out"]
        {
            assert!(!of(line).contains(&"app.py".into()), "{line}");
        }
    }
}
