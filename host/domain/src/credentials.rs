//! Heuristics that distinguish a credential from ordinary text, by its name and by its value.

/// A name that has a word with one of these suffixes holds a credential: `API_KEY`, `PGPASSWORD`.
const CREDENTIAL_SUFFIXES: [&str; 11] = [
    "auth",
    "authentication",
    "authorization",
    "cookie",
    "credential",
    "key",
    "passphrase",
    "passwd",
    "password",
    "secret",
    "token",
];
/// Abbreviations that match only as the last of several words: `DB_PASS` and `GITHUB_PAT`, but not `PWD`.
const CREDENTIAL_ABBREVIATIONS: [&str; 3] = ["pass", "pat", "pwd"];
/// A name that ends in one of these describes a credential and does not hold it: `AUTH_TYPE`, `TOKEN_URL`.
const ATTRIBUTE_WORDS: &str = "account algorithm audience dir directory domain email enabled endpoint env expiry \
    file format host hostname issuer lifetime limit login method mode name path port provider realm region \
    scheme scope scopes server sock socket tenant timeout ttl type uri url user username version";
/// Word pairs that name no credential, although one of their words usually does.
const NON_CREDENTIAL_PAIRS: [[&str; 2]; 8] = [
    ["cache", "key"],
    ["client", "id"],
    ["max", "tokens"],
    ["output", "tokens"],
    ["partition", "key"],
    ["project", "key"],
    ["public", "key"],
    ["tenant", "id"],
];
const AUTHORIZATION_SCHEMES: [&str; 3] = ["basic", "bearer", "token"];

/// The words of the dummy keys that servers without authentication are given: `sk-no-key-required`.
const PLACEHOLDER_WORDS: &str = "a abc123 ai any anything api apikey applicable auth can be care change cpp does \
    doesnt dont dummy empty example fake goes here ignore ignored is it key llama llm lm local matter me model n \
    need needed no none not ollama open openai placeholder real replace required server sk string studio test \
    the token unused use used value vllm whatever works your";
const MAX_WORD_LETTERS: usize = 13;
const MAX_CONSONANT_RUN: usize = 4;

fn contains_word(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed.eq_ignore_ascii_case(word))
}

/// The runs of letters in an identifier, which is also split where `camelCase` changes case.
pub fn split_words(identifier: &str) -> impl Iterator<Item = &str> {
    let mut rest = identifier;
    std::iter::from_fn(move || {
        rest = rest.trim_start_matches(|character: char| !character.is_ascii_alphabetic());
        let is_boundary = |pair: &[u8]| {
            !pair[1].is_ascii_alphabetic() || pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase()
        };
        let length = rest.as_bytes().windows(2).position(is_boundary).map_or(rest.len(), |index| index + 1);
        let word;
        (word, rest) = rest.split_at(length);
        (!word.is_empty()).then_some(word)
    })
}

/// Whether `text` is spelled like one natural-language word. Most random strings are not.
pub fn is_natural_word(text: &str) -> bool {
    let is_vowel = |letter: &u8| b"aeiouy".contains(&letter.to_ascii_lowercase());
    let letters = text.as_bytes();
    let has_natural_case =
        letters.iter().all(u8::is_ascii_uppercase) || letters.iter().skip(1).all(u8::is_ascii_lowercase);
    (1..=MAX_WORD_LETTERS).contains(&letters.len())
        && letters.iter().all(u8::is_ascii_alphabetic)
        && has_natural_case
        && letters.iter().filter(|letter| is_vowel(letter)).count() * 5 >= letters.len()
        && letters.split(is_vowel).all(|consonants| consonants.len() <= MAX_CONSONANT_RUN)
}

/// Whether `value` occurs in ordinary text: one word, a placeholder phrase or a trivial sequence.
/// Masking such a value would corrupt that text, and the context of each mask would disclose it.
pub(crate) fn is_ordinary_text(value: &str) -> bool {
    let is_repetition = |text: &str| text.chars().all(|character| text.starts_with(character));
    let is_placeholder = |word: &str| contains_word(PLACEHOLDER_WORDS, word) || is_repetition(word);
    let is_compound_secret = value.len() > "secret".len() && value.to_ascii_lowercase().contains("secret");
    is_natural_word(value) && !is_compound_secret
        || "01234567890".contains(value)
        || value.split(['-', '_', '.', ' ', '/']).all(is_placeholder)
}

