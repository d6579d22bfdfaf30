//! `checkrein generate`: makes completions, man pages, schemas and the reference from the definitions in the code.

use clap::{Arg, Command, CommandFactory};

use crate::cli::arguments::groups::COMMAND_GROUPS;
use crate::cli::arguments::{Arguments, GenerateCommand};
use crate::cli::output;
use crate::config::file::schema;
use crate::error::{ErrorContext, Result};

pub fn generate(command: GenerateCommand) -> Result<()> {
    let mut program = Arguments::command().disable_help_subcommand(true);
    match command {
        GenerateCommand::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut program, "checkrein", &mut script);
            output::bytes(&script)
        }
        GenerateCommand::Man { directory } => {
            program.build();
            use_help_synopsis(&mut program);
            std::fs::create_dir_all(&directory)
                .and_then(|()| clap_mangen::generate_to(program, &directory))
                .cannot(format_args!("write the pages to {}", directory.display()))
        }
        GenerateCommand::Schema { kind } => {
            output::bytes(format!("{:#}\n", schema::for_kind(&kind).unwrap_or_default().to_value()).as_bytes())
        }
        GenerateCommand::Reference => {
            program.build();
            output::bytes(reference(&program).as_bytes())
        }
    }
}

/// Gives each man page the usage line of `--help`. The generator's own synopsis leaves out the `--` before a command.
fn use_help_synopsis(command: &mut Command) {
    command.get_subcommands_mut().for_each(use_help_synopsis);
    let usage = usage_line(command);
    *command = std::mem::take(command).override_usage(usage);
}

/// Returns the usage line of `--help`, without its heading.
fn usage_line(command: &Command) -> String {
    command.clone().render_usage().to_string().trim_start_matches("Usage: ").into()
}

/// Renders the command reference as Markdown, with the same groups as the help.
fn reference(program: &Command) -> String {
    let mut page = String::from(
        "# Command reference\n\n`checkrein generate reference` writes this page. [Commands](commands.md) explains `T`, `-C DIR`, the exit statuses and the JSON.\n",
    );
    for group in COMMAND_GROUPS {
        page += &format!("\n## {}\n", group.heading);
        for command in group.commands(program) {
            append_section(&mut page, command);
        }
    }
    page
}

/// Appends the section for one command, followed by those for its visible subcommands.
fn append_section(page: &mut String, command: &Command) {
    let usage = usage_line(command);
    let about = command.get_about().unwrap_or_default();
    *page += &format!("\n### `{usage}`\n\n{about}.\n");

    let mut argument_list = String::new();
    for argument in command.get_arguments() {
        let is_listed = !argument.is_global_set() && !argument.is_hide_set() && argument.get_id() != "help";
        if is_listed && let Some(help) = argument.get_help() {
            argument_list += &format!("- `{argument}`: {help}{}\n", possible_values(argument));
        }
    }
    if !argument_list.is_empty() {
        *page += &format!("\n{argument_list}");
    }
    for subcommand in command.get_subcommands().filter(|subcommand| !subcommand.is_hide_set()) {
        append_section(page, subcommand);
    }
}

/// Lists the values that `argument` accepts, or returns an empty text if it has no fixed list.
fn possible_values(argument: &Arg) -> String {
    let values: Vec<_> = argument.get_possible_values().iter().map(|value| format!("`{}`", value.get_name())).collect();
    if values.is_empty() { String::new() } else { format!(" [possible values: {}]", values.join(", ")) }
}
