//! Redacts a trace event: masks known secrets and values that are labelled as secrets, and truncates long values.

use std::sync::LazyLock;

use a2a_host_domain::credentials::{is_natural_word, split_words};
use a2a_host_domain::secrets::{MASK, SecretMasker};
use regex::{Captures, Regex};
use serde_json::{Value, json};

/// Longer strings are truncated.
const MAX_STRING_BYTES: usize = 10_000;
/// Larger arrays and objects, such as a tool's arguments, are truncated.
const MAX_FIELD_BYTES: usize = 100_000;

/// A label that ends in one of these, ignoring case, has its value removed, if that is a literal.
const LABELS: &str = "(?i-u:token|authorization|api[-_]?key|password|secret|credentials?|private[-_]?key)";
/// Type names and keywords, which follow a label in source code.
const KEYWORDS: &str = "any await bool boolean bytes const dyn false impl int mut new nil none null number optional \
    required self str string text this true undefined value varchar";

#[expect(clippy::expect_used, reason = "the patterns are constant, and tested")]
static PATTERNS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
    let label = format!(r"(?<label>[?&]?[A-Za-z0-9_-]*{LABELS})");
    let separator = r#"["']?(?<separator>[ \t]*(?::=|=>|[=:])[ \t]*)"#;
    let quoted = r#"(?<quoted>"[^"\n]*"|'[^'\n]*')"#;
    let bare = r#"(?<scheme>(?i-u:bearer|basic) +)?(?<bare>[^ \t\r\n"'&,;=:][^ \t\r\n"'&,;]*)"#;
    [format!("{LABELS}$"), format!("{label}{separator}(?<value>{quoted}|{bare})")]
        .map(|pattern| Regex::new(&pattern).expect("a valid pattern"))
});

/// `trace` is an object.
pub(crate) fn redact(secrets: &SecretMasker, trace: &mut Value) {
    redact_value(secrets, trace);
    for field in trace.as_object_mut().into_iter().flat_map(|fields| fields.values_mut()) {
        let full_text = field.to_string();
        if full_text.len() > MAX_FIELD_BYTES {
            *field = json!({ "_truncated": true, "_original_size": full_text.len(), "preview": truncate_middle(&secrets.mask(&full_text)) });
        }
    }
}

fn redact_value(secrets: &SecretMasker, value: &mut Value) {
    let [key_pattern, text_pattern] = &*PATTERNS;
    match value {
        // Masked first, because truncation could leave half a secret.
        Value::String(text) => {
            *text = truncate_middle(&text_pattern.replace_all(&secrets.mask(text), redact_assignment))
        }
        Value::Array(items) => items.iter_mut().for_each(|item| redact_value(secrets, item)),
        Value::Object(fields) => {
            for (key, field) in fields {
                let is_literal = match &*field {
                    Value::Null | Value::Bool(_) => false,
                    Value::String(text) => !is_template(text),
                    _ => true,
                };
                if is_literal && key_pattern.is_match(key) && !is_cursor_label(key) {
                    *field = MASK.into();
                } else {
                    redact_value(secrets, field);
                }
            }
        }
        _ => {}
    }
}

fn redact_assignment(assignment: &Captures) -> String {
    let full_text = &assignment[0];
    match is_secret_assignment(assignment) {
        true => format!("{}{MASK}", &full_text[..full_text.len() - assignment["value"].len()]),
        false => full_text.into(),
    }
}

