//! The vocabulary of Hangul's equation script. Words match in any case, except where case picks a symbol.

/// A word that arranges what stands around it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Command {
    /// `_` or `^`.
    Script(char),
    /// Stands between its two arguments.
    Infix(&'static str),
    Unary(&'static str),
    Binary(&'static str),
    /// Takes rows and columns, for this LaTeX environment.
    Grid(&'static str),
    Root,
    Of,
    Left,
    Right,
    /// Changes only a font or a size.
    Layout,
}

/// Words that are recognised at the start of a longer one. Of two that begin alike, the longer is first.
pub(super) const PREFIXES: [&str; 18] = [
    "sinh", "cosh", "tanh", "sin", "cos", "tan", "log", "ln", "sqrt", "over", "times", "cdots", "cdot", "bar", "vec",
    "bold", "rm", "it",
];

/// What may follow `\left` and `\right`, braces aside.
pub(super) const DELIMITERS: [&str; 16] = [
    "(", ")", "[", "]", "<", ">", ".", "/", r"\vert", r"\Vert", r"\langle", r"\rangle", r"\lfloor", r"\rfloor",
    r"\lceil", r"\rceil",
];

/// Those that LaTeX also has as capitals.
const CASED: &str = "gamma delta theta lambda xi pi sigma upsilon phi psi omega uparrow downarrow";

/// Named as in LaTeX.
const SAME: &str = "alpha beta epsilon zeta eta iota kappa mu nu rho tau chi varepsilon vartheta varpi varsigma varphi \
    sum prod coprod int oint bigcup bigcap bigoplus bigotimes bigodot biguplus bigsqcup bigvee bigwedge \
    lim sin cos tan cot sec csc arcsin arccos arctan sinh cosh tanh coth log ln lg exp det gcd max min dim ker arg hom \
    times div cdot cdots ldots vdots ddots circ bullet ast star oplus ominus otimes oslash odot cap cup sqcap sqcup \
    uplus vee wedge pm mp leq geq le ge neq ne ll gg sim simeq approx cong equiv asymp doteq propto prec succ \
    in ni notin subset supset subseteq supseteq sqsubset sqsupset sqsubseteq sqsupseteq emptyset forall therefore \
    because partial nabla aleph hbar imath jmath ell wp angle triangle diamond dagger ddagger bot top models vdash \
    lnot not prime perp parallel infty mapsto nearrow nwarrow searrow swarrow rightarrow leftarrow langle rangle \
    lfloor rfloor lceil rceil";

pub(super) fn command(word: &str) -> Option<Command> {
    use Command::*;
    Some(match word.to_ascii_lowercase().as_str() {
        "sub" | "from" => Script('_'),
        "sup" | "to" => Script('^'),
        "over" | "smallover" => Infix(r"\frac"),
        "atop" => Infix(r"\genfrac{}{}{0pt}{}"),
        "choose" => Infix(r"\binom"),
        "binom" => Binary(r"\binom"),
        "hat" => Unary(r"\hat"),
        "check" => Unary(r"\check"),
        "tilde" => Unary(r"\tilde"),
        "acute" => Unary(r"\acute"),
        "grave" => Unary(r"\grave"),
        "dot" => Unary(r"\dot"),
        "ddot" => Unary(r"\ddot"),
        "bar" | "overline" => Unary(r"\overline"),
        "under" | "underline" => Unary(r"\underline"),
        "overbrace" => Unary(r"\overbrace"),
        "underbrace" => Unary(r"\underbrace"),
        "vec" => Unary(r"\vec"),
        "dyad" => Unary(r"\overleftrightarrow"),
        "arch" => Unary(r"\overset{\frown}"),
        "box" => Unary(r"\boxed"),
        "bold" | "rmbold" => Unary(r"\mathbf"),
        "matrix" | "pile" | "lpile" | "rpile" => Grid("matrix"),
        "pmatrix" => Grid("pmatrix"),
        "bmatrix" => Grid("bmatrix"),
        "dmatrix" => Grid("vmatrix"),
        "cases" => Grid("cases"),
        "eqalign" => Grid("aligned"),
        "sqrt" | "root" => Root,
        "of" => Of,
        "left" => Left,
        "right" => Right,
        "rm" | "it" | "bigg" | "underover" => Layout,
        _ => return None,
    })
}

/// The LaTeX for a word that names a symbol or a function.
pub(super) fn named(word: &str) -> Option<String> {
    let lower = word.to_ascii_lowercase();
    let is_capital = word.starts_with(|c: char| c.is_ascii_uppercase());
    let among = |names: &str| names.split(' ').any(|name| name == lower);
    let name = match lower.as_str() {
        "larrow" if is_capital => "Leftarrow",
        "rarrow" if is_capital => "Rightarrow",
        "lrarrow" if is_capital => "Leftrightarrow",
        "larrow" => "leftarrow",
        "rarrow" => "rightarrow",
        "lrarrow" => "leftrightarrow",
        "udarrow" => "updownarrow",
        "inf" => "infty",
        "dint" => "iint",
        "tint" => "iiint",
        "union" => "bigcup",
        "inter" => "bigcap",
        "smallunion" => "cup",
        "smallinter" => "cap",
        "smallsum" => "sum",
        "smallprod" => "prod",
        "plusminus" => "pm",
        "minusplus" => "mp",
        "divide" => "div",
        "owns" => "ni",
        "superset" => "supset",
        "exist" => "exists",
        "cosec" => "csc",
        "mod" => "bmod",
        "lbrace" => "{",
        "rbrace" => "}",
        "vert" if is_capital => "Vert",
        "vert" | "line" => "vert",
        "deg" => return Some(r"{}^\circ".to_owned()),
        _ if is_capital && among(CASED) => return Some(format!("\\{}{}", &word[..1], &lower[1..])),
        // Two capitals are more often two points, as in `PM` or `GE`, than an operator.
        _ if is_capital && word.len() == 2 && word != "IN" => return None,
        name if among(CASED) || among(SAME) => name,
        _ => return None,
    };
    Some(format!("\\{name}"))
}

/// The LaTeX for the punctuation at the start of `script`, which begins with `first`, and the bytes that it takes.
pub(super) fn operator(script: &str, first: char) -> (String, usize) {
    const OPERATORS: [(&str, &str); 18] = [
        ("<->", r"\leftrightarrow"),
        ("->", r"\rightarrow"),
        ("+-", r"\pm"),
        ("-+", r"\mp"),
        ("!=", r"\neq"),
        ("==", r"\equiv"),
        ("<=", r"\leq"),
        (">=", r"\geq"),
        ("<<", r"\ll"),
        (">>", r"\gg"),
        ("||", r"\Vert"),
        ("|", r"\vert"),
        ("~", r"\;"),
        ("`", r"\,"),
        ("%", r"\%"),
        ("$", r"\text{\textdollar}"),
        ("\\", r"\backslash"),
        ("∫", r"\int"),
    ];
    match OPERATORS.iter().find(|(typed, _)| script.starts_with(typed)) {
        Some((typed, latex)) => ((*latex).to_owned(), typed.len()),
        None => (first.to_string(), first.len_utf8()),
    }
}

/// A character inside `\text{}`.
pub(super) fn in_text(c: char) -> String {
    match c {
        '{' | '}' | '%' | '&' | '#' | '_' => format!("\\{c}"),
        '\\' => r"\textbackslash{}".to_owned(),
        '^' => r"\textasciicircum{}".to_owned(),
        '$' => r"\textdollar{}".to_owned(),
        '|' => r"\textbar{}".to_owned(),
        '<' => r"\textless{}".to_owned(),
        c if c.is_control() => " ".to_owned(),
        c => c.to_string(),
    }
}
