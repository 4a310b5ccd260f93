//! A chart of how many times as fast as the peer each layer is.

use anyhow::{Context, Result};
use plotters::prelude::*;

use super::row::{Row, Summary};
use crate::bench::Pass;

const LINE: u32 = 15;
const PASSES: [(Pass, RGBColor); 2] =
    [(Pass::Forward, RGBColor(0, 114, 178)), (Pass::Backward, RGBColor(230, 159, 0))];

/// An SVG with a bar from 1 for each row that the peer has a time for.
pub fn draw(rows: &[Row], peer: &str) -> Result<String> {
    let raced: Vec<_> = rows.iter().filter_map(|row| Some((row, row.ratio()?.log2()))).collect();
    let summary =
        Summary::of(rows.iter().filter_map(Row::ratio)).context("the peer has no time to chart")?;
    let mut layers: Vec<&str> = raced.iter().rev().map(|(row, _)| &row.name[..]).collect();
    layers.dedup();
    let (least, most) = raced.iter().fold((-1.0, 1.0), |(least, most), &(_, doublings)| {
        (doublings.floor().min(least), doublings.ceil().max(most))
    });

    let mut svg = String::new();
    {
        let canvas = SVGBackend::with_string(&mut svg, (800, 130 + LINE * layers.len() as u32))
            .into_drawing_area();
        canvas.fill(&WHITE)?;
        let canvas = canvas.titled(&format!("Against {peer}: {summary}"), ("sans-serif", 20))?;
        let mut chart = ChartBuilder::on(&canvas)
            .caption(&raced[0].0.device, ("sans-serif", 15))
            .margin(12)
            .x_label_area_size(40)
            .y_label_area_size(170)
            .build_cartesian_2d(least..most, -0.5..layers.len() as f64 - 0.5)?;
        let layer_at = |&line: &f64| layers.get(line as usize).filter(|_| line.fract() == 0.0);
        chart
            .configure_mesh()
            .disable_y_mesh()
            .max_light_lines(0)
            .x_labels((most - least) as usize + 1)
            .x_label_formatter(&|doublings| format!("{}x", doublings.exp2()))
            .x_desc("the peer's time over ours")
            .y_labels(layers.len() + 1)
            .y_label_formatter(&|line| layer_at(line).map_or_else(String::new, ToString::to_string))
            .draw()?;
        for ((pass, colour), side) in PASSES.into_iter().zip([0.42, -0.42]) {
            let bars =
                raced.iter().filter(|(row, _)| row.pass == pass).filter_map(|&(row, doublings)| {
                    let line = layers.iter().position(|&name| name == row.name)? as f64;
                    Some(Rectangle::new([(0.0, line), (doublings, line + side)], colour.filled()))
                });
            let key = move |(x, y)| Rectangle::new([(x, y - 4), (x + 14, y + 4)], colour.filled());
            chart.draw_series(bars)?.label(pass.to_string()).legend(key);
        }
        chart
            .configure_series_labels()
            .position(SeriesLabelPosition::UpperRight)
            .background_style(WHITE)
            .draw()?;
        canvas.present()?;
    }
    Ok(svg)
}
