//! `lookalike eval`.

use std::io::Write;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use clap::Args;
use serde_json::json;

use super::options::Compute;
use super::output::{Output, printable};
use super::progress::Bar;
use crate::dataset::{Pairs, Set, feature_folder};
use crate::domain::{Error, Result};
use crate::eval::{Benchmark, Coder, Evaluation, match_pairs};
use crate::files::Replacement;
use crate::model::{self, Card, Model};

/// Measure how well a model's codes find pictures of the same class
///
/// A SET is a folder with a subfolder for each class, or a CSV file with the columns path,labels.
#[derive(Args)]
#[command(after_help = "Examples:
  lookalike eval --model shop.onnx --queries test/ --database sorted/ --report shop.html
  lookalike eval --model shop.onnx --pairs pairs.csv")]
pub struct Eval {
    /// A built-in model or an .onnx file
    #[arg(long, env = "LOOKALIKE_MODEL", default_value = model::DEFAULT, value_name = "NAME|FILE")]
    model: String,

    /// The pictures to look up
    #[arg(long, value_name = "SET", required_unless_present = "pairs")]
    queries: Option<PathBuf>,

    /// The pictures to look among [default: the other queries]
    #[arg(long, value_name = "SET")]
    database: Option<PathBuf>,

    /// Score the top N hits as well as the whole ranking
    #[arg(short, default_values = ["10", "100"], value_delimiter = ',', value_name = "N")]
    k: Vec<NonZeroUsize>,

    /// Also fit a linear classifier to the database's codes, and test it on the queries
    #[arg(long, requires = "database")]
    recognition: bool,

    /// Write a page with charts and example queries
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,

    /// Measure pair matching instead, on a CSV file with the columns first,second,similar
    #[arg(long, value_name = "CSV", conflicts_with_all = ["queries", "database", "k", "recognition", "report"])]
    pairs: Option<PathBuf>,

    /// Keep the backbone's features, so that other models on that backbone are scored in seconds
    #[arg(long)]
    cache: bool,

    #[command(flatten)]
    compute: Compute,
}

impl Eval {
    pub fn run(self, output: &Output) -> Result<()> {
        self.compute.on_its_threads(|| match (&self.queries, &self.pairs) {
            (Some(queries), _) => self.retrieve(queries, output),
            (_, Some(pairs)) => self.match_pairs(pairs, output),
            (None, None) => Err(Error::invalid("give --queries or --pairs")),
        })
    }

    fn retrieve(&self, queries: &Path, output: &Output) -> Result<()> {
        let queries = Set::open(queries)?;
        let database = self.database.as_deref().map_or_else(|| Ok(queries.clone()), Set::open)?;
        let benchmark = Benchmark::new(queries, database)?;
        let report = self.report.as_deref().map(Replacement::of).transpose()?;
        let (bar, depths) = (Bar::default(), Vec::from_iter(self.k.iter().map(|k| k.get())));
        let mut evaluation = benchmark.run(&self.coder(&bar)?, &depths, &bar)?;
        if self.recognition {
            evaluation.recognise();
        }
        if let Some(mut report) = report {
            report.write_all(evaluation.html()?.as_bytes())?;
            report.commit()?;
        }
        output.emit(&evaluation, || describe(&evaluation))
    }

    fn match_pairs(&self, pairs: &Path, output: &Output) -> Result<()> {
        let (pairs, bar) = (Pairs::open(pairs)?, Bar::default());
        let coder = self.coder(&bar)?;
        let matching = match_pairs(&pairs, &coder, &bar)?;
        let json = json!({"model": coder.card(), "matching": matching});
        output.emit(json, || format!("{}: {matching}.", title(coder.card())))
    }

    fn coder(&self, bar: &Bar) -> Result<Coder> {
        let cache = self.cache.then(feature_folder).transpose()?;
        let (options, limits) = (self.compute.options(), self.compute.limits());
        Coder::new(Model::load(&self.model, bar)?, cache.as_deref(), options, limits, bar)
    }
}

fn title(card: &Card) -> String {
    format!("{} ({}, {} bits)", printable(&card.name), printable(&card.method), card.bits)
}

fn describe(Evaluation { model, retrieval, bit_use, recognition, .. }: &Evaluation) -> String {
    let mut text = format!(
        "{}: {} queries against {} pictures\n\n{:16} Hamming  reranked\n",
        title(model),
        retrieval.queries,
        retrieval.database,
        ""
    );
    for (name, hamming, reranked) in retrieval.rows() {
        text += &format!("{name:16} {hamming:7.3}  {reranked:8.3}\n");
    }
    text += &format!("{:16} {:7.3}\n", "by chance", retrieval.chance);
    if let Some(accuracy) = recognition {
        text += &format!("{:16} {accuracy:7.3}\n", "recognition");
    }
    if retrieval.unanswerable > 0 {
        text +=
            &format!("\nQueries with no right answer, which score 0: {}.", retrieval.unanswerable);
    }
    text + &format!("\nBits: {bit_use}.")
}
