//! An evaluation as one HTML file, with its charts and pictures inside it.

use super::retrieval::RERANKED;
use super::{Evaluation, Retrieval, chart};
use crate::dataset::{Labels, Photo};
use crate::domain::Result;
use crate::html::{self, escape};
use crate::picture::Resize;

const EXAMPLES: usize = 8;
const HITS: usize = 10;
const LISTED_CLASSES: usize = 12;
const THUMBNAIL: Resize = Resize::Fit { side: 160 };

impl Evaluation {
    /// The page names files, but not their folders.
    pub fn html(&self) -> Result<String> {
        let (card, retrieval, bits) = (&self.model, &self.retrieval, &self.bit_use);
        let (hamming, reranked) = (&retrieval.hamming, &retrieval.reranked);
        let curves = [("reranked", reranked), ("hamming", hamming)]
            .map(|(class, scores)| (class, &scores.precision_by_recall[..]));
        Ok(format!(
            r#"{head}<header><h1>{name}</h1>
<p>{method}, {width} bits. {queries} queries against {database} pictures in {class_count} classes.</p></header>
<dl class="figures">{figures}</dl>
<main>
<section><h2>Precision against recall</h2>
<p>By <b class="hamming">Hamming distance</b> and <b class="reranked">reranked</b>. The dashes are a random ranking.</p>{curves}</section>
<section><h2>Bits</h2>
<p>Each should be set in half the codes. Balance {balance:.2}, correlation {correlation:.2}.</p>{shares}</section>
<section><h2>Scores</h2>
<p>Reranking reorders the nearest {RERANKED} by the query's real outputs.</p>{scores}</section>
<section><h2>Classes</h2>
<p>The mAP of each class's queries: the weakest first, and at most {LISTED_CLASSES}.</p><div class="classes">{classes}</div></section>
<section class="wide"><h2>Examples</h2>
<p>Queries evenly spaced from the best answered to the worst, with their average precision and nearest hits.</p>{examples}</section>
</main>
<footer>A hit is right if it shares a label with the query. Queries with no right answer, which score 0: {unanswerable}.
Model fingerprint {fingerprint}.</footer>
</html>
"#,
            name = escape(&card.name),
            method = escape(&card.method),
            fingerprint = escape(&card.fingerprint),
            head = html::head(
                &format!("{}: retrieval quality", card.name),
                include_str!("report.css")
            ),
            width = card.bits,
            queries = retrieval.queries,
            database = retrieval.database,
            class_count = self.classes.names().len(),
            unanswerable = retrieval.unanswerable,
            figures = self.figures(),
            curves = chart::precision_recall(&curves, retrieval.chance),
            balance = bits.balance,
            correlation = bits.correlation,
            shares = chart::bit_shares(&bits.shares),
            scores = scores(retrieval),
            classes = self.weakest_classes(),
            examples = self.examples()?,
        ))
    }

    fn figures(&self) -> String {
        let figure =
            |name: &str, value: String| format!("<div><dt>{name}</dt><dd>{value}</dd></div>");
        let score = |name: &str, value: f64| figure(name, format!("{value:.3}"));
        let scores = &self.retrieval.hamming;
        let top = scores.top.first();
        [
            Some(score("Mean average precision", scores.map)),
            top.map(|top| score(&format!("Precision in the top {}", top.k), top.precision)),
            Some(score("By chance", self.retrieval.chance)),
            self.recognition.map(|accuracy| score("Recognition accuracy", accuracy)),
            Some(figure("Distinct codes", self.bit_use.distinct_codes.to_string())),
        ]
        .into_iter()
        .flatten()
        .collect()
    }

    fn weakest_classes(&self) -> String {
        let mut totals = vec![(0.0, 0); self.classes.names().len()];
        for ((_, query), precision) in self.queries.iter().zip(&self.retrieval.by_query) {
            for &class in &query.entry.labels.0 {
                totals[class] = (totals[class].0 + precision, totals[class].1 + 1);
            }
        }
        let asked = self.classes.names().iter().zip(totals).filter(|(_, (_, count))| *count > 0);
        let mut means: Vec<_> = asked.map(|(name, (sum, n))| (name, sum / f64::from(n))).collect();
        means.sort_by(|a, b| a.1.total_cmp(&b.1));
        let row = |&(name, map): &(&String, f64)| {
            let (name, share) = (escape(name), 100.0 * map);
            format!(
                r#"<span>{name}</span><i style="--share:{share:.1}%"></i><span>{map:.3}</span>"#
            )
        };
        means.iter().take(LISTED_CLASSES).map(row).collect()
    }

    fn examples(&self) -> Result<String> {
        let mut queries: Vec<_> = self.queries.iter().zip(&self.retrieval.by_query).collect();
        queries.sort_by(|a, b| b.1.total_cmp(a.1));
        let database: Vec<_> = self.database.iter().map(|(_, entry)| entry).collect();
        let shown = EXAMPLES.min(queries.len());
        let mut html = String::new();
        for step in 0..shown {
            let ((photo, query), precision) =
                queries[step * (queries.len() - 1) / (shown - 1).max(1)];
            html += r#"<div class="example">"#;
            html +=
                &self.tile(photo, &query.entry.labels, "query", &format!("AP {precision:.2}"))?;
            for place in query.rank(&database).into_iter().take(HITS) {
                let (photo, hit) = &self.database[place];
                let right = hit.labels.similar(&query.entry.labels);
                let (class, mark) = if right { ("right", '✓') } else { ("wrong", '✗') };
                let caption = format!("{mark} distance {}", hit.code.distance(&query.entry.code));
                html += &self.tile(photo, &hit.labels, class, &caption)?;
            }
            html += "</div>";
        }
        Ok(html)
    }

    fn tile(&self, photo: &Photo, labels: &Labels, class: &str, caption: &str) -> Result<String> {
        let jpeg = photo.decode(&THUMBNAIL)?.to_jpeg(80);
        let names: Vec<_> =
            labels.0.iter().map(|&class| self.classes.names()[class].as_str()).collect();
        let names = escape(&names.join(", "));
        let file = photo.path.file_name().unwrap_or_default().to_string_lossy();
        let (picture, file) = (html::image(&jpeg, &file), escape(&file));
        Ok(format!(
            r#"<figure class="{class}" title="{file}: {names}">{picture}<figcaption><span>{caption}</span><span>{names}</span></figcaption></figure>"#
        ))
    }
}

fn scores(retrieval: &Retrieval) -> String {
    let row = |(name, hamming, reranked): (String, f64, f64)| {
        format!("<tr><th>{name}</th><td>{hamming:.3}</td><td>{reranked:.3}</td></tr>")
    };
    format!(
        r#"<table><thead><tr><th></th><th class="hamming">Hamming</th><th class="reranked">Reranked</th></tr></thead>{}</table>"#,
        retrieval.rows().map(row).collect::<String>()
    )
}
