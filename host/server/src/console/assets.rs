//! The console's static files. They are public, because all data that the page shows comes from authenticated
//! routes.

use axum::extract::Path;
use axum::response::{IntoResponse, Response};
use http::header::{self, HeaderName};

use crate::http::responses::create_not_found;

/// No Trusted Types policy is allowed, so the browser refuses to turn any string into markup or script.
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
                      img-src 'self' blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
                      require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! embed_files {
    ($($name:literal)*) => { &[$(($name, include_str!(concat!("../../console/", $name)))),*] };
}

const FILES: &[(&str, &str)] = embed_files!(
    "icon.svg" "base.css" "conversation.css" "views.css"
    "api.js" "app.js" "backends.js" "chat.js" "composer.js" "diff.js" "dom.js" "format.js" "inline.js"
    "markdown.js" "parts.js" "plots.js" "plugins.js" "question.js" "sign-in.js" "task.js" "tasks.js"
    "timeline.js" "traces.js"
);

pub async fn get_page() -> Response {
    create_response("text/html; charset=utf-8", include_str!("../../console/index.html"))
}

pub async fn get_file(Path(requested_name): Path<String>) -> Response {
    let Some((name, text)) = FILES.iter().find(|(name, _)| *name == requested_name) else {
        return create_not_found("The console has no such file");
    };
    let content_type = match name.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    create_response(content_type, text)
}

fn create_response(content_type: &'static str, text: &'static str) -> Response {
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
        (header::CACHE_CONTROL, "no-cache"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (HeaderName::from_static("cross-origin-opener-policy"), "same-origin"),
    ];
    (headers, text).into_response()
}
