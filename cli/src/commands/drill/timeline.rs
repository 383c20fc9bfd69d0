//! A drill as one HTML page, which loads nothing and runs no script.

use picket_coordinator::report::word;

use super::verdict::Outcome;

const STYLE: &str = include_str!("timeline.css");

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

struct Axis {
    from: f64,
    to: f64,
}

impl Axis {
    /// It begins just before the fault, however long the first writer had run by then.
    fn of(outcome: &Outcome) -> Self {
        let steps = outcome.steps.iter().map(|step| step.seconds);
        let last = steps.clone().chain(outcome.writers.iter().map(|span| span.last_seconds)).fold(1.0, f64::max);
        Self { from: steps.fold(0.0, f64::min) - last / 10.0, to: last * 1.03 }
    }

    fn percent(&self, seconds: f64) -> f64 {
        ((seconds - self.from) / (self.to - self.from)).clamp(0.0, 1.0) * 100.0
    }

    fn bar(&self, class: &str, from: f64, to: f64) -> String {
        let (left, right) = (self.percent(from), self.percent(to));
        format!(r#"<i class="{class}" style="left:{left:.2}%;width:{:.2}%"></i>"#, right - left)
    }

    fn ticks(&self) -> String {
        let gaps = [1, 2, 5, 10, 30, 60, 120, 300, 600];
        let gap = gaps.into_iter().find(|gap| self.to - self.from <= f64::from(gap * 6)).unwrap_or(1200);
        let ticks = (0..).map(|count| f64::from(count * gap)).take_while(|seconds| *seconds <= self.to);
        ticks.map(|seconds| format!(r#"<b style="left:{:.2}%">{seconds}</b>"#, self.percent(seconds))).collect()
    }
}

fn row(seconds: &str, name: &str, track: &str, detail: &str) -> String {
    let (name, detail) = (escape(name), escape(detail));
    format!("<tr><td>{seconds}</td><th>{name}</th><td><div>{track}</div></td><td>{detail}</td></tr>\n")
}

pub fn render(outcome: &Outcome) -> String {
    let (axis, mut rows) = (Axis::of(outcome), String::new());
    for (index, span) in outcome.writers.iter().enumerate() {
        let mut track = axis.bar("writes", span.first_seconds, span.last_seconds);
        let mut detail = format!("{} writes acknowledged", span.acknowledged);
        let next = outcome.writers.get(index + 1).filter(|_| outcome.two_writers == Some(true));
        if let Some(next) = next.filter(|next| next.first_seconds < span.last_seconds) {
            track += &axis.bar("overlap", next.first_seconds, span.last_seconds);
            detail += &format!("; it wrote on while {} had the volume", next.node);
        }
        rows += &row("", &format!("writer on {}", span.node), &track, &detail);
    }
    let mut before = None;
    for step in &outcome.steps {
        let wait = axis.bar("wait", before.replace(step.seconds).unwrap_or(step.seconds), step.seconds);
        let dot = axis.bar(if step.step == "alarm" { "dot overlap" } else { "dot" }, step.seconds, step.seconds);
        rows += &row(&format!("{:.1}", step.seconds), &step.step, &(wait + &dot), &step.detail);
    }
    let sentences: String = outcome.sentences().iter().map(|text| format!("<p>{}</p>\n", escape(text))).collect();
    let Outcome { epoch, storage_class, started_at, .. } = outcome;
    let (title, verdict, ticks) = (escape(&outcome.title()), word(&outcome.verdict), axis.ticks());
    let version = env!("CARGO_PKG_VERSION");
    format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title>
<style>{STYLE}</style>
<h1 class="{verdict}">{title}</h1>
{sentences}<main><table>
<thead><tr><th>seconds</th><th>step</th><th><div>{ticks}</div></th><th>detail</th></tr></thead>
<tbody>
{rows}</tbody>
</table></main>
<footer>Epoch {epoch}, on a volume of {storage_class}. Begun at {started_at}, by Picket {version}.
Times are on the drill's own clock.</footer>
</html>
"#
    )
}

#[cfg(test)]
mod tests {
    use super::{
        super::{journal::Step, verdict::Verdict},
        *,
    };

    #[test]
    fn what_a_device_said_stays_text() {
        let said = r#"<script>"&"#.to_owned();
        let page = render(&Outcome {
            verdict: Verdict::Unfinished,
            findings: vec![said.clone()],
            node: "n1".parse().unwrap(),
            epoch: 1,
            storage_class: "fast".parse().unwrap(),
            started_at: String::new(),
            two_writers: None,
            lost_writes: None,
            failover_seconds: None,
            steps: vec![Step { step: said.clone(), seconds: 0.0, detail: said }],
            writers: Vec::new(),
            left: Vec::new(),
            timeline: None,
        });
        assert_eq!(page.matches("&lt;script&gt;&quot;&amp;").count(), 3);
        assert!(!page.contains("<script") && !page.contains("NaN"), "{page}");
    }
}
