//! Puts back together the words that typesetting took apart, so that they can be searched for.
//!
//! A hyphen before a space may end a line ("con- firm"), belong to a compound ("non- normal") or be meant as it is
//! ("pre- and post-war"). The document's other words decide, which needs no dictionary of its language.

use std::collections::HashSet;

use unicode_normalization::UnicodeNormalization;

/// What follows a hyphen that is meant, for a document too short to use the word twice.
const CONJUNCTIONS: [&str; 12] = ["and", "or", "to", "und", "oder", "bis", "en", "of", "et", "ou", "och", "og"];

pub(super) fn mend(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\u{FB00}'..='\u{FB06}' => plain.extend(c.nfkc()),
            c => plain.push(c),
        }
    }
    join_halves(&plain)
}

fn join_halves(text: &str) -> String {
    let is_not_letter = |c: char| !c.is_alphabetic();
    let breaks: Vec<(usize, &str, &str)> = text
        .match_indices("- ")
        .filter_map(|(at, _)| {
            let (first, second) =
                (text[..at].rsplit(is_not_letter).next()?, text[at + 2..].split(is_not_letter).next()?);
            (first.len() > 1 && second.starts_with(char::is_lowercase)).then_some((at, first, second))
        })
        .collect();
    if breaks.is_empty() {
        return text.to_owned();
    }

    let lower = text.to_lowercase();
    let mut known = HashSet::new();
    let mut follows_break = false;
    for word in lower.split(|c| is_not_letter(c) && c != '-') {
        // The halves themselves are no evidence.
        if !std::mem::replace(&mut follows_break, word.len() > 1 && word.ends_with('-')) {
            known.insert(word);
        }
    }
    let is_known = |word: &str| known.contains(word.to_lowercase().as_str());

    let mut out = String::with_capacity(text.len());
    let mut copied = 0;
    for (at, first, second) in breaks {
        let may_be_meant = is_known(first) || is_known(second) || CONJUNCTIONS.contains(&second);
        let joint = if is_known(&format!("{first}-{second}")) {
            "-"
        } else if may_be_meant && !is_known(&format!("{first}{second}")) {
            "- "
        } else {
            ""
        };
        out.push_str(&text[copied..at]);
        out.push_str(joint);
        copied = at + 2;
    }
    out + &text[copied..]
}

#[cfg(test)]
mod tests {
    #[test]
    fn words_are_joined_unless_the_hyphen_may_be_meant() {
        for (set, expected) in [
            ("Con- ﬁrm it", "Confirm it"),
            ("be- fore, be, before", "before, be, before"),
            ("non- normal, Non-normal", "non-normal, Non-normal"),
            ("Vor- und Nachteile", "Vor- und Nachteile"),
            ("chat- optimized chat", "chat- optimized chat"),
            ("- item, 3- fold, Anglo- Saxon", "- item, 3- fold, Anglo- Saxon"),
        ] {
            assert_eq!(super::mend(set), expected);
        }
    }
}
