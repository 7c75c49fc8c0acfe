//! The command line. All subcommands but `run` and `check` are clients of a running agent.

mod serve;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::settings::Flags;

/// Service discovery, quotas and config files from Polaris, over local HTTP
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    run: Flags,
}

#[derive(Subcommand)]
enum Command {
    /// Run the agent; the default
    Run(Flags),
    /// Check the settings offline, and print the effective ones
    Check(Flags),
}

/// Runs the command line of this process. It is public for the binary's sake, and is not promised.
#[doc(hidden)]
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let outcome = match cli.command.unwrap_or(Command::Run(cli.run)) {
        Command::Run(flags) => serve::run(flags),
        Command::Check(flags) => serve::check(flags).map(|settings| print!("{settings}")),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("polaris-agent: {error}");
            ExitCode::FAILURE
        }
    }
}
