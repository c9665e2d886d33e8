//! Extracts a script's simple commands with tree-sitter's Bash grammar.

use std::ops::Range;

use tree_sitter::{Node, Parser, Tree};

use crate::command::Command;
use crate::word::Word;

/// A longer script is not parsed, which bounds the time spent on a runtime thread.
const MAX_SCRIPT_BYTES: usize = 64 << 10;

/// Redirections that write no file, and have the same meaning in every POSIX shell.
const INERT_REDIRECTIONS: [&str; 8] =
    ["2>&1", "1>&2", ">&2", ">/dev/null", "> /dev/null", "2>/dev/null", "2> /dev/null", "</dev/null"];

/// None if `source` is too long or has a syntax error.
pub(crate) fn parse_tree(source: &str) -> Option<Tree> {
    if source.len() > MAX_SCRIPT_BYTES {
        return None;
    }
    let mut parser = Parser::new();
    parser.set_language(&tree_sitter_bash::LANGUAGE.into()).ok()?;
    parser.parse(source, None).filter(|tree| !tree.root_node().has_error())
}

/// Visits nodes in source order without recursion. `visit` returns whether to descend, or None to abort.
fn walk_tree<'tree>(tree: &'tree Tree, mut visit: impl FnMut(Node<'tree>) -> Option<bool>) -> Option<()> {
    let mut cursor = tree.walk();
    loop {
        if visit(cursor.node())? && cursor.goto_first_child() {
            continue;
        }
        while !cursor.goto_next_sibling() {
            if !cursor.goto_parent() {
                return Some(());
            }
        }
    }
}

/// The commands of a plain script, or None for any other.
///
/// The grammar skips some text that a shell does not, such as `\` and a newline inside a word. Every byte
/// must therefore be part of an accepted token, or a separator that the grammar and a shell interpret
/// identically.
pub(crate) fn list_plain_commands(tree: &Tree, source: &str) -> Option<Vec<Command>> {
    let mut commands: Vec<Command> = Vec::new();
    let (mut offset, mut follows_operator) = (0, true);
    walk_tree(tree, |node| {
        if matches!(node.kind(), "program" | "list" | "pipeline" | "redirected_statement" | "command") {
            return Some(true);
        }
        let Range { start, end } = node.byte_range();
        let (gap, token) = (source.get(offset..start)?.replace(" \\\n", " "), source.get(start..end)?);
        let has_newline = gap.contains('\n');
        let is_at_command_start = follows_operator || has_newline;
        let continues_command = !is_at_command_start && !gap.is_empty();
        is_whitespace(&gap).then_some(())?;
        (offset, follows_operator) = (end, false);
        match node.kind() {
            "&&" | "||" | ";" | "|" if !is_at_command_start => follows_operator = true,
            "command_name" if is_at_command_start && !token.contains('=') => {
                commands.push(Command { words: vec![Word::decode(token)?] });
            }
            "file_redirect" if continues_command && INERT_REDIRECTIONS.contains(&token) => {}
            "word" | "number" | "string" | "raw_string" | "concatenation" | "simple_expansion"
                if continues_command =>
            {
                commands.last_mut()?.words.push(Word::decode(token)?);
            }
            _ => return None,
        }
        Some(false)
    })?;
    (is_whitespace(source.get(offset..)?) && !commands.is_empty()).then_some(commands)
}

fn is_whitespace(text: &str) -> bool {
    text.bytes().all(|byte| matches!(byte, b' ' | b'\t' | b'\n'))
}

/// Every simple command of any script, those in substitutions, loops and functions included.
pub(crate) fn list_all_commands(tree: &Tree, source: &str) -> Vec<Command> {
    let decode =
        |node: Node<'_>| source.get(node.byte_range()).and_then(Word::decode).unwrap_or(Word::Variable);
    let mut commands = Vec::new();
    walk_tree(tree, |node| {
        if node.kind() == "command" {
            let mut cursor = node.walk();
            let arguments = node.children_by_field_name("argument", &mut cursor);
            let words = node.child_by_field_name("name").into_iter().chain(arguments).map(decode).collect();
            commands.push(Command { words });
        }
        Some(true)
    });
    commands
}
