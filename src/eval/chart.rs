//! The report's charts, as inline SVG that its style sheet colours.

const WIDTH: f64 = 460.0;
const HEIGHT: f64 = 300.0;
/// The plot's edges, which leave room for the labels.
const LEFT: f64 = 52.0;
const RIGHT: f64 = WIDTH - 12.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = HEIGHT - 42.0;
const TICKS: [f64; 5] = [0.0, 0.25, 0.5, 0.75, 1.0];

/// Curves of precision at evenly spaced recalls, each with the CSS class that draws it.
pub fn precision_recall(curves: &[(&str, &[f64])], chance: f64) -> String {
    let mut marks = level(chance);
    for tick in TICKS {
        marks += &format!(r#"<text x="{}" y="{}">{tick}</text>"#, x(tick), BOTTOM + 17.0);
    }
    for (class, precisions) in curves {
        let point = |(step, &precision): (usize, &f64)| {
            format!("{:.1},{:.1} ", x(step as f64 / precisions.len() as f64), y(precision))
        };
        let points: String = (1..).zip(*precisions).map(point).collect();
        marks += &format!(r#"<polyline class="{class}" points="{points}"/>"#);
    }
    frame("Recall", "Precision", &marks)
}

/// A bar for each bit, from one half to the share of codes in which it is set.
pub fn bit_shares(shares: &[f64]) -> String {
    let pitch = (RIGHT - LEFT) / shares.len() as f64;
    let bar = |(bit, &share): (usize, &f64)| {
        format!(
            r#"<rect x="{:.2}" y="{:.1}" width="{:.2}" height="{:.1}"><title>Bit {bit}: {share:.3}</title></rect>"#,
            LEFT + pitch * (bit as f64 + 0.12),
            y(share.max(0.5)),
            pitch * 0.76,
            (y(share) - y(0.5)).abs().max(1.0),
        )
    };
    let bars: String = shares.iter().enumerate().map(bar).collect();
    frame(&format!("Bits 0 to {}", shares.len() - 1), "Share set", &(bars + &level(0.5)))
}

fn frame(across: &str, up: &str, marks: &str) -> String {
    let rule = |tick: &f64| {
        let y = y(*tick);
        format!(
            r#"<path class="grid" d="M{LEFT},{y}H{RIGHT}"/><text class="tick" x="{}" y="{}">{tick}</text>"#,
            LEFT - 7.0,
            y + 4.0
        )
    };
    format!(
        r#"<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{up} against {across}">{}{marks}<text x="{}" y="{}">{across}</text><text transform="translate(11,{}) rotate(-90)">{up}</text></svg>"#,
        TICKS.iter().map(rule).collect::<String>(),
        x(0.5),
        HEIGHT - 5.0,
        y(0.5),
    )
}

fn level(value: f64) -> String {
    format!(r#"<path class="level" d="M{LEFT},{:.1}H{RIGHT}"/>"#, y(value))
}

fn x(share: f64) -> f64 {
    LEFT + share * (RIGHT - LEFT)
}

fn y(share: f64) -> f64 {
    BOTTOM - share * (BOTTOM - TOP)
}
