use std::path::PathBuf;

use clap::Subcommand;

use crate::config::file::schema;

#[derive(Subcommand)]
pub enum Generated {
    /// Print the completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Write checkrein.1, and a page for each command, into a directory
    Man {
        #[arg(value_name = "DIR")]
        directory: PathBuf,
    },
    /// Print the JSON schema of one kind of TOML file
    Schema {
        #[arg(value_parser = schema::KINDS)]
        kind: String,
    },
    /// Print every command and flag as Markdown
    Reference,
}
