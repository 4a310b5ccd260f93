//! The ratios to a peer by class, printed and written into a Markdown page.

use std::{collections::BTreeSet, path::Path};

use anyhow::{Context, Result};

use super::row::{Row, Summary};
use crate::files;

const CONVOLUTIONS: [&str; 4] = ["wide", "narrow", "transposed", "depthwise"];

/// Each class with its rows, then the convolutions if there are other rows too, and then all.
fn classes(rows: &[Row]) -> impl Iterator<Item = (&str, Vec<&Row>)> {
    let names = BTreeSet::from_iter(rows.iter().map(|row| &row.class[..]));
    let members = |name| (name, rows.iter().filter(|row| row.class == name).collect());
    let convolutions =
        Vec::from_iter(rows.iter().filter(|row| CONVOLUTIONS.contains(&&row.class[..])));
    let are_some = (1..rows.len()).contains(&convolutions.len());
    let totals = are_some.then_some(("convolutions", convolutions)).into_iter();
    names.into_iter().map(members).chain(totals).chain([("all", rows.iter().collect())])
}

fn summary(rows: &[&Row], ratio: fn(&Row) -> Option<f64>) -> Option<Summary> {
    Summary::of(rows.iter().copied().filter_map(ratio))
}

pub fn print(peer: &str, rows: &[Row]) {
    println!("\nagainst {peer}:");
    for (class, rows) in classes(rows) {
        match summary(&rows, Row::ratio) {
            Some(summary) => println!("{class:12} {summary}"),
            None => println!("{class:12} the peer has no time"),
        }
        if let Some(summary) = summary(&rows, Row::compiled_ratio) {
            println!("{:12} {summary}", "  compiled");
        }
        if let Some(summary) = summary(&rows, Row::device_ratio) {
            println!("{:12} {summary}", "  on device");
        }
    }
}

/// Puts the table called `name` into a page, which is made if need be.
pub fn write(page: &Path, name: &str, rows: &[Row]) -> Result<()> {
    let text = if page.exists() { files::read(page)? } else { Vec::new() };
    let text =
        String::from_utf8(text).with_context(|| format!("{} is not UTF-8", page.display()))?;
    let mut table = String::from("| Class | Mean | Least | Rows |\n|---|---:|---:|---:|\n");
    for (class, rows) in classes(rows) {
        if let Some(Summary { mean, least, rows }) = summary(&rows, Row::ratio) {
            table += &format!("| {class} | {mean:.2} | {least:.2} | {rows} |\n");
        }
    }
    files::write(page, with_table(&text, name, &table).as_bytes())
}

/// Replaces the table under the comment with this name, or else adds both at the end.
fn with_table(page: &str, name: &str, table: &str) -> String {
    let comment = format!("<!-- {name} -->");
    let Some((before, rest)) = page.split_once(&comment) else {
        return format!("{page}\n{comment}\n{table}");
    };
    let after = rest.split_inclusive('\n').skip(1).skip_while(|line| line.starts_with('|'));
    format!("{before}{comment}\n{table}{}", String::from_iter(after))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_replaces_its_namesake_alone() {
        let page = with_table("Title\n", "first", "| 1 |\n| 2 |\n") + "\nProse\n";
        let page = with_table(&page, "second", "| 3 |\n");
        assert_eq!(
            with_table(&page, "first", "| 4 |\n"),
            "Title\n\n<!-- first -->\n| 4 |\n\nProse\n\n<!-- second -->\n| 3 |\n"
        );
    }
}
