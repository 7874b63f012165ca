//! Random changes over so few names that they keep running into each other.

use fastrand::Rng;

use super::naive::{Change, Edit, Tree};

/// Names that sort differently with and without case, and on either side of `/`.
const NAMES: [&str; 5] = ["a", "a-b", "B", "c.md", "é"];
pub const WORDS: [&str; 6] = ["red", "green", "blue\n", "\n", " ", "青"];

/// A path other than the root: often one that exists, or lies just below one that does.
pub fn path(random: &mut Rng, tree: &Tree) -> String {
    let known = random.choice(tree.0.keys()).map_or("", String::as_str);
    let name = random.choice(NAMES).unwrap();
    match random.u8(..10) {
        0..5 if !known.is_empty() => known.to_owned(),
        5..7 if known.matches('/').count() < 4 => format!("{known}/{name}"),
        7 => format!("/{}/{name}", random.choice(NAMES).unwrap()),
        _ => format!("/{name}"),
    }
}

/// A path that is usually a file's.
pub fn file(random: &mut Rng, tree: &Tree) -> String {
    let known = random.choice(Vec::from_iter(tree.files())).filter(|_| random.u8(..5) > 0);
    known.map_or_else(|| path(random, tree), |(path, _)| path.to_owned())
}

/// Any change. A restore names one of `revisions`.
pub fn change(random: &mut Rng, tree: &Tree, revisions: &[u64]) -> Change {
    match (random.u8(..10), random.choice(revisions)) {
        (0, Some(&revision)) => {
            Change::Restore { path: if random.bool() { "/".into() } else { path(random, tree) }, revision }
        }
        (1 | 2, _) => {
            // Mostly operations that succeed after those before them, or hardly any batch would.
            let (mut tree, mut operations) = (tree.clone(), Vec::new());
            while operations.len() < 4 {
                let operation = operation(random, &tree);
                match tree.after(&operation, &Default::default()) {
                    Ok(next) => tree = next,
                    Err(_) if random.u8(..8) > 0 => continue,
                    Err(_) => {}
                }
                operations.push(operation);
            }
            Change::Batch { operations }
        }
        _ => operation(random, tree),
    }
}

fn operation(random: &mut Rng, tree: &Tree) -> Change {
    if tree.0.len() > 40 {
        return Change::Rm { path: path(random, tree) };
    }
    match random.u8(..16) {
        0..4 => Change::Write { path: path(random, tree), content: text(random) },
        4..7 => Change::Append { path: file(random, tree), content: text(random) },
        7..9 => Change::Edit { path: file(random, tree), edits: (0..random.u8(1..3)).map(|_| edit(random)).collect() },
        9 => Change::Mkdir { path: path(random, tree) },
        10 => Change::Rm { path: path(random, tree) },
        choice => {
            let (source, overwrite) = (path(random, tree), random.bool());
            let destination = std::iter::repeat_with(|| path(random, tree)).find(|path| *path != source).unwrap();
            if choice < 14 {
                Change::Mv { source, destination, overwrite }
            } else {
                Change::Cp { source, destination, overwrite }
            }
        }
    }
}

fn edit(random: &mut Rng) -> Edit {
    Edit { old_text: random.choice(WORDS).unwrap().into(), new_text: text(random), replace_all: random.bool() }
}

fn text(random: &mut Rng) -> String {
    (0..random.u8(..8)).map(|_| random.choice(WORDS).unwrap()).collect()
}