/// Whether the value after a label is a literal, and not source code that refers to one.
fn is_secret_assignment(assignment: &Captures) -> bool {
    let label = &assignment["label"];
    if is_cursor_label(label) {
        return false;
    }
    if let Some(quoted) = assignment.name("quoted") {
        let content = &quoted.as_str()[1..quoted.len() - 1];
        // In `input("Password: ") + other("x")` the first quote closes a string.
        return !is_template(content) && !content.starts_with([')', ',', ' ']);
    }
    let value = &assignment["bare"];
    if is_template(value) || value.starts_with(['(', '[', '`', '|', '\\']) {
        return false;
    }
    let expression = value.trim_start_matches(['*', '!']);
    let path_length =
        expression.find(['(', '[', '<', '{', ')', ']', '}', '`', '\\']).unwrap_or(expression.len());
    let (path, rest) = expression.split_at(path_length);
    let path = path.trim_end_matches(['.', ':', '?', '!']);
    if !is_identifier_path(path) {
        return true;
    }
    if rest.starts_with(['(', '[', '<', '{']) {
        return false;
    }
    // A query parameter, a command-line flag and an environment variable take only literals.
    let is_literal_syntax = &assignment["separator"] == "="
        && (label.starts_with(['?', '&', '-'])
            || !label.contains(|letter: char| letter.is_ascii_lowercase()));
    // Unlike a token or a key, a password may be a plain word.
    let lowercase = path.to_ascii_lowercase();
    let is_plain_password = label.to_ascii_lowercase().ends_with("password")
        && split_words(path).count() == 1
        && !["pass", "pw"].iter().any(|stem| lowercase.starts_with(stem) && !path.contains(char::is_numeric));
    let is_keyword = KEYWORDS.split(' ').any(|keyword| keyword == lowercase);
    !is_keyword && (is_literal_syntax || is_plain_password || assignment.name("scheme").is_some())
}

/// A pagination cursor, such as `nextPageToken`, grants no access.
fn is_cursor_label(label: &str) -> bool {
    split_words(label).any(|word| word.eq_ignore_ascii_case("page"))
        && !split_words(label).any(|word| word.eq_ignore_ascii_case("access"))
        && label.to_ascii_lowercase().ends_with("token")
}

/// Whether `text` is empty or only refers to a value: `$TOKEN`, `Bearer ${token}`, `{key}`, `<your key>`.
fn is_template(text: &str) -> bool {
    let text = text.trim_start_matches("Bearer").trim_start();
    match text.strip_prefix('$') {
        Some(variable) => {
            variable.starts_with(['{', '(']) || is_identifier_path(variable.trim_end_matches([')', '}']))
        }
        None => text.is_empty() || text == "%s" || text.starts_with(['{', '<']) && !text.contains('"'),
    }
}

/// Whether `text` is made of words, like `self.access_token` or `u32`. A generated key is not.
fn is_identifier_path(text: &str) -> bool {
    const MAX_ABBREVIATION_LETTERS: usize = 4;
    const MAX_DIGITS: usize = 2;
    let (word_count, letter_count) =
        split_words(text).fold((0, 0), |(words, letters), word| (words + 1, letters + word.len()));
    text.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
        && text
            .replace("->", ".")
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"_.:?!".contains(&byte))
        && text.bytes().filter(u8::is_ascii_digit).count() <= MAX_DIGITS
        && split_words(text).all(|word| word.len() <= MAX_ABBREVIATION_LETTERS || is_natural_word(word))
        && (word_count <= 2 || letter_count >= 3 * word_count)
}

