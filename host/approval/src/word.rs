//! Shell words: quote removal, and lookup in word lists.

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Word {
    Literal(String),
    /// Has an unquoted glob, brace or tilde. It expands to file names and runs nothing.
    Pattern(String),
    /// Has a `$NAME`. It expands to any number of arbitrary words and runs nothing.
    Variable,
}

impl Word {
    /// None unless `source` is exactly one word whose expansion runs no command.
    pub fn decode(source: &str) -> Option<Self> {
        let (mut text, mut is_pattern, mut has_variable) = (String::new(), false, false);
        let mut open_quote = None;
        let mut characters = source.chars().peekable();
        while let Some(character) = characters.next() {
            match (open_quote, character) {
                (_, '\0') => return None,
                (Some(quote), _) if quote == character => open_quote = None,
                (Some('\''), _) => text.push(character),
                (None, '\'' | '"') => open_quote = Some(character),
                (_, '\\') => match characters.next().filter(|next| !matches!(next, '\n' | '\0'))? {
                    next if open_quote.is_none() || matches!(next, '$' | '`' | '"' | '\\') => text.push(next),
                    next => text.extend(['\\', next]),
                },
                (_, '`') => return None,
                (_, '$') => match characters.peek() {
                    // zsh evaluates a subscript that follows a bare name.
                    Some(next) if next.is_ascii_alphanumeric() || matches!(next, '_' | '?') => {
                        has_variable = (!source.contains('[')).then_some(true)?;
                    }
                    Some('"' | '|' | ' ') if open_quote.is_some() => text.push('$'),
                    _ => return None,
                },
                (Some(_), _) => text.push(character),
                (None, ' ' | ';' | '&' | '|' | '<' | '>' | '(' | ')') => return None,
                (None, _) if character.is_control() => return None,
                (None, '#') if text.is_empty() => return None,
                (None, _) => {
                    is_pattern |= matches!(character, '*' | '?' | '[' | '{')
                        || (character == '~' && (text.is_empty() || text.contains('=')));
                    text.push(character);
                }
            }
        }
        let word = match (has_variable, is_pattern) {
            (true, _) => Self::Variable,
            (false, true) => Self::Pattern(text),
            (false, false) => Self::Literal(text),
        };
        (open_quote.is_none() && !source.is_empty()).then_some(word)
    }

    pub fn as_literal(&self) -> Option<&str> {
        if let Self::Literal(text) = self { Some(text) } else { None }
    }
}

/// Whether the space-separated `list` contains `word`.
pub(crate) fn is_listed(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}
