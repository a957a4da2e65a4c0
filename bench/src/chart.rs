//! The main figures as bars, each panel to its own linear scale.

use crate::{
    options::Workload,
    results::{Metric, Results, Row, median, range},
    subject::Subject,
};

const PANELS: [(Workload, Metric); 10] = [
    (Workload::Cache, Metric::Peak),
    (Workload::Cache, Metric::Cpu),
    (Workload::Create, Metric::Peak),
    (Workload::Create, Metric::Cpu),
    (Workload::Create, Metric::Writes),
    (Workload::Create, Metric::Wall),
    (Workload::Edit, Metric::Cpu),
    (Workload::Restart, Metric::Cpu),
    (Workload::Churn, Metric::Cpu),
    (Workload::LatencyBacklog, Metric::Wall),
];
const PANEL_WIDTH: usize = 460;
const LABEL_WIDTH: f64 = 135.0;
const BAR_WIDTH: f64 = 210.0;
const ROW: usize = 20;
const MARGIN: usize = 16;

pub(crate) fn svg(results: &Results) -> String {
    let panels: Vec<_> = PANELS.iter().filter_map(|&(workload, metric)| results.of(workload, metric).last()).collect();
    let panel_height = ROW * (2 + panels.iter().map(|panel| panel.values.len()).max().unwrap_or(0));
    let (width, height) = (2 * PANEL_WIDTH + MARGIN, panels.len().div_ceil(2) * panel_height + 2 * MARGIN);

    let mut lines = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12">"#
        ),
        r#"<rect width="100%" height="100%" fill="white"/>"#.into(),
    ];
    for (nth, panel @ Row { workload, size, metric, .. }) in panels.into_iter().enumerate() {
        let (x, y) = (MARGIN + nth % 2 * PANEL_WIDTH, MARGIN + nth / 2 * panel_height);
        let objects = if workload.is_on_pods() { "Pods" } else { "primaries" };
        lines.push(format!(r#"<g transform="translate({x} {y})">"#));
        lines
            .push(format!(r#"<text y="12" font-weight="bold">{workload}, {size} {objects}: {}</text>"#, metric.unit()));
        lines.extend(bars(panel));
        lines.push("</g>".into());
    }
    let legend = "Shorter is better. Bars are medians and lines are ranges. Ratios are to trimtab.";
    lines.push(format!(r#"<text x="{MARGIN}" y="{}" fill="dimgray">{legend}</text>"#, height - MARGIN));
    lines.join("\n") + "\n</svg>\n"
}

fn bars(panel: &Row) -> impl Iterator<Item = String> {
    let longest = panel.values.values().map(|values| range(values).1).fold(f64::MIN_POSITIVE, f64::max);
    let length = move |value: f64| value / longest * BAR_WIDTH;
    panel.values.iter().enumerate().flat_map(move |(row, (&subject, values))| {
        let (top, (low, high)) = (ROW * (row + 1), range(values));
        let (middle, baseline) = (top + 7, top + 11);
        let (bar, from, to) = (length(median(values)), LABEL_WIDTH + length(low), LABEL_WIDTH + length(high));
        let fill = if subject == Subject::Trimtab { "#0b6bcb" } else { "#b4bcc6" };
        let mut figure = panel.metric.show(median(values));
        figure.extend(panel.ratio(subject).map(|ratio| format!(" ({ratio:.1}×)")));
        [
            format!(r#"<text y="{baseline}">{subject}</text>"#),
            format!(r#"<rect x="{LABEL_WIDTH}" y="{top}" width="{bar:.1}" height="14" fill="{fill}"/>"#),
            format!(r#"<path d="M{from:.1} {middle}H{to:.1}" stroke="black"/>"#),
            format!(r#"<text x="{:.1}" y="{baseline}">{figure}</text>"#, to + 6.0),
        ]
    })
}
