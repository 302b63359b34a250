//! Any text gives a value or a fault within it, and a pack's expression and the bounds agree with that value.
//!
//! An input is a byte for the value of each name, a byte for which of them are open, and the text.
#![no_main]

/// Only this module of the builder, which takes minutes to compile as a whole.
#[path = "../../../../builder/src/ops"]
mod ops {
    mod custom {
        #[allow(dead_code, reason = "the rest of the builder uses more of it")]
        mod python;

        use kernelpack::format::{Frame, Var};
        use python::{Bounds, Tree, Value};

        const NAMES: [&str; 3] = ["a", "b", "c"];
        const EXTREMES: [i64; 8] =
            [i64::MIN, i64::MIN + 1, -(1 << 31), 1 << 31, 1 << 32, (1 << 53) + 1, 1 << 62, i64::MAX];

        kernelpack_fuzz::fuzz_target!(|input: &[u8]| {
            if let Some((&[a, b, c, open], text)) = input.split_first_chunk()
                && let Ok(text) = str::from_utf8(text)
            {
                let number =
                    |byte: u8| *EXTREMES.get(usize::from(byte ^ 0x80)).unwrap_or(&byte.cast_signed().into());
                check(text, [a, b, c].map(number), open);
            }
        });

        fn check(text: &str, numbers: [i64; 3], open: u8) {
            let values = numbers.map(Value::Integer);
            let (mut frame, mut partly) = (Frame::default(), values.clone());
            for name in (0..3).filter(|name| open >> name & 1 == 1) {
                frame.set(Var(name), numbers[usize::from(name)]);
                partly[usize::from(name)] = Value::Open(Var(name).into());
            }
            let is_within =
                |fault: &python::Fault| assert!(text.get(fault.span.clone()).is_some(), "{fault:?}");
            let Ok(tree) = Tree::parse(text, &NAMES).inspect_err(is_within) else { return };
            let number = tree.lower(&partly).inspect_err(is_within).map(|expr| expr.eval(&frame));
            let truth = tree.lower_condition(&partly).inspect_err(is_within).map(|expr| expr.eval(&frame));
            let known = tree.eval(&values).inspect_err(is_within);

            let holds = known.as_ref().is_ok_and(|known| known.truth() == Some(true));
            let bounds = numbers.map(|number| Bounds::of([number as f64, f64::from(open >> 3)]));
            assert!(!holds || tree.may_hold(&bounds), "the bounds rule out {numbers:?}");

            let (number, truth) = (number.ok(), truth.ok());
            let agrees = match &known {
                Ok(known) => {
                    let is_equal = |number: i64| match known {
                        Value::Integer(integer) => number == *integer,
                        _ => known.as_f64() == Some(number as f64),
                    };
                    number.is_none_or(|number| number.is_some_and(is_equal))
                        && truth.is_none_or(|truth| truth.map(|truth| truth != 0) == known.truth())
                }
                // A pack computes no more of a list than it needs.
                Err(fault) if fault.cause.contains("divides by zero") => {
                    number.or(truth).flatten().is_none()
                        || parts(&tree, &partly).iter().any(|part| matches!(part, Value::List(_)))
                }
                Err(_) => true,
            };
            assert!(
                agrees || floats_excuse(&parts(&tree, &values), truth == Some(None)),
                "with {numbers:?} this is {known:?}, but in a pack {number:?} and as a condition {truth:?}"
            );
        }

        /// The values of a tree and of all within it, where they have one.
        fn parts(tree: &Tree, values: &[Value]) -> Vec<Value> {
            let within = tree.children().iter().flat_map(|child| parts(child, values));
            let shortened = |part| if let Value::List(_) = part { Value::List([].into()) } else { part };
            within.chain(tree.eval(values).map(shortened)).collect()
        }

        /// Floats round unless they are short. A pack has exact quotients instead, whose two sides can overflow.
        fn floats_excuse(parts: &[Value], pack_has_no_value: bool) -> bool {
            let is_short = |number: f64| number.abs() < 1e6 && (number * 1024.0).fract() == 0.0;
            parts.iter().any(|part| matches!(part, Value::Real(_)))
                && (pack_has_no_value || !parts.iter().filter_map(Value::as_f64).all(is_short))
        }
    }
}

/// Stands in for the builder's advice on spelling.
mod support {
    pub fn closest<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
        known.into_iter().find(|name| name.eq_ignore_ascii_case(given))
    }
}