fn is_credential_name(name: &str) -> bool {
    let words: Vec<_> = split_words(name).map(str::to_ascii_lowercase).collect();
    let is_credential_word = |word: &String| {
        let singular = word.strip_suffix('s').unwrap_or(word);
        CREDENTIAL_SUFFIXES.iter().any(|suffix| singular.ends_with(suffix))
    };
    match words.as_slice() {
        [.., last] if contains_word(ATTRIBUTE_WORDS, last) => false,
        [.., previous, last] if NON_CREDENTIAL_PAIRS.contains(&[previous, last]) => false,
        [.., _, last] if CREDENTIAL_ABBREVIATIONS.contains(&last.as_str()) => true,
        words => words.iter().any(is_credential_word),
    }
}

/// An absolute path must contain a dot, because base64 may also begin with a slash.
fn is_file_path(value: &str) -> bool {
    ["~/", "./", "../"].iter().any(|prefix| value.starts_with(prefix))
        || value.starts_with('/') && value.contains('.')
}

/// Returns the credential in a header or environment variable whose `name` denotes one. The result is a
/// suffix of the trimmed `value`.
pub fn find_credential<'a>(name: &str, value: &'a str) -> Option<&'a str> {
    let has_scheme = |scheme: &str| {
        name.to_ascii_lowercase().ends_with("authorization")
            || AUTHORIZATION_SCHEMES.iter().any(|known| known.eq_ignore_ascii_case(scheme))
    };
    let value = value.trim();
    let credential = match value.split_once(' ') {
        Some((scheme, credential)) if has_scheme(scheme) => credential.trim_start(),
        _ => value,
    };
    (!credential.is_empty() && is_credential_name(name) && !is_file_path(credential)).then_some(credential)
}

/// The password in a URL such as `postgres://user:password@host/database`.
pub fn find_url_password(url: &str) -> Option<&str> {
    let authority = url.split_once("://")?.1.split(['/', '?', '#']).next()?;
    Some(authority.rsplit_once('@')?.0.split_once(':')?.1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dummy_keys_are_ordinary_text() {
        for value in [
            "anything",
            "Placeholder",
            "PASSWORD",
            "localhost",
            "postgres",
            "changeme",
            "not-needed",
            "lm-studio",
            "sk-no-key-required",
            "token-abc123",
            "YOUR_API_KEY",
            "sk-xxxxxxxx",
            "12345678",
        ] {
            assert!(is_ordinary_text(value), "{value}");
        }
    }

    #[test]
    fn real_keys_are_not_ordinary_text() {
        for value in [
            "sk-0123456789",
            "sk-abcdefgh",
            "hunter2hunter2",
            "correct-horse-battery-staple",
            "very-secret-key",
            "supersecret",
            "qzkxvbwp",
            "aBcDeFgHiJ",
            "iuwaeokaeiuhaoei",
            "83749201",
            "pässwörter",
        ] {
            assert!(!is_ordinary_text(value), "{value}");
        }
    }

    #[test]
    fn credential_names_match_by_whole_words() {
        let credentials = "GITHUB_TOKEN X-Api-Key apiKey PGPASSWORD KEYCLOAK_CLIENT_SECRET AWS_SECRET_ACCESS_KEY \
            SECRET_KEY_BASE API_KEYS TOKEN2 Cookie X-Auth AUTH_HEADER DB_PASS GITHUB_PAT MYSQL_PWD";
        for name in credentials.split(' ') {
            assert_eq!(find_credential(name, " v4lue "), Some("v4lue"), "{name}");
        }
        let others = "GIT_AUTHOR_NAME GIT_AUTHOR_EMAIL KEYCLOAK_HOST KEYCLOAK_REALM AUTH_TYPE TOKEN_URL AUTH0_DOMAIN \
            SSH_AUTH_SOCK TOKENIZER KEYWORDS OAUTH_CLIENT_ID JIRA_PROJECT_KEY MAX_TOKENS PASSWORD_FILE PWD";
        for name in others.split(' ') {
            assert_eq!(find_credential(name, "v4lue"), None, "{name}");
        }
    }

    #[test]
    fn credential_excludes_scheme_and_file_paths() {
        assert_eq!(find_credential("AUTH_HEADER", "Bearer abc"), Some("abc"));
        assert_eq!(find_credential("Authorization", "Digest a=1, b=2"), Some("a=1, b=2"));
        assert_eq!(find_credential("GOOGLE_APPLICATION_CREDENTIALS", "/etc/account.json"), None);
        assert_eq!(find_credential("AWS_SECRET_ACCESS_KEY", "/9j+4AAQ"), Some("/9j+4AAQ"));
    }

    #[test]
    fn url_password_comes_from_the_authority() {
        assert_eq!(find_url_password("postgres://app:p@ss:1@db.test:5432/app"), Some("p@ss:1"));
        assert_eq!(find_url_password("https://host.test:8443/a@b"), None);
    }
}
