//! Checks and escapes for text that a plugin supplies and an operator reads.

pub const MAX_NAME_BYTES: usize = 64;

/// Truncates `text`, and escapes the characters that could start a new line or control a terminal.
pub fn escape_untrusted(text: &str) -> String {
    const MAX_CHARS: usize = 2000;
    let mut escaped = String::new();
    for character in text.chars().take(MAX_CHARS) {
        if is_printable(character) {
            escaped.push(character);
        } else {
            escaped.extend(character.escape_default());
        }
    }
    escaped
}

/// False for control characters and for the Unicode marks that hide or reorder text.
pub fn is_printable(character: char) -> bool {
    !character.is_control()
        && !matches!(character, '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}')
}

/// Whether `name` is kebab-case ASCII of at most [`MAX_NAME_BYTES`].
pub fn is_valid_name(name: &str) -> bool {
    let is_word = |word: &str| {
        !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit())
    };
    name.len() <= MAX_NAME_BYTES && name.split('-').all(is_word)
}
