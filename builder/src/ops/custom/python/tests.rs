//! Holds the evaluator to Python itself, and the pack's expressions and the bounds to the evaluator.

use expect_test::expect;
use kernelpack::format::{Frame, Var};
use proptest::{
    prelude::*,
    sample::select,
    strategy::ValueTree,
    test_runner::{Config, RngSeed, TestRunner},
};
use xshell::{Shell, cmd};

use super::{Bounds, Tree, Value};

const NAMES: [&str; 3] = ["a", "b", "c"];

/// Prints each line's value. Python's numbers have no limit, so every operation's result is held to ours.
const ORACLE: &str = r#"
import ast, math, sys, warnings
warnings.simplefilter("ignore")
def fit(v):
    if isinstance(v, complex) or not (math.isfinite(v) if isinstance(v, float) else -2**63 <= v < 2**63):
        raise OverflowError
    return v
def tame(a, b):
    if isinstance(a, int) and isinstance(b, int) and b > 200:
        return 200 + b % 2
    return b
class Fit(ast.NodeTransformer):
    def visit(self, node):
        node = self.generic_visit(node)
        call = lambda name, *args: ast.Call(ast.Name(name, ast.Load()), list(args), [])
        if isinstance(node, ast.BinOp) and isinstance(node.op, (ast.Pow, ast.LShift)):
            return call("fit", call(type(node.op).__name__, node.left, node.right))
        return call("fit", node) if isinstance(node, (ast.BinOp, ast.UnaryOp, ast.Call)) else node
scope = dict(a=7, b=-3, c=2.5, fit=fit, ceil=math.ceil, floor=math.floor, ceil_div=lambda a, b: -(fit(-a) // b),
             Pow=lambda a, b: a ** tame(a, b), LShift=lambda a, b: a << tame(a, b))
for line in sys.stdin:
    try:
        tree = ast.fix_missing_locations(Fit().visit(ast.parse(line, mode="eval")))
        print(repr(eval(compile(tree, "", "eval"), scope) + 0))
    except (ArithmeticError, SyntaxError, TypeError, ValueError):
        print("error")
"#;

const OPERATORS: [&str; 20] = [
    "+", "-", "*", "/", "//", "%", "**", "<<", ">>", "&", "|", "^", "<", "<=", ">", ">=", "==", "!=", "and",
    "or",
];

/// Most parts stand without brackets, so that precedence is tried too.
fn expression(leaves: &'static [&'static str]) -> impl Strategy<Value = String> {
    select(leaves).prop_map(String::from).prop_recursive(4, 16, 3, |inner| {
        let pair = || (inner.clone(), inner.clone());
        prop_oneof![
            8 => (pair(), select(&OPERATORS[..])).prop_map(|((a, b), operator)| format!("{a} {operator} {b}")),
            3 => (select(&["", "", "-", "abs", "int", "ceil", "floor"][..]), inner.clone())
                .prop_map(|(function, a)| format!("{function}({a})")),
            1 => (select(&["-", "+", "~", "not "][..]), inner.clone()).prop_map(|(sign, a)| format!("{sign}{a}")),
            1 => (select(&["min", "max", "ceil_div"][..]), pair()).prop_map(|(f, (a, b))| format!("{f}({a}, {b})")),
            1 => (pair(), inner.clone()).prop_map(|((a, b), c)| format!("{a} if {b} else {c}")),
            1 => (pair(), select(&["in", "not in"][..])).prop_map(|((a, b), is)| format!("({a} {is} [{b}, 2])")),
        ]
    })
}

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..Config::default() }
}

fn evaluate(text: &str) -> Result<Value, super::Fault> {
    Tree::parse(text, &NAMES)?.eval(&[Value::Integer(7), Value::Integer(-3), Value::Real(2.5)])
}

