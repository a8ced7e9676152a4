//! `lookalike compact`.

use clap::Args;
use serde_json::json;

use super::output::Output;
use super::target::{Missing, Target};
use crate::domain::Result;

/// Erase deleted and replaced items from the files now, and give their space back
#[derive(Args)]
#[command(after_help = "Example:\n  lookalike compact --server http://127.0.0.1:50051")]
pub struct Compact {
    #[command(flatten)]
    target: Target,
}

impl Compact {
    pub async fn run(self, output: &Output) -> Result<()> {
        self.target.connect(Missing::Fail).await?.compact().await?;
        output.emit(json!({"compacted": true}), || "Deleted data has left the files.".to_owned())
    }
}
