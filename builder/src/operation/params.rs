//! A configuration's line of parameters, such as `block=64x64x32 stages=3`.

/// Each `name=value`. A user's value may have spaces in it, as `unsigned int` does.
pub(crate) fn fields(params: &str) -> impl Iterator<Item = &str> {
    let starts_field = |rest: &str| {
        rest.split_once('=').is_some_and(|(name, value)| {
            kernelpack::format::Name::is_identifier(name.trim_start_matches('_')) && !value.starts_with('=')
        })
    };
    let ends = params.match_indices(' ').map(|(at, _)| at).filter(move |at| starts_field(&params[at + 1..]));
    let mut start = 0;
    let field = move |end| params[std::mem::replace(&mut start, end)..end].trim();
    ends.chain([params.len()]).map(field).filter(|field| !field.is_empty())
}

/// Whether two lines have the same fields, in whatever order.
pub(crate) fn are_same(params: &str, other: &str) -> bool {
    beyond(params, other).is_empty() && beyond(other, params).is_empty()
}

/// The fields of `params` that `other` does not have with the same value.
pub(crate) fn beyond(params: &str, other: &str) -> String {
    fields(params).filter(|field| fields(other).all(|theirs| theirs != *field)).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_keeps_its_spaces() {
        let line = "T=unsigned int TEST=a == b && c==d _U=long long";
        assert!(fields(line).eq(["T=unsigned int", "TEST=a == b && c==d", "_U=long long"]));
        assert!(fields("untuned").eq(["untuned"]) && fields("").next().is_none());
        assert_eq!(beyond("T=unsigned int N=1", "T=unsigned char N=1"), "T=unsigned int");
    }
}
