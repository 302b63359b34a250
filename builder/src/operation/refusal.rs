//! Why a configuration is not legal for a call, in words.

use kernelpack::format::{Configuration, Expr, Frame, Var};

use crate::operation::Operation;

/// Completes "It is not legal, since ...". `variables` has the names of the call's.
pub(crate) fn cause(configuration: &Configuration, frame: &Frame, variables: &[&str]) -> String {
    if let Some(guard) =
        configuration.guards.iter().find(|guard| guard.eval(frame).is_none_or(|value| value == 0))
    {
        let read: Vec<_> = read_by(std::slice::from_ref(guard), variables).collect();
        let values: Vec<_> =
            read.iter().map(|&(var, name)| format!("{name} is {}", frame.get(var))).collect();
        return match read.iter().any(|&(_, name)| name == "algorithms") {
            true if configuration.guards.first() == Some(guard) => "its algorithm is not permitted".into(),
            true => "it leaves such a problem to another algorithm, unless its own is forced".into(),
            false => format!("it needs {}, and {}", guard.render(variables), values.join(" and ")),
        };
    }
    let mut frame = *frame;
    for (expr, var) in configuration.derived.iter().zip(Var::FIRST_DERIVED.0..) {
        let Some(value) = expr.eval(&frame) else {
            return format!("{} overflows or divides by zero", expr.render(variables));
        };
        frame.set(Var(var), value);
    }
    let is_prepared = frame.get(Var::IS_PREPARED) != 0;
    let prepared_bytes = if is_prepared { 0 } else { frame.get(configuration.prepared_bytes) };
    let workspace_bytes = frame.get(configuration.workspace_bytes).saturating_add(prepared_bytes);
    let shared_bytes =
        configuration.launches().map(|launch| frame.get(launch.shared_bytes)).max().unwrap_or(0);
    let is_too_large =
        |&[x, y, z]: &[i64; 3]| x.min(y).min(z) < 0 || x > i32::MAX.into() || y.max(z) > u16::MAX.into();
    let mut grids = configuration.launches().map(|launch| launch.grid.map(|extent| frame.get(extent)));
    match grids.find(is_too_large) {
        Some(grid) => format!("no GPU launches its grid of {grid:?}"),
        None if shared_bytes > frame.get(Var::SHARED_BYTES) => {
            format!(
                "it needs {shared_bytes} bytes of shared memory, and this GPU has {}",
                frame.get(Var::SHARED_BYTES)
            )
        }
        None if configuration.admit(&mut frame) => "this GPU lacks its instructions".into(),
        None => format!("it needs {workspace_bytes} bytes of workspace"),
    }
}

/// A call's sizes, and whatever else of it some guards read, such as an alignment.
pub(crate) fn describe_call(operation: &dyn Operation, guards: &[Expr], frame: &Frame) -> String {
    let names = operation.names();
    let others = read_by(guards, names.variables).filter(|(var, _)| !names.shape.contains(var));
    others.fold(operation.describe(frame), |text, (var, name)| format!("{text} {name}={}", frame.get(var)))
}

fn read_by<'a>(guards: &[Expr], variables: &[&'a str]) -> impl Iterator<Item = (Var, &'a str)> {
    let is_read =
        |&(var, _): &(Var, &str)| guards.iter().any(|guard| !guard.reads_only(&|other| other != var));
    (0..).map(Var).zip(variables.iter().copied()).filter(is_read)
}
