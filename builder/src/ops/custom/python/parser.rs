//! From tokens to a tree, with the precedence of Python's grammar.

use std::{mem, ops::RangeInclusive};

use super::{
    Fault, Function, Kind, Operator, Relation, Tree,
    lexer::{Token, tokens},
};
use crate::support::closest;

const MAX_NESTING: usize = 40;
const KEYWORDS: [&str; 6] = ["and", "or", "not", "in", "if", "else"];

/// From the loosest to the tightest.
const LEVELS: [&[(&str, Operator)]; 6] = [
    &[("|", Operator::BitOr)],
    &[("^", Operator::BitXor)],
    &[("&", Operator::BitAnd)],
    &[("<<", Operator::ShiftLeft), (">>", Operator::ShiftRight)],
    &[("+", Operator::Add), ("-", Operator::Subtract)],
    &[
        ("*", Operator::Multiply),
        ("/", Operator::Divide),
        ("//", Operator::FloorDivide),
        ("%", Operator::Modulo),
    ],
];
const SIGNS: [(&str, Function); 3] = [("+", Function::Plus), ("-", Function::Minus), ("~", Function::Invert)];
const RELATIONS: [(&str, Relation); 8] = [
    ("<", Relation::Less),
    ("<=", Relation::AtMost),
    (">", Relation::Greater),
    (">=", Relation::AtLeast),
    ("==", Relation::Equal),
    ("!=", Relation::Unequal),
    ("in", Relation::In),
    ("not", Relation::NotIn),
];
/// Each with the numbers of arguments that it takes.
const FUNCTIONS: [(&str, Function, RangeInclusive<usize>); 9] = [
    ("abs", Function::Abs, 1..=1),
    ("ceil", Function::Ceil, 1..=1),
    ("ceil_div", Function::CeilDiv, 2..=2),
    ("floor", Function::Floor, 1..=1),
    ("int", Function::Int, 1..=1),
    ("list", Function::List, 1..=1),
    ("max", Function::Max, 1..=usize::MAX),
    ("min", Function::Min, 1..=usize::MAX),
    ("range", Function::Range, 1..=3),
];

type Parsed = Result<Tree, Fault>;

impl Tree {
    /// Parses an expression over some names. An empty one among those only keeps a place.
    pub fn parse(text: &str, names: &[&str]) -> Parsed {
        let mut parser = Parser { tokens: tokens(text)?, next: 0, nesting: 0, names, bound: Vec::new() };
        let tree = parser.choice()?;
        if parser.peek().text.is_empty() { Ok(tree) } else { Err(parser.expected("an operator")) }
    }

    /// Whether a word is part of the language, and so cannot be a name.
    pub fn is_keyword(word: &str) -> bool {
        KEYWORDS.contains(&word) || ["True", "False"].contains(&word)
    }
}

fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_alphabetic() || c == '_') && !KEYWORDS.contains(&text)
}

struct Parser<'a> {
    tokens: Vec<Token<'a>>,
    next: usize,
    nesting: usize,
    names: &'a [&'a str],
    /// The variables of the comprehensions around the next token.
    bound: Vec<&'a str>,
}