#[test]
fn results_are_pythons() {
    let leaves = &[
        "a",
        "b",
        "c",
        "0",
        "1",
        "2",
        "3",
        "10",
        "63",
        "0x40",
        "1_000",
        "True",
        "0.5",
        "1e3",
        ".1",
        "0.0",
        "9007199254740993",
        "9223372036854775807",
    ];
    let (strategy, mut runner) = (expression(leaves), TestRunner::new(seeded(0)));
    let texts: Vec<_> = (0..10_000).map(|_| strategy.new_tree(&mut runner).unwrap().current()).collect();
    let shell = Shell::new().unwrap();
    let answers = cmd!(shell, "python3 -c {ORACLE}").quiet().stdin(texts.join("\n")).read().unwrap();
    assert_eq!(answers.lines().count(), texts.len());
    assert!(answers.lines().filter(|answer| *answer != "error").count() > texts.len() / 2);
    for (text, python) in texts.iter().zip(answers.lines()) {
        let ours = evaluate(text);
        let agrees = match (&ours, python.parse::<i64>(), python.parse::<f64>()) {
            (Ok(Value::Integer(ours)), Ok(theirs), _) => *ours == theirs,
            // Only `pow` may differ from that of Python's C library, in the last place.
            (Ok(Value::Real(ours)), Err(_), Ok(theirs)) => {
                *ours == theirs || (text.contains("**") && (ours / theirs - 1.0).abs() < 1e-15)
            }
            (ours, ..) => ours.is_err() && python == "error",
        };
        assert!(agrees, "{text} is {python} in Python, not {ours:?}");
    }
}

proptest! {
    #![proptest_config(seeded(5000))]

    #[test]
    fn a_pack_computes_what_the_evaluator_does(
        text in expression(&["a", "b", "c", "a", "0", "1", "2", "4", "8", "0.5"]),
        // Quotients of these are exact as floats, as they always are in a pack.
        values in proptest::array::uniform3(select(&[-8i64, -2, -1, 0, 1, 2, 4, 16][..])),
    ) {
        let Ok(tree) = Tree::parse(&text, &NAMES) else { return Ok(()) };
        let mut frame = Frame::default();
        (0..).zip(values).for_each(|(var, value)| frame.set(Var(var), value));
        let lowered = tree.lower(&[0, 1, 2].map(|var| Value::Open(Var(var).into())));
        if let (Ok(known), Ok(lowered)) = (tree.eval(&values.map(Value::Integer)), lowered) {
            match lowered.eval(&frame) {
                Some(result) => prop_assert_eq!(Some(result as f64), known.as_f64()),
                // A pack has no negative exponents, and the sides of its quotients can overflow.
                None => prop_assert!(text.contains("**") || text.contains("<<") && text.contains(['/', '.'])),
            }
        }
    }

    #[test]
    fn bounds_never_rule_out_what_holds(
        text in expression(&["a", "b", "c", "1", "3", "20", "0.1"]),
        values in proptest::array::uniform3((-9i64..10, -9i64..10)),
    ) {
        let Ok(tree) = Tree::parse(&text, &NAMES) else { return Ok(()) };
        let holds = tree.eval(&values.map(|(value, _)| Value::Integer(value))).is_ok_and(|v| v.truth() == Some(true));
        prop_assert!(!holds || tree.may_hold(&values.map(|(value, other)| Bounds::of([value as f64, other as f64]))));
    }

    #[test]
    fn any_text_gives_a_value_or_a_fault_within_it(text in r#"([-+*/%<>=!&|()\[\],.'"abex019_é ]|min|not|in|if|for |range){0,16}"#) {
        if let Err(fault) = evaluate(&text) {
            prop_assert!(text.get(fault.span).is_some());
        }
    }
}

