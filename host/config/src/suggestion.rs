//! "Did you mean" suggestions for misspelled names.

/// The candidate that `given` is most likely a misspelling of, if any is close.
pub fn find_closest_match<'a>(input: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let normalize = |word: &str| word.replace(['_', '-'], "").to_lowercase();
    // No key is this long, and the comparison takes quadratic time.
    let input = normalize(&input.chars().take(128).collect::<String>());
    let similarity = |candidate: &str| {
        let candidate = normalize(candidate);
        let edit_similarity = strsim::normalized_damerau_levenshtein(&input, &candidate);
        let is_substring = input.len() > 2 && (candidate.contains(&input) || input.contains(&candidate));
        if is_substring { 0.5 + edit_similarity / 2.0 } else { edit_similarity }
    };
    candidates
        .into_iter()
        .map(|candidate| (similarity(candidate), candidate))
        .filter(|(similarity, _)| *similarity >= 0.5)
        .max_by(|left, right| left.0.total_cmp(&right.0))
        .map(|(_, candidate)| candidate)
}
