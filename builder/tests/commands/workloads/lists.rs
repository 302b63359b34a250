//! Plain lists of shapes, as other tools' scripts write them.

use expect_test::expect;

use super::{drafted, noted, says, swept};

#[test]
fn an_outputs_type_is_never_the_inputs() {
    let read = |csv, keys: &str| {
        swept("s.csv", csv, &[("gemm", &format!("shapes = 's.csv'\nlayouts = 'NT'\n{keys}"))])
    };
    assert_eq!(
        read("M,N,K,dtype,out_dtype\n1,2,3,torch.float16,torch.float32", ""),
        ["gemm/f16/NT [1, 2, 3, 1]"]
    );
    assert_eq!(read("m,n,k,d_type,a_type\n1,2,3,i32_r,i8_r", ""), ["gemm/s8/NT [1, 2, 3, 1]"]);
    assert_eq!(read("m,n,k,d_type\n1,2,3,f32_r", "types = 'torch.half'"), ["gemm/f16/NT [1, 2, 3, 1]"]);
    says(
        &noted("s.csv", "m,n,k,d_type\n1,2,3,f32", "gemm.shapes = 's.csv'"),
        "`d_type` is BLAS's name for the output's type",
    );
}

#[test]
fn a_list_that_may_be_column_major_gets_a_note() {
    let notes = noted("s.csv", "m,n,k,lda,dtype,transa,transb\n1,2,3,3,f16,T,N", "gemm.shapes = 's.csv'");
    says(&notes, "s.csv has `lda`, as BLAS's column-major calls do, but is read as row-major");
}

#[test]
fn a_trace_may_have_more_calls_than_a_profile_has_shapes() {
    let calls = String::from_iter((0..100_002).map(|call| ["1,8,8\n", "1,8,8\n", "5,8,8\n"][call % 3]));
    expect![[r#"
        note: s.csv: shapes without a type get f16; choose another with --dtype
        [[gemm]] types = [f16] widen = true
          { m = 1, n = 8, k = 8, weight = 66700 },
          { m = { from = 1, to = 5 }, n = 8, k = 8, weight = 11100 },
    "#]]
    .assert_eq(&drafted("s.csv", format!("m,n,k\n{calls}"), ""));
}

#[test]
fn init_takes_a_recording_of_any_operation() {
    let csv = "dtype,layout,batch,channels,size,filters,window,count\nf16,nhwc,1,8,9x9,8,3x3,2\nf16,nhwc,3,8,9x9,8,3x3,2";
    expect![[r#"
        [[conv]] types = [f16] layouts = [nhwc] widen = true
          { batch = { from = 1, to = 3 }, channels = 8, size = [9, 9], window = [3, 3], filters = 8, weight = 1.33 },
    "#]].assert_eq(&drafted("s.csv", csv, ""));
    says(&drafted("s.csv", "rows,columns\n1,64", ""), "its columns suit several operations; call it one of");
    says(&drafted("softmax.csv", "rows,columns\n1,64", "--dtype f32"), "[[softmax]] types = [f32]");
    says(&drafted("s.csv", "m,n,k\n1,2,3", "--dim batch=1"), "--dim is for a model");
    says(
        &noted("s.csv", "m,n,k\n1,2,3", "gemm.shapes = { file = 's.csv', dims.batch = 1 }"),
        "it is no model",
    );
    says(&drafted("s.csv", "m,n,k,dtype\n1,2,3,e4m3", "--gpu t4"), "t4 has no such kernels: gemm/e4m3");
}
