//! The headings under which `checkrein --help` and the generated reference list the commands.

use clap::{Command, CommandFactory};

use super::Arguments;

/// A heading in the help, and the commands that are listed under it.
pub struct CommandGroup {
    pub heading: &'static str,
    command_names: &'static [&'static str],
}

/// Every visible command, in the order of the help. The commands for daily use come first.
pub const COMMAND_GROUPS: &[CommandGroup] = &[
    CommandGroup {
        heading: "Daily work",
        command_names: &[
            "open", "add", "run", "list", "show", "diff", "apply", "land", "undo", "verify", "retry", "discard",
        ],
    },
    CommandGroup { heading: "Answer an agent", command_names: &["gates", "approve", "deny", "answer", "resolve"] },
    CommandGroup { heading: "Get started", command_names: &["demo", "init", "doctor", "agents", "login"] },
    CommandGroup {
        heading: "Work with a run",
        command_names: &["attach", "sync", "say", "port", "log", "shell", "edit", "wait"],
    },
    CommandGroup {
        heading: "Control the queue",
        command_names: &["kill", "pause", "resume", "claims", "alarms", "watch", "shutdown"],
    },
    CommandGroup { heading: "Evidence", command_names: &["events", "replay", "export", "audit", "gc"] },
    CommandGroup { heading: "Learn from past runs", command_names: &["stats", "lessons", "notes", "trial"] },
    CommandGroup { heading: "Roles and config", command_names: &["roles", "explain", "trust", "validate", "generate"] },
    CommandGroup { heading: "Inside a sandbox", command_names: &["agent"] },
];

impl CommandGroup {
    /// Returns the definitions of the group's commands, which are subcommands of `program`.
    pub fn commands<'a>(&self, program: &'a Command) -> impl Iterator<Item = &'a Command> {
        self.command_names.iter().filter_map(|name| program.find_subcommand(name))
    }

    /// Renders the heading and its commands. clap does the layout, so the text is styled and wrapped like other help.
    fn render(&self, program: &Command, width: Option<usize>) -> String {
        let mut listing = Command::new("checkrein")
            .help_template("{all-args}")
            .subcommand_help_heading(self.heading)
            .disable_help_flag(true)
            .disable_help_subcommand(true);
        if let Some(width) = width {
            listing = listing.term_width(width);
        }
        for (position, command) in self.commands(program).enumerate() {
            listing = listing.subcommand(command.clone().display_order(position));
        }
        listing.render_help().ansi().to_string()
    }
}

/// Returns the definition of the command line, with a help text that lists the commands under their headings.
///
/// The help is wrapped at `width` columns, or at the terminal's width if that is `None`.
pub fn program_with_grouped_help(width: Option<usize>) -> Command {
    let mut program = Arguments::command();
    if let Some(width) = width {
        program = program.term_width(width);
    }
    // clap can put subcommands under only one heading, so the groups become fixed text in the help's template.
    let mut template = String::from("{about-with-newline}\n{usage-heading} {usage}\n\n");
    for group in COMMAND_GROUPS {
        template += &group.render(&program, width);
        template += "\n";
    }
    let style = program.get_styles().get_header();
    template += &format!("{style}Options:{style:#}\n{{options}}{{after-help}}");
    program.help_template(template)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn help_for(argument: &str) -> String {
        let parsed = program_with_grouped_help(Some(100)).try_get_matches_from(["checkrein", argument]);
        parsed.unwrap_err().to_string()
    }

    #[test]
    fn every_visible_command_is_in_exactly_one_group() {
        let program = Arguments::command();
        let mut visible: Vec<&str> =
            program.get_subcommands().filter(|command| !command.is_hide_set()).map(Command::get_name).collect();
        let mut grouped: Vec<&str> = COMMAND_GROUPS.iter().flat_map(|group| group.command_names).copied().collect();
        visible.sort_unstable();
        grouped.sort_unstable();
        assert_eq!(grouped, visible);
    }

    #[test]
    fn the_help_lists_the_commands_under_headings() {
        let help = help_for("--help");
        assert_eq!(help_for("-h"), help);
        assert_eq!(help_for("help"), help);
        insta::with_settings!({ prepend_module_to_snapshot => false, omit_expression => true }, {
            insta::assert_snapshot!("help", help);
        });
    }
}
