//! What is made from the definitions of the commands and of the files.

use clap::{Command, CommandFactory};

use crate::cli::arguments::{Arguments, Generated};
use crate::cli::output;
use crate::config::file::schema;
use crate::error::{ErrorContext, Result};

pub fn generate(wanted: Generated) -> Result<()> {
    let mut program = Arguments::command().disable_help_subcommand(true);
    match wanted {
        Generated::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut program, "checkrein", &mut script);
            output::bytes(&script)
        }
        Generated::Man { directory } => std::fs::create_dir_all(&directory)
            .and_then(|()| clap_mangen::generate_to(program, &directory))
            .cannot(format_args!("write the pages to {}", directory.display())),
        Generated::Schema { kind } => {
            output::bytes(format!("{:#}\n", schema::for_kind(&kind).unwrap_or_default().to_value()).as_bytes())
        }
        Generated::Reference => {
            program.build();
            let head = "# Command reference\n\nMade by `checkrein generate reference`. [Commands](commands.md) has `T`, `-C DIR`, the exit statuses and the JSON.\n";
            output::bytes((head.to_owned() + &sections(&program)).as_bytes())
        }
    }
}

fn sections(parent: &Command) -> String {
    let section = |command: &Command| {
        let usage = command.clone().render_usage().to_string();
        let (usage, about) = (usage.trim_start_matches("Usage: "), command.get_about().unwrap_or_default());
        let own =
            command.get_arguments().filter(|it| !it.is_global_set() && !it.is_hide_set() && it.get_id() != "help");
        let lines: String = own.filter_map(|it| Some(format!("- `{it}`: {}\n", it.get_help()?))).collect();
        let gap = if lines.is_empty() { "" } else { "\n" };
        format!("\n### `{usage}`\n\n{about}.\n{gap}{lines}{}", sections(command))
    };
    parent.get_subcommands().filter(|command| !command.is_hide_set()).map(section).collect()
}
