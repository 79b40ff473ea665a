//! The figures as two panels of bars, with a bar for each client in each row.

use crate::Measure;
use crate::support::shapes::Figures;

const LABELS: f64 = 200.0;
const PANEL: f64 = 300.0;
const BAR: f64 = 12.0;
const ROW: f64 = 4.0 * BAR;
const HEADING: f64 = 60.0;
/// A larger figure gets a bar of this length.
const LARGEST: f64 = 4.5;

const CLIENTS: [(&str, &str); 3] = [
    ("llm-tower, told nothing", "#1f6feb"),
    ("backon", "#e0913a"),
    ("backon + governor, told the limit", "#9aa4af"),
];
const PANELS: [(&str, Measure); 2] = [
    ("Calls for each request", |it| it.calls),
    ("Time, against an ideal client's", |it| it.time),
];

fn text(x: f64, y: f64, words: &str) -> String {
    format!(r#"<text x="{x:.0}" y="{y:.0}">{words}</text>"#)
}

/// With its label to the right of it.
fn bar(x: f64, y: f64, length: f64, colour: &str, label: &str) -> String {
    let height = BAR - 1.0;
    let label = text(x + length + 5.0, y + height - 1.0, label);
    format!(
        r#"<rect x="{x:.0}" y="{y:.0}" width="{length:.0}" height="{height}" fill="{colour}"/>{label}"#
    )
}

pub fn draw(rows: &[(&str, [Figures; 3])]) -> String {
    let width = LABELS + PANEL * PANELS.len() as f64;
    let height = HEADING + ROW * rows.len() as f64;
    let top_of = |row: usize| HEADING + ROW * row as f64;
    let mut parts = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="11">"#
        ),
        format!(r#"<rect width="{width}" height="{height}" fill="white"/>"#),
    ];
    for (client, (name, colour)) in CLIENTS.into_iter().enumerate() {
        parts.push(bar(LABELS + 170.0 * client as f64, 10.0, BAR, colour, name));
    }
    for (row, (name, _)) in rows.iter().enumerate() {
        parts.push(text(10.0, top_of(row) + 2.0 * BAR - 2.0, name));
    }
    for (panel, (title, measure)) in PANELS.into_iter().enumerate() {
        let left = LABELS + PANEL * panel as f64;
        parts.push(format!(
            r#"<g font-weight="bold">{}</g>"#,
            text(left, HEADING - BAR, title)
        ));
        for (row, (_, figures)) in rows.iter().enumerate() {
            for (client, figure) in figures.iter().map(measure).enumerate() {
                let length = figure.min(LARGEST) / LARGEST * (PANEL - 60.0);
                let top = top_of(row) + BAR * client as f64;
                parts.push(bar(
                    left,
                    top,
                    length,
                    CLIENTS[client].1,
                    &format!("{figure:.2}"),
                ));
            }
        }
    }
    parts.join("\n") + "\n</svg>\n"
}