#[test]
fn a_pack_has_a_value_at_the_extremes_where_python_has() {
    for (text, a, b, expected) in [
        ("a >> b", 2, 1 << 40, Some(0)),
        ("a >> b", i64::MIN, 63, Some(-1)),
        ("a >> b", i64::MAX, 62, Some(1)),
        ("a >> 64", -5, 0, Some(-1)),
        ("a >> b", 1, -1, None),
        ("a << b", -1, 63, Some(i64::MIN)),
        ("a << b", 0, 100, Some(0)),
        ("a << b", 1, 63, None),
        ("a << b", -1, 64, None),
        ("a % b", i64::MIN, -1, Some(0)),
        ("a ** b", -1, (1 << 32) + 1, Some(-1)),
        ("floor(a / (a / b))", 7, -2, Some(-2)),
        ("floor(a / (a / b))", 7, 0, None),
        ("a // (1 + a / b)", 7, 0, None),
    ] {
        let (tree, mut frame) = (Tree::parse(text, &NAMES).unwrap(), Frame::default());
        frame.set(Var(0), a);
        frame.set(Var(1), b);
        let lowered = tree.lower(&[0, 1].map(|var| Value::Open(Var(var).into()))).unwrap();
        assert_eq!(lowered.eval(&frame), expected, "{text} of {a} and {b} in a pack");
        let known = tree.eval(&[a, b].map(Value::Integer)).ok();
        assert_eq!(known, expected.map(Value::Integer), "{text} of {a} and {b}");
    }
}

#[test]
fn a_short_expression_cannot_build_huge_lists() {
    let ranges = |count, between| vec!["range(65536)"; count].join(between);
    assert_eq!(evaluate(&format!("max({})", ranges(2, " + "))), Ok(Value::Integer(65535)));
    let cube = "[0 for r in [range(999)] for i in r for j in r for k in r if not 1]";
    for text in [
        ranges(70, " + "),
        format!("[{}]", ranges(90, ", ")),
        format!("max({})", ranges(90, ", ")),
        cube.into(),
    ] {
        assert!(evaluate(&text).unwrap_err().cause.ends_with("262144 items at most"), "{text}");
    }
}

#[test]
fn text_and_lists_behave_as_in_python() {
    for text in [
        "'float' == 'flo' + \"at\" != 1",
        "'oa' in 'float' not in ('half',)",
        "a in range(1, 9, 3) and 8 not in range(8) and range(3, 0, -2) == [3, 1]",
        "[2**i for i in range(3)] == [1, 2, 4] == [1] + list(range(2, 5, 2))",
        "[a * j for a in range(a) if a % 3 == 0 if a for j in (1, a)] == [3, 9, 6, 36] and a == 7",
        "[[i + j for i in range(i)] if i else 0 for i in range(3) for j in [b]] == [0, [-3], [-3, -2]]",
        "max([1, a, c]) == a and (1, 2) < (1, 3) and not [] and not ''",
    ] {
        assert_eq!(evaluate(text), Ok(Value::Integer(1)), "{text}");
    }
}

#[test]
fn faults_say_where_and_why() {
    let (deep, long) = ("(".repeat(100) + "1", "1 + ".repeat(250) + "1");
    let texts = [
        "1 + a // (b + 3)",
        "2 ** 64 - 1",
        "a + aa",
        "a && b",
        "a < 'x'",
        "(a",
        "min()",
        "017",
        "[i for i in 3]",
        "[i for i in [1]] + [i]",
        &deep,
        &long,
    ];
    let line = |text: &str| {
        let fault = evaluate(text).unwrap_err();
        format!("`{}`: {}\n", &text[fault.span], fault.cause)
    };
    expect![[r#"
        `a // (b + 3)`: this divides by zero
        `2 ** 64`: this overflows 64 bits
        `aa`: unknown name `aa`; here there are a, b, c
        `&&`: expressions are Python's; write `and`
        `a < 'x'`: 7 cannot be compared with the text 'x'
        ``: expected `)`, found the end
        `min()`: `min` cannot take 0 arguments
        `017`: a whole number does not start with 0; octal is written `0o17`
        `3`: `for` takes a list or a range
        `i`: unknown name `i`; here there are a, b, c
        `(`: an expression nests 40 deep at most
        `1`: an expression has 500 tokens at most
    "#]]
    .assert_eq(&texts.map(line).concat());
}
