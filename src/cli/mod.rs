//! The command line: a file for each command, and a few for what they share.

mod add;
mod backup;
mod bench;
mod cluster;
mod collection;
mod compact;
mod demo;
mod doctor;
mod duplicates;
mod encode;
mod eval;
mod items;
mod logging;
mod matching;
mod model;
mod network;
mod options;
mod output;
mod progress;
mod search;
mod serve;
mod signals;
mod target;
#[cfg(feature = "train")]
mod train;
mod transfer;
mod verdict;
mod walking;

use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use output::{Output, printable};

use crate::domain::Result;
use crate::files::Temporary;

/// Image search with learned binary codes and exact Hamming ranking
#[derive(Parser)]
#[command(version, max_term_width = 100, after_help = "Start with: lookalike demo")]
struct Cli {
    /// Print JSON Lines on standard output
    #[arg(long, global = true, help_heading = "Output")]
    json: bool,

    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Demo(demo::Demo),
    Serve(Box<serve::Serve>),
    Add(add::Add),
    Search(search::Search),
    Match(matching::Match),
    Duplicates(duplicates::Duplicates),
    Encode(encode::Encode),
    Get(items::Get),
    List(items::List),
    SetAttributes(items::SetAttributes),
    Delete(items::Delete),
    /// Make, show and delete collections
    #[command(subcommand, visible_alias = "collections")]
    Collection(collection::CollectionCommand),
    /// Give a collection a second name, which can be moved atomically
    #[command(subcommand)]
    Alias(collection::AliasCommand),
    /// Import, export and describe models
    #[command(subcommand)]
    Model(model::ModelCommand),
    #[cfg(feature = "train")]
    Train(train::Train),
    Eval(eval::Eval),
    Import(transfer::Import),
    Export(transfer::Export),
    Backup(backup::Backup),
    Restore(backup::Restore),
    Verify(backup::Verify),
    Compact(compact::Compact),
    Doctor(doctor::Doctor),
    Bench(bench::Bench),
    /// Print the script that makes a shell complete these commands
    #[command(after_help = "Examples:\n  source <(lookalike completions bash)\n  \
                            lookalike completions fish > ~/.config/fish/completions/lookalike.fish")]
    Completions {
        shell: clap_complete::Shell,
    },
}

pub fn main() -> ExitCode {
    signals::finish_stopping();
    let Cli { json, command } = Cli::parse();
    let output = Output::new(json);
    let runtime = tokio::runtime::Runtime::new().map_err(Into::into);
    let outcome = runtime.and_then(|runtime| runtime.block_on(command.run(&output)));
    // A thread that was left behind, such as a stopped server's download, may still own some.
    Temporary::take_all().iter().for_each(|path| Temporary::remove(path));
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        // The reader has all that it wants, as `head` does.
        Err(_) if output.is_closed() => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {}", printable(error.message()));
            ExitCode::FAILURE
        }
    }
}

impl Command {
    async fn run(self, output: &Output) -> Result<()> {
        if matches!(self, Self::Serve(_)) {
            // A server drains its calls on the other two.
            signals::stop_on(&[libc::SIGHUP])?;
        } else {
            signals::stop_on(&signals::STOPS)?;
            logging::Logging::start_for_command()?;
        }
        match self {
            Self::Demo(command) => command.run(output).await,
            Self::Serve(command) => command.run().await,
            Self::Add(command) => command.run(output).await,
            Self::Search(command) => command.run(output).await,
            Self::Match(command) => command.run(output).await,
            Self::Duplicates(command) => command.run(output).await,
            Self::Encode(command) => command.run(output).await,
            Self::Get(command) => command.run(output).await,
            Self::List(command) => command.run(output).await,
            Self::SetAttributes(command) => command.run(output).await,
            Self::Delete(command) => command.run(output).await,
            Self::Collection(command) => command.run(output).await,
            Self::Alias(command) => command.run(output).await,
            Self::Model(command) => command.run(output),
            #[cfg(feature = "train")]
            Self::Train(command) => command.run(output),
            Self::Eval(command) => command.run(output),
            Self::Import(command) => command.run(output).await,
            Self::Export(command) => command.run(output).await,
            Self::Backup(command) => command.run(output).await,
            Self::Restore(command) => command.run(output).await,
            Self::Compact(command) => command.run(output).await,
            Self::Bench(command) => command.run(output).await,
            Self::Doctor(command) => command.run(output).await,
            Self::Verify(command) => command.run(output),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "lookalike", &mut script);
                Ok(Write::write_all(&mut &*output, &script)?)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_has_an_example() {
        let mut commands = vec![Cli::command()];
        while let Some(command) = commands.pop() {
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            let name = command.get_name();
            assert!(command.has_subcommands() || help.contains(name), "{name}");
            commands.extend(command.get_subcommands().cloned());
        }
    }
}
