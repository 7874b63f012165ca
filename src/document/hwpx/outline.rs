//! Which paragraphs of an HWPX are headings and list items, and the number that each item shows.
//!
//! The file stores no item's number: it is counted here, so that "see item 나" still points somewhere.

use std::collections::HashMap;

use roxmltree::{Document, Node};

use crate::document::{markdown, package};

const LEVELS: usize = 10;

pub(super) enum Role {
    Body,
    /// From 1 to 6.
    Heading(usize),
    Item {
        depth: usize,
        marker: String,
    },
}

pub(super) struct Outline {
    /// Each paragraph shape that is not body text, by id, with its level from 0.
    shapes: HashMap<String, (Kind, usize)>,
    /// The level of each style called `heading 2` or the like, which is all that marks a heading that came from Word.
    heading_styles: HashMap<String, usize>,
    numberings: HashMap<String, [Counter; LEVELS]>,
    /// The levels of the items that enclose the next one. Markdown reads an indent without a parent as code.
    open_levels: Vec<usize>,
}

enum Kind {
    Heading,
    Bullet,
    Numbered(String),
}

#[derive(Default)]
struct Counter {
    /// Such as `^1.^2)`, where `^2` stands for the count of the second level.
    pattern: String,
    digits: String,
    start: u32,
    seen: u32,
}

impl Outline {
    pub fn of(header: &Document) -> Self {
        let number = |node: Node, name| node.attribute(name).and_then(|value| value.parse::<u32>().ok());
        let shapes = package::descendants(header.root(), "paraPr").filter_map(|shape| {
            let heading = package::descendants(shape, "heading").next()?;
            let kind = match heading.attribute("type")? {
                "OUTLINE" => Kind::Heading,
                "BULLET" => Kind::Bullet,
                "NUMBER" => Kind::Numbered(heading.attribute("idRef")?.to_owned()),
                _ => return None,
            };
            let level = (number(heading, "level").unwrap_or(0) as usize).min(LEVELS - 1);
            Some((shape.attribute("id")?.to_owned(), (kind, level)))
        });
        let heading_styles = package::descendants(header.root(), "style").filter_map(|style| {
            let (word, level) = style.attribute("name")?.split_once(' ')?;
            let level =
                level.parse::<usize>().ok().filter(|_| word.eq_ignore_ascii_case("heading") || word == "제목")?;
            Some((style.attribute("id")?.to_owned(), level))
        });
        let numberings = package::descendants(header.root(), "numbering").filter_map(|numbering| {
            let mut counters: [Counter; LEVELS] = Default::default();
            for (counter, head) in counters.iter_mut().zip(package::descendants(numbering, "paraHead")) {
                counter.pattern = head.text().unwrap_or_default().to_owned();
                counter.digits = head.attribute("numFormat").unwrap_or_default().to_owned();
                counter.start = number(head, "start").unwrap_or(1);
            }
            Some((numbering.attribute("id")?.to_owned(), counters))
        });
        Self {
            shapes: shapes.collect(),
            heading_styles: heading_styles.collect(),
            numberings: numberings.collect(),
            open_levels: Vec::new(),
        }
    }

    /// The role of the next paragraph, which is thereby counted.
    pub fn role(&mut self, paragraph: Node) -> Role {
        let (level, label) = match paragraph.attribute("paraPrIDRef").and_then(|id| self.shapes.get(id)) {
            Some((Kind::Bullet, level)) => (*level, None),
            Some((Kind::Numbered(id), level)) => (*level, self.numberings.get_mut(id).map(|list| count(list, *level))),
            other => {
                self.open_levels.clear();
                let by_style = || self.heading_styles.get(paragraph.attribute("styleIDRef")?).copied();
                let level = other.map(|(_, level)| level + 1).or_else(by_style);
                return level.map_or(Role::Body, |level| Role::Heading(level.clamp(1, 6)));
            }
        };
        self.open_levels.retain(|open| *open < level);
        let depth = self.open_levels.len();
        self.open_levels.push(level);
        let is_markdown = |label: &str| label.strip_suffix(['.', ')']).is_some_and(|n| n.parse::<u32>().is_ok());
        let marker = match label {
            Some(label) if is_markdown(&label) => label,
            Some(label) if !label.is_empty() => format!("- {}", markdown::text(&label)),
            _ => "-".to_owned(),
        };
        Role::Item { depth, marker }
    }
}

/// Counts an item at `level`, and returns its label.
fn count(counters: &mut [Counter; LEVELS], level: usize) -> String {
    counters[level].seen += 1;
    counters[level + 1..].iter_mut().for_each(|deeper| deeper.seen = 0);
    let mut label = counters[level].pattern.clone();
    for (index, counter) in counters.iter().enumerate().rev() {
        let number = counter.start.saturating_add(counter.seen.saturating_sub(1));
        label = label.replace(&format!("^{}", index + 1), &spell(number, &counter.digits));
    }
    label
}

fn spell(number: u32, digits: &str) -> String {
    let series = match digits {
        "HANGUL_SYLLABLE" => "가 나 다 라 마 바 사 아 자 차 카 타 파 하",
        "CIRCLED_HANGUL_SYLLABLE" => "㉮ ㉯ ㉰ ㉱ ㉲ ㉳ ㉴ ㉵ ㉶ ㉷ ㉸ ㉹ ㉺ ㉻",
        "HANGUL_JAMO" => "ㄱ ㄴ ㄷ ㄹ ㅁ ㅂ ㅅ ㅇ ㅈ ㅊ ㅋ ㅌ ㅍ ㅎ",
        "CIRCLED_HANGUL_JAMO" => "㉠ ㉡ ㉢ ㉣ ㉤ ㉥ ㉦ ㉧ ㉨ ㉩ ㉪ ㉫ ㉬ ㉭",
        "CIRCLED_DIGIT" => "① ② ③ ④ ⑤ ⑥ ⑦ ⑧ ⑨ ⑩ ⑪ ⑫ ⑬ ⑭ ⑮ ⑯ ⑰ ⑱ ⑲ ⑳",
        "LATIN_SMALL" => return anydoc::model::MarkerKind::LowerAlpha.ordinal(number.into()),
        "LATIN_CAPITAL" => return anydoc::model::MarkerKind::UpperAlpha.ordinal(number.into()),
        "ROMAN_SMALL" => return anydoc::model::MarkerKind::LowerRoman.ordinal(number.into()),
        "ROMAN_CAPITAL" => return anydoc::model::MarkerKind::UpperRoman.ordinal(number.into()),
        _ => return number.to_string(),
    };
    series.split(' ').nth((number as usize).wrapping_sub(1)).map_or_else(|| number.to_string(), str::to_owned)
}
