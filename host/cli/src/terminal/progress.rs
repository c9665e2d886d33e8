//! Progress bars and spinners.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

pub async fn with_spinner<T>(label: &str, future: impl Future<Output = T>) -> T {
    let _spinner = create_progress_bar(&format!("{label} {{spinner}} {{elapsed}}"));
    future.await
}

/// The bar is drawn only on a terminal, and is cleared when it is dropped.
pub fn create_progress_bar(template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_spinner());
    let bar = ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear);
    bar.tick();
    bar.enable_steady_tick(Duration::from_millis(100));
    bar
}
