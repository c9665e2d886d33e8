//! Formats Markdown and numbers for reports.

pub const UNKNOWN: &str = "unknown";

/// Joins the non-empty paragraphs with blank lines.
pub fn paragraphs<'a>(paragraphs: impl IntoIterator<Item = &'a str>) -> String {
    paragraphs.into_iter().filter(|paragraph| !paragraph.is_empty()).collect::<Vec<_>>().join("\n\n")
}

/// Formats a Markdown table. Returns an empty string if there are no rows.
pub fn table<const N: usize>(headers: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let format_row = |cells: [String; N]| {
        let cells = cells.map(|cell| cell.replace('|', "\\|").replace(char::is_control, " "));
        format!("| {} |", cells.join(" | "))
    };
    let rows: Vec<_> = rows.into_iter().map(format_row).collect();
    if rows.is_empty() {
        return String::new();
    }
    format!("{}\n|{}\n{}", format_row(headers.map(String::from)), "---|".repeat(N), rows.join("\n"))
}

/// Formats `amount` with four decimals, or with up to nine if it is below $0.001.
pub fn usd(amount: Option<f64>) -> String {
    match amount {
        None => UNKNOWN.into(),
        Some(amount) if amount == 0.0 || amount >= 0.001 => format!("${amount:.4}"),
        Some(amount) => format!("${}", rounded(amount, 9)),
    }
}

pub fn rounded(number: f64, decimals: i32) -> f64 {
    // Adding zero turns the -0 of an empty sum into 0.
    (number * 10_f64.powi(decimals)).round() / 10_f64.powi(decimals) + 0.0
}

pub fn or_unknown(value: Option<impl ToString>) -> String {
    value.map_or_else(|| UNKNOWN.into(), |value| value.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nonzero_amount_is_never_formatted_as_zero() {
        let formatted = [None, Some(0.0), Some(0.000_012), Some(1.5)].map(usd);
        assert_eq!(formatted, ["unknown", "$0.0000", "$0.000012", "$1.5000"]);
    }

    #[test]
    fn table_cells_are_escaped() {
        assert_eq!(table(["A"], [["x|y\nz".into()]]), "| A |\n|---|\n| x\\|y z |");
    }
}
