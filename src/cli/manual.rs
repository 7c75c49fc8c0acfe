//! Shell completions and man pages, from the same definitions as the help.

use std::path::PathBuf;

use clap::{Args, CommandFactory};
use clap_complete::Shell;

use super::{Cli, Failure, Outcome, output};

/// Print a shell's completion script
#[derive(Args)]
#[command(after_help = "Example:\n  source <(polaris-agent completions bash)")]
pub(super) struct Completions {
    shell: Shell,
}

impl Completions {
    pub fn run(self) -> Outcome {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "polaris-agent", &mut script);
        output::document(&String::from_utf8_lossy(&script))
    }
}

/// Write a man page for each subcommand
#[derive(Args)]
pub(super) struct Man {
    /// An existing folder
    folder: PathBuf,
}

impl Man {
    pub fn run(self) -> Outcome {
        clap_mangen::generate_to(Cli::command(), &self.folder).map_err(|error| {
            Failure::other(format!("cannot write to {}: {error}", self.folder.display()))
        })
    }
}
