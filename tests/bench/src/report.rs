//! Markdown tables, printed a row at a time.

use std::time::Duration;

/// Starts a table. The first column names the row, and the others are right-aligned.
pub fn print_table_header(columns: &[&str]) {
    println!("\n| {} |\n|---|{}", columns.join(" | "), "--:|".repeat(columns.len() - 1));
}

macro_rules! row {
    ($($cell:expr),+ $(,)?) => {
        println!("| {} |", [$($cell.to_string()),+].join(" | "))
    };
}
pub(crate) use row;

/// Formats `time` in milliseconds with about three significant digits.
pub fn format_ms(time: Duration) -> String {
    let ms = time.as_secs_f64() * 1e3;
    let decimals = [100.0, 10.0, 1.0].iter().filter(|limit| ms < **limit).count();
    format!("{ms:.decimals$} ms")
}

pub fn format_ratio(time: Duration, baseline: Duration) -> String {
    format!("{:.2}x", time.div_duration_f64(baseline))
}

pub fn format_verdict(target: &str, is_met: bool) -> String {
    format!("{target}: {}", if is_met { "met" } else { "**missed**" })
}