/// Removes the middle, since a command's output ends with its result.
fn truncate_middle(text: &str) -> String {
    if text.len() <= MAX_STRING_BYTES {
        return text.into();
    }
    let head_end = text.floor_char_boundary(MAX_STRING_BYTES / 2);
    let tail_start = text.ceil_char_boundary(text.len() - MAX_STRING_BYTES / 2);
    format!("{}… [{} more bytes] …{}", &text[..head_end], tail_start - head_end, &text[tail_start..])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn apply_redaction(mut trace: Value) -> Value {
        redact(&SecretMasker::default(), &mut trace);
        trace
    }

    #[test]
    fn only_labelled_values_are_redacted() {
        for (text, expected) in [
            ("GET /?access_token=abc&page=2", "GET /?access_token=<redacted>&page=2"),
            ("-H 'Authorization: Bearer abc' -v", "-H 'Authorization: <redacted>' -v"),
            (r#"{"x-api-key": "a b", "n": 1}"#, r#"{"x-api-key": <redacted>, "n": 1}"#),
            ("DB_PASSWORD='é é' make", "DB_PASSWORD=<redacted> make"),
            ("if token == Token::End, max_tokens=5", "if token == Token::End, max_tokens=5"),
        ] {
            assert_eq!(apply_redaction(json!({ "text": text }))["text"], expected);
        }
        let keyed =
            apply_redaction(json!({ "in": [{ "accessToken": [1], "X-API-Key": "k", "inputTokens": 5 }] }));
        assert_eq!(keyed["in"][0], json!({ "accessToken": MASK, "X-API-Key": MASK, "inputTokens": 5 }));
    }

    #[test]
    fn source_code_is_unchanged() {
        for code in [
            "token = get_token()",
            "let token = self.lexer.next_token()?;",
            "const apiKey = process.env.OPENAI_API_KEY;",
            r#"api_key=os.environ["API_KEY"]"#,
            "client = Client(token=token, password=password)",
            "def login(password: str, token: Optional[str] = None):",
            "pub secret: Option<String>, token: u32,",
            "token := auth.NewToken(ctx)",
            "tokens.map(token => token.id)",
            "password = None",
            "self.password = new_password",
            "$token = $this->token;",
            r#"export GITHUB_TOKEN=$(gh auth token) API_KEY="$API_KEY" SECRET=${SECRET}"#,
            r#"curl -H "Authorization: Bearer $TOKEN""#,
            r#"{"Authorization": f"Bearer {token}", "password": ""}"#,
            "token: ${{ secrets.GITHUB_TOKEN }}",
            r#"getpass("Password: ") or exit("no password")"#,
            "SyntaxError: unexpected token: identifier",
            "GET /files?pageToken=CiAKGjBpNDd2",
        ] {
            assert_eq!(apply_redaction(json!({ "text": code }))["text"], code);
        }
        let fields = json!({ "secret": false, "token": null, "apiKey": "${KEY}", "nextPageToken": "Cg0x" });
        assert_eq!(apply_redaction(fields.clone()), fields);
    }

    #[test]
    fn literal_values_are_redacted() {
        for (prefix, literal) in [
            ("token = ", r#""abc""#),
            ("token := ", r#""abc""#),
            ("'password' => ", "'abc'"),
            ("token = ", "ghp_16C7e42F292c6912E7710c838347Ae178B4a"),
            ("api_key: ", "sk-abcdefgh"),
            ("secret: ", "wJalrXUtnFEMIbPxRfiCY"),
            ("token: ", "eyJhbGciOiJIUzI1NiJ9.e30.c2ln"),
            ("password: ", "swordfish"),
            ("password = ", "hunter2"),
            ("password=", "aB3$x(9!"),
            ("password: ", "$2b$10$N9qo8uLOickgx2ZMRZoMye"),
            ("SERVICE_TOKEN=", "letmein"),
            ("login --api-token=", "letmein"),
        ] {
            let trace = apply_redaction(json!({ "text": format!("{prefix}{literal}") }));
            assert_eq!(trace["text"], format!("{prefix}{MASK}"), "{literal}");
        }
    }

    #[test]
    fn long_strings_and_large_arrays_are_truncated() {
        let trace = apply_redaction(json!({ "long": "é".repeat(6000), "many": vec!["0123456789"; 10_000] }));
        assert_eq!(trace["long"], format!("{0}… [2000 more bytes] …{0}", "é".repeat(2500)));
        assert_eq!(
            (&trace["many"]["_truncated"], &trace["many"]["_original_size"]),
            (&json!(true), &json!(130_001))
        );
        assert!(trace.to_string().len() < 3 * MAX_STRING_BYTES);
    }
}
