//! What PTX has besides instructions: declarations, expressions, calls and targets.

use kernelpack_emulator::{Error, FaultKind, Options};

use crate::H100;
use crate::instructions::check;
use crate::snippet::{Shape, launch, module};

/// Runs four threads with these declarations before the kernel. Each leaves its result in `%r0`.
fn results(header: &str, declarations: &str, body: &str) -> Result<Vec<u32>, Error> {
    let ptx = module(&format!("{body} st.global.u32 [%g], %r0;"))
        .replace("8.8 .target sm_90a", header)
        .replace(".entry", &format!("{declarations} .entry"));
    Ok(launch(H100, &ptx, Shape::blocks(1, 4), &Options::default(), |_, _| Ok(()))?.0[..4].to_vec())
}

const HOPPER: &str = "8.8 .target sm_90";

#[test]
fn operands_may_be_expressions_and_elements_of_vectors() {
    check(
        "mov.b32 %r0, (0xF0 & 0xCC) | ~0xAA & 0xF = C5
        mov.b32 %r0, -1 + 2 * 3 << 9 / 2 - 1 = 28
        st.global.u32 [%out + 4 * 3 + -4], 7; ld.global.u32 %r0, [%out+8] = 7
        .reg.v2.b64 %v<2>; mov.v2.b64 %v1, {1, 2}; mov.v2.b64 %v1, {%v1.y, %v1.x}; sub.u64 %d0, %v1.r, %v1.g = 1
        .reg .b128 wide; mov.b128 wide, {1, 2}; st.shared.b128 [smem], wide; ld.shared.u32 %r0, [smem+8] = 2",
    );
}

#[test]
fn functions_take_registers_by_value() {
    let functions = ".func (.reg .u32 sum) add(.reg .u32 a, .reg .u32 b) { mov.u32 sum, b; add.u32 a, a, sum; mov.u32 sum, a; }
        .func (.param .b32 out) twice(.param .b32 in) { .reg .b32 r; ld.param.b32 r, [in]; call (r), add, (r, r); st.param.b32 [out], r; }";
    let run = |body| results(HOPPER, functions, body).unwrap();
    assert_eq!(run("call (%r0), add, (%t, 10); add.u32 %r0, %r0, %t;"), [10, 12, 14, 16]);
    assert_eq!(run("mov.u32 %r0, %t; @!%first call (%r0), add, (%r0, 5);"), [0, 6, 7, 8]);
    assert_eq!(run("call (%r0), twice, (%t);"), [0, 2, 4, 6]);
}

#[test]
fn a_pointer_leads_to_a_function_with_the_same_parameters() {
    let functions = ".func (.reg .u32 r) one(.reg .u32 a) { mov.u32 r, 1; } .func (.reg .u32 r) same(.reg .u32 a) { mov.u32 r, a; }
        .func (.reg .u32 r) wide(.reg .u64 a) { mov.u32 r, 2; }";
    let run = |other| {
        let call = "shape: .callprototype (.reg .u32 _) _ (.reg .u32 _); call (%r0), %d0, (%t), shape;";
        results(HOPPER, functions, &format!("mov.u64 %d0, {other}; @%first mov.u64 %d0, one; {call}"))
    };
    assert_eq!(run("same"), Ok(vec![1, 1, 2, 3]));
    assert!(matches!(run("wide"), Err(Error::Fault(fault)) if fault.kind == FaultKind::Trap));
}

#[test]
fn initialisers_have_rows_and_addresses() {
    let mask = |byte: usize| format!(", 0xFF{}(generic(rows)+8)", "00".repeat(byte));
    let bytes: String = (0..8).map(mask).collect();
    let variables = format!(
        ".global .attribute(.managed) .u32 rows[][2] = {{{{1}}, {{2, 3}}, {{4}}}};
        .const .align 8 .u8 packed[] = {{0, 0, 0, 0, 0, 0, 0, 0{bytes}}};"
    );
    let body = "ld.const.u64 %d0, [packed+8]; mad.wide.u32 %d0, %t, 4, %d0; ld.u32 %r0, [%d0];";
    assert_eq!(results(HOPPER, &variables, body), Ok(vec![2, 3, 4, 0]));
    for wrong in [".global .u64 p = missing;", ".global .u32 p = p;", ".global .u8 p[2][1] = {{1, 2}};"] {
        assert!(matches!(results(HOPPER, wrong, ""), Err(Error::Ptx { line: 1, .. })), "{wrong}");
    }
}

#[test]
fn printf_returns_the_number_of_its_arguments() {
    let text = Vec::from_iter("%-3ld%% of %s, %.*f\0".bytes().map(|byte| byte.to_string())).join(", ");
    let declarations = format!(
        ".extern .func (.param .b32 count) vprintf(.param .b64 format, .param .b64 list); .global .b8 text[] = {{{text}}};"
    );
    let body =
        ".param .b64 format; .param .b64 list; .param .b32 count; mov.u64 %d0, text; @%first mov.u64 %d0, 0;
        st.param.b64 [format], %d0; call.uni (count), vprintf, (format, list); ld.param.b32 %r0, [count];";
    assert_eq!(results(HOPPER, &declarations, body), Ok(vec![u32::MAX, 4, 4, 4]));
}

#[test]
fn code_for_old_targets_exchanges_values_without_masks() {
    let body = "vote.ballot.b32 %r1, !%first; shfl.bfly.b32 %r0, %t, 1, 31; add.u32 %r0, %r0, %r1;";
    for header in ["3.1 .target sm_30", "6.0 .target sm_35, texmode_independent", "6.3 .target sm_70"] {
        assert_eq!(results(header, "", body), Ok(vec![15, 14, 17, 16]), "{header}");
    }
}

#[test]
fn local_memory_can_be_volatile_in_new_versions() {
    let body = ".local .b32 own; st.volatile.local.u32 [own], %t; ld.volatile.local.u32 %r0, [own];";
    assert_eq!(results("9.1 .target sm_90", "", body), Ok(vec![0, 1, 2, 3]));
    assert!(matches!(results(HOPPER, "", body), Err(Error::Ptx { .. })));
}

#[test]
fn special_registers_describe_the_launch() {
    let body = "mov.u32 %r0, %smid; mov.pred %p0, %is_explicit_cluster; @%p0 add.u32 %r0, %r0, 10; \
        mov.u32 %r1, %ctaid.x; mad.wide.u32 %d0, %r1, 4, %out; st.global.u32 [%d0], %r0;";
    let run = |shape: Shape| shape.run(body, &Options::default()).unwrap().0[..2].to_vec();
    assert_eq!([Shape::blocks(2, 1), Shape::cluster(2, 1)].map(run), [[0, 1], [10, 11]]);
}
