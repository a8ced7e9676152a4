//! What the one-file reports share. They run no script and fetch nothing.

use base64::prelude::{BASE64_STANDARD, Engine};

/// Everything before the body.
pub fn head(title: &str, style: &str) -> String {
    format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{}</title>
<style>{}{style}</style>
"#,
        escape(title),
        include_str!("html.css")
    )
}

pub fn image(jpeg: &[u8], description: &str) -> String {
    let (description, data) = (escape(description), BASE64_STANDARD.encode(jpeg));
    format!(r#"<img alt="{description}" src="data:image/jpeg;base64,{data}">"#)
}

/// Safe between tags and inside a double-quoted attribute.
pub fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