impl<'a> Parser<'a> {
    fn peek(&self) -> &Token<'a> {
        &self.tokens[self.next]
    }

    fn eat(&mut self, text: &str) -> bool {
        self.eat_one(&[(text, ())]).is_some()
    }

    fn eat_one<T: Copy>(&mut self, table: &[(&str, T)]) -> Option<T> {
        let (_, found) = table.iter().find(|(text, _)| *text == self.peek().text)?;
        self.next += 1;
        Some(*found)
    }

    fn expect(&mut self, text: &str) -> Result<(), Fault> {
        if self.eat(text) { Ok(()) } else { Err(self.expected(&format!("`{text}`"))) }
    }

    fn expected(&self, what: &str) -> Fault {
        let Token { span, text, .. } = self.peek();
        let found = if text.is_empty() { "the end".into() } else { format!("`{text}`") };
        Fault { span: span.clone(), cause: format!("expected {what}, found {found}") }
    }

    /// A tree of the tokens from `first` to the last that was read.
    fn tree(&self, first: usize, kind: Kind) -> Tree {
        Tree { span: self.tokens[first].span.start..self.tokens[self.next - 1].span.end, kind }
    }

    /// Every recursion of the grammar passes through here.
    fn nested(&mut self, rule: fn(&mut Self) -> Parsed) -> Parsed {
        if self.nesting == MAX_NESTING {
            let cause = format!("an expression nests {MAX_NESTING} deep at most");
            return Err(Fault { span: self.peek().span.clone(), cause });
        }
        self.nesting += 1;
        rule(self).inspect(|_| self.nesting -= 1)
    }

    fn choice(&mut self) -> Parsed {
        let (first, result) = (self.next, self.disjunction()?);
        if !self.eat("if") {
            return Ok(result);
        }
        let condition = self.disjunction()?;
        self.expect("else")?;
        let otherwise = self.nested(Self::choice)?;
        Ok(self.tree(first, Kind::Choice(Box::new([condition, result, otherwise]))))
    }

    fn disjunction(&mut self) -> Parsed {
        self.logic("or", Kind::Or, |parser| parser.logic("and", Kind::And, Self::negation))
    }

    fn logic(
        &mut self,
        word: &str,
        join: fn(Box<[Tree; 2]>) -> Kind,
        rule: fn(&mut Self) -> Parsed,
    ) -> Parsed {
        let (first, mut left) = (self.next, rule(self)?);
        while self.eat(word) {
            let right = rule(self)?;
            left = self.tree(first, join(Box::new([left, right])));
        }
        Ok(left)
    }

    fn negation(&mut self) -> Parsed {
        let first = self.next;
        if !self.eat("not") {
            return self.chain();
        }
        let operand = self.nested(Self::negation)?;
        Ok(self.tree(first, Kind::Call(Function::Not, vec![operand])))
    }

    fn chain(&mut self) -> Parsed {
        let (first, mut operands, mut relations) = (self.next, vec![self.binary(0)?], Vec::new());
        while let Some(relation) = self.eat_one(&RELATIONS) {
            if relation == Relation::NotIn {
                self.expect("in")?;
            }
            relations.push(relation);
            operands.push(self.binary(0)?);
        }
        Ok(if relations.is_empty() {
            operands.remove(0)
        } else {
            self.tree(first, Kind::Chain(operands, relations))
        })
    }

    fn binary(&mut self, level: usize) -> Parsed {
        let Some(operators) = LEVELS.get(level) else { return self.signed() };
        let (first, mut left) = (self.next, self.binary(level + 1)?);
        while let Some(operator) = self.eat_one(operators) {
            let right = self.binary(level + 1)?;
            left = self.tree(first, Kind::Binary(operator, Box::new([left, right])));
        }
        Ok(left)
    }

    /// `-a ** -b` is `-(a ** (-b))`.
    fn signed(&mut self) -> Parsed {
        let first = self.next;
        if let Some(sign) = self.eat_one(&SIGNS) {
            let operand = self.nested(Self::signed)?;
            return Ok(self.tree(first, Kind::Call(sign, vec![operand])));
        }
        let base = self.atom()?;
        if !self.eat("**") {
            return Ok(base);
        }
        let exponent = self.nested(Self::signed)?;
        Ok(self.tree(first, Kind::Binary(Operator::Power, Box::new([base, exponent]))))
    }

    fn atom(&mut self) -> Parsed {
        let (first, text, literal) = (self.next, self.peek().text, self.peek().literal.clone());
        if literal.is_none() && !is_name(text) && text != "(" && text != "[" {
            return Err(self.expected("a number or a name"));
        }
        self.next += 1;
        let kind = match (literal, text) {
            (Some(value), _) => Kind::Literal(value),
            (_, "[") => match self.first_for() {
                Some(clauses) => self.comprehension(clauses)?,
                None => Kind::List(self.items("]")?),
            },
            (_, "(") => match self.items(")")? {
                mut items if items.len() == 1 && self.tokens[self.next - 2].text != "," => {
                    items.remove(0).kind
                }
                items => Kind::List(items),
            },
            _ if self.eat("(") => self.call(first)?,
            _ => match self.bound.iter().rposition(|name| *name == text) {
                Some(depth) => Kind::Bound(depth),
                None => Kind::Name(self.look_up(first, "name", self.names)?),
            },
        };
        Ok(self.tree(first, kind))
    }

    /// The place of the first `for` that stands directly within the bracket which was just opened.
    fn first_for(&self) -> Option<usize> {
        let mut depth = 0;
        for (place, token) in self.tokens.iter().enumerate().skip(self.next) {
            match token.text {
                "for" if depth == 0 && place > self.next => return Some(place),
                "[" | "(" => depth += 1,
                "]" | ")" | "," if depth == 0 => break,
                "]" | ")" => depth -= 1,
                _ => {}
            }
        }
        None
    }

    /// The clauses are read first, since they name the item's variables.
    fn comprehension(&mut self, clauses: usize) -> Result<Kind, Fault> {
        let (item, outer, mut parts) = (self.next, self.bound.len(), Vec::new());
        self.next = clauses;
        while self.eat("for") {
            let (first, variable) = (self.next, self.peek().text);
            if !is_name(variable) || Tree::is_keyword(variable) {
                return Err(self.expected("a name"));
            }
            self.next += 1;
            self.expect("in")?;
            parts.push(self.nested(Self::disjunction)?);
            self.bound.push(variable);
            let mut condition = self.tree(first, Kind::Literal(true.into()));
            while self.eat("if") {
                let next = self.nested(Self::disjunction)?;
                condition = self.tree(first, Kind::And(Box::new([condition, next])));
            }
            parts.push(condition);
        }
        self.expect("]")?;
        let end = mem::replace(&mut self.next, item);
        parts.insert(0, self.nested(Self::choice)?);
        self.expect("for")?;
        self.next = end;
        self.bound.truncate(outer);
        Ok(Kind::Comprehension(parts))
    }

    fn items(&mut self, close: &str) -> Result<Vec<Tree>, Fault> {
        let mut items = Vec::new();
        while !self.eat(close) {
            items.push(self.nested(Self::choice)?);
            if !self.eat(",") {
                return self.expect(close).map(|()| items);
            }
        }
        Ok(items)
    }

    fn call(&mut self, first: usize) -> Result<Kind, Fault> {
        let index = self.look_up(first, "function", &FUNCTIONS.map(|(name, ..)| name))?;
        let ((name, function, counts), arguments) = (FUNCTIONS[index].clone(), self.items(")")?);
        let given = arguments.len();
        let call = self.tree(first, Kind::Call(function, arguments));
        if counts.contains(&given) {
            Ok(call.kind)
        } else {
            Err(call.fault(format_args!("`{name}` cannot take {given} arguments")))
        }
    }

    fn look_up(&self, token: usize, what: &str, known: &[&str]) -> Result<usize, Fault> {
        let Token { span, text, .. } = &self.tokens[token];
        known.iter().position(|name| name == text).ok_or_else(|| {
            let known: Vec<_> = known.iter().copied().filter(|name| !name.is_empty()).collect();
            let advice = match closest(text, known.iter().copied()) {
                Some(name) => format!("did you mean `{name}`?"),
                None if known.is_empty() => "none can be used here".into(),
                None => format!("here there are {}", known.join(", ")),
            };
            Fault { span: span.clone(), cause: format!("unknown {what} `{text}`; {advice}") }
        })
    }
}
