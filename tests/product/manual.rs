//! The examples in the manual.

use crate::support::*;

as_root_and_as_user!(each_file_is_valid, each_command_line_is_understood);

macro_rules! pages {
    ($($name:literal),+) => { [$(($name, include_str!(concat!("../../", $name, ".md")))),+] };
}

const PAGES: [(&str, &str); 16] = pages!(
    "README",
    "sample-tasks/README",
    "docs/actions",
    "docs/agents",
    "docs/commands",
    "docs/console",
    "docs/day",
    "docs/evidence",
    "docs/install",
    "docs/lessons",
    "docs/models",
    "docs/queue",
    "docs/review",
    "docs/roles",
    "docs/rounds",
    "docs/tasks"
);

fn blocks(language: &str) -> Vec<(&'static str, &'static str)> {
    let of = |(page, text): (&'static str, &'static str)| {
        text.split("```")
            .skip(1)
            .step_by(2)
            .filter_map(move |block| Some((page, block.strip_prefix(language)?.strip_prefix('\n')?)))
    };
    PAGES.into_iter().flat_map(of).collect()
}

fn each_file_is_valid(world: &World) {
    let all = blocks("toml");
    assert!(all.len() > 20);
    for (page, text) in all {
        let first = text.lines().next().unwrap();
        let named = first.split([' ', ':']).find(|word| word.starts_with("roles/") || word.starts_with("agents/"));
        let file = match named {
            Some(name) => name,
            _ if first.contains("config.toml") || first == "[notify]" => "config.toml",
            _ if page == "docs/roles" => "roles/own.toml",
            _ if text.contains("goal =") => "task.toml",
            _ => "project.toml",
        };
        world.write(file, text);
        world.checkrein(&["validate", file]);
    }
}

/// The words before `--help` are read first, so a wrong one is refused. What the commands do has its own tests.
fn each_command_line_is_understood(world: &World) {
    let lines: Vec<_> = blocks("sh")
        .into_iter()
        .flat_map(|(_, text)| text.lines())
        .filter_map(|line| line.strip_prefix("checkrein "))
        .collect();
    assert!(lines.len() > 20);
    for line in lines {
        let words = shell_words::split(line).unwrap();
        let words = words.iter().map(String::as_str).take_while(|word| !matches!(*word, "--" | ">"));
        let ran = world.try_checkrein(&words.chain(["--help"]).collect::<Vec<_>>());
        // A search takes `--help` for one more word, and then misses its sandbox.
        assert!(ran.code == 0 || ran.err.contains("inside its sandbox"), "{line}: {ran:?}");
    }
}
