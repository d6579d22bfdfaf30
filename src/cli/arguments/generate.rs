//! The subcommands of `checkrein generate`.

use std::path::PathBuf;

use clap::Subcommand;

use crate::config::file::schema;

#[derive(Subcommand)]
pub enum GenerateCommand {
    /// Print the tab completion script for a shell
    Completions {
        /// The shell to print the script for
        shell: clap_complete::Shell,
    },
    /// Write the man pages into a directory: checkrein.1, and one page for each command
    Man {
        /// The directory to write to. It is created if needed
        #[arg(value_name = "DIR")]
        directory: PathBuf,
    },
    /// Print the JSON schema of one kind of TOML file
    Schema {
        /// The kind of file
        #[arg(value_parser = schema::KINDS)]
        kind: String,
    },
    /// Print every command and flag as Markdown
    Reference,
}
