//! The plot of where the time goes: a bar for each benchmark, cut at each step.
//!
//! The totals differ by hundreds of times, so each bar has a scale of its own.

use super::rows::{STEPS, Unit};

/// A benchmark's name, and the time of each step that it has.
pub type Timeline<'a> = (&'a str, [Option<f64>; STEPS.len()]);

/// Okabe and Ito's, which the colour-blind can tell apart.
const COLOURS: [&str; STEPS.len()] = ["#bbbbbb", "#e69f00", "#56b4e9", "#009e73", "#f0e442", "#cc79a7", "#d55e00"];
const LEFT: f64 = 120.0;
const BAR: f64 = 700.0;
const WIDTH: f64 = 900.0;
const TOP: f64 = 64.0;
const ROW: f64 = 30.0;
/// A narrower part has no room for its number.
const LABELLED: f64 = 46.0;

/// `None` if there is nothing to draw.
pub fn draw(timelines: &[Timeline]) -> Option<String> {
    timelines.first()?;
    let height = TOP + ROW * timelines.len() as f64 + 4.0;
    let mut parts = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="12">"#
        ),
        block(0.0, 0.0, WIDTH, height, "white"),
        text(10.0, 20.0, "start", "Median time that leads up to each step. Each bar has its own scale."),
    ];
    for (index, ((_, words), colour)) in STEPS.iter().zip(COLOURS).enumerate() {
        let x = 10.0 + index as f64 * 126.0;
        parts.extend([block(x, 34.0, 12.0, 12.0, colour), text(x + 17.0, 44.0, "start", words)]);
    }
    for (row, (name, times)) in timelines.iter().enumerate() {
        let (y, total) = (TOP + ROW * row as f64, times.iter().flatten().copied().fold(f64::EPSILON, f64::max));
        parts.push(text(LEFT - 8.0, y + 15.0, "end", name));
        let mut reached: f64 = 0.0;
        for (time, colour) in times.iter().zip(COLOURS).filter_map(|(time, colour)| Some(((*time)?, colour))) {
            let span = (time - reached).max(0.0);
            let (x, width) = (LEFT + BAR * reached / total, BAR * span / total);
            parts.push(block(x, y, width, 22.0, colour));
            if width >= LABELLED {
                parts.push(text(x + width / 2.0, y + 15.0, "middle", &Unit::Seconds.show(span)));
            }
            reached += span;
        }
        parts.push(text(LEFT + BAR + 8.0, y + 15.0, "start", &Unit::Seconds.show(total)));
    }
    Some(parts.join("\n") + "\n</svg>\n")
}

fn block(x: f64, y: f64, width: f64, height: f64, colour: &str) -> String {
    format!(r#"<rect x="{x:.1}" y="{y:.1}" width="{width:.1}" height="{height:.1}" fill="{colour}"/>"#)
}

fn text(x: f64, y: f64, anchor: &str, words: &str) -> String {
    let words = words.replace('&', "&amp;").replace('<', "&lt;");
    format!(r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}">{words}</text>"#)
}
