//! The logs and benchmarks of BLAS libraries.

use expect_test::expect;

use super::{drafted, noted, says, swept};

const TUNABLE_OP: &str = "\
Validator,PT_VERSION,2.9.0
GemmTunableOp_Half_TN,tn_320_48_1024_ld_1024_1024_320,Default,0.011
GemmAndBiasTunableOp_Half_TN,tn_320_7_1024_ld_1024_1024_320,Gemm_Hipblaslt_1,0.01
GemmStridedBatchedTunableOp_float_NT,nt_8_16_24_B_6_ld_8_16_8,Default,0.02
GemmTunableOp_tf32_NN,nn_8_16_24
ScaledGemmTunableOp_Float8_e4m3fn_Float8_e4m3fn_BFloat16_TN,tn_64_32_128_ld_128_128_64_rw_1_bias_None,Default,0.02
ScaledGemmTunableOp_Float8_e4m3fn_Float8_e5m2_Half_TN,tn_64_32_128_ld_128_128_64_rw_0_bias_None,Default,0.02
GemmTunableOp_c10::complex<float>_NN,nn_8_8_8_ld_8_8_8,Default,0.02
GemmTunableOp_Half_TN,tn_320_
";

#[test]
fn tunable_op() {
    let clean = drafted("t.csv", TUNABLE_OP, "");
    expect![[r#"
        note: t.csv: its column-major products are turned row-major: m and n change places, and so do A and B
        note: t.csv: left out: `e4m3fn` times `e5m2` (line 7); a call without a whole number for `n` (line 9); inputs in `c10::complex<float>` (line 8)
        [[gemm]] types = [f16] layouts = [NT] widen = true
          { m = { from = 7, to = 48 }, n = 320, k = 1024, weight = 0.5 },
        [[gemm]] types = [f32] layouts = [TN] widen = true
          { m = 16, n = 8, k = 24, batch = 6 },
        [[gemm]] types = [tf32] layouts = [NN] widen = true
          { m = 16, n = 8, k = 24 },
        [[scaled-gemm]] types = [e4m3] scales = [rows] widen = true
          { m = 32, n = 64, k = 128 },
    "#]].assert_eq(&clean);
    let saved = format!("\u{feff}{}", TUNABLE_OP.replace(',', ";").replace('\n', "\r\n"));
    assert_eq!(drafted("t.csv", Vec::from_iter(saved.encode_utf16().flat_map(u16::to_le_bytes)), ""), clean);

    let read = swept("t.csv", TUNABLE_OP, &[("gemm", "shapes = 't.csv'\ntypes = 'f16'\nwiden = false")]);
    assert_eq!(read, ["gemm/f16/NT [7, 320, 1024, 1]", "gemm/f16/NT [48, 320, 1024, 1]"]);
    says(&noted("t.csv", TUNABLE_OP, "gemm.shapes = 't.csv'"), "t.csv also has calls for [[scaled-gemm]]");
    says(&noted("t.csv", TUNABLE_OP, "conv.shapes = 't.csv'"), "no call for [[conv]], but some for [[gemm]]");
    says(&drafted("t.csv", "Validator,PT_VERSION,2.9.0", ""), "it holds no call that can be used");
}

/// `arguments` are such as `m=8 n=4`.
fn logged(function: &str, arguments: &str, math_mode: &str) -> String {
    let line = |argument: &str| format!("i!  {}\n", argument.replace('=', ": type=int; val="));
    let arguments = String::from_iter(arguments.split_whitespace().map(line));
    format!(
        "I! cuBLAS (v12.4) function cublasStatus_t cublas{function}(cublasHandle_t, int) called:\n{arguments}\
         i!Process=1; Thread=2; GPU=0; Handle=POINTER (IN HEX:0x0x1); MathMode=CUBLAS_{math_mode}_MATH\n"
    )
}

#[test]
fn cublas() {
    let linear = "transa=CUBLAS_OP_T(1) transb=CUBLAS_OP_N(0) m=64 n=5 k=32";
    let mixed = format!("{linear} Atype=CUDA_R_16BF(14) Btype=CUDA_R_16BF(14) Ctype=CUDA_R_32F(0)");
    let log = [
        "loading the model\n".into(),
        logged("Create_v2", "", "DEFAULT"),
        logged("GemmEx", &mixed, "DEFAULT").repeat(3),
        logged("GemmStridedBatchedEx", &format!("{mixed} batchCount=12").replace("OP_T", "OP_N"), "DEFAULT"),
        logged("Sgemm_v2", linear, "TF32_TENSOR_OP"),
        logged("Dgemv_v2", "trans=CUBLAS_OP_T(1) m=40 n=24", "DEFAULT"),
        logged("Cgemm_v2", linear, "DEFAULT"),
        logged("Saxpy_v2", "n=9", "DEFAULT").repeat(2),
    ];
    expect![[r#"
        note: c.log: its column-major products are turned row-major: m and n change places, and so do A and B
        note: c.log: left out: `cublasCgemm_v2` (line 57); `cublasSaxpy_v2` (line 64, and 1 more)
        [[gemm]] types = [bf16] layouts = [NN] widen = true
          { m = 5, n = 64, k = 32, batch = 12 },
        [[gemm]] types = [bf16] layouts = [NT] widen = true
          { m = 5, n = 64, k = 32, weight = 3 },
        [[gemm]] types = [tf32] layouts = [NT] widen = true
          { m = 5, n = 64, k = 32 },
        [[gemm]] types = [f64] layouts = [NT] widen = true
          { m = 1, n = 24, k = 40 },
    "#]]
    .assert_eq(&drafted("c.log", log.concat(), ""));
}

#[test]
fn cublas_lt() {
    let line = |level, dtype, [a, b, d]: [&str; 3], compute| {
        format!(
            "[2026-01-02 03:04:05][cublasLt][7][{level}][cublasLtMatmul] A=0X1 Adesc=[type={dtype} {a}] B=0X2 \
             Bdesc=[type={dtype} {b}] D=0X3 Ddesc=[type=R_32F {d}] computeDesc=[scaleType=R_32F {compute}] beta=0\n"
        )
    };
    let linear = ["rows=32 cols=64 ld=32", "rows=32 cols=5 ld=32", "rows=64 cols=5 ld=64"];
    let by_rows = ["rows=3 cols=8", "rows=8 cols=16", "rows=3 cols=16"]
        .map(|own| format!("{own} order=ORDER_ROW batchCount=4"));
    let log = [
        line("Api", "R_16F", linear, "transa=OP_T"),
        line("Trace", "R_16F", linear, "transa=OP_T"),
        line("Trace", "R_32F", by_rows.each_ref().map(String::as_str), "computeType=COMPUTE_32F_FAST_TF32"),
        line("Trace", "R_8F_E4M3", linear, "transa=OP_T aScalePointer=0x4"),
        line("Trace", "R_4F_E2M1", linear, "transa=OP_T"),
    ];
    expect![[r#"
        note: lt.log: its column-major products are turned row-major: m and n change places, and so do A and B
        note: lt.log: left out: inputs in `R_4F_E2M1` (line 5)
        [[gemm]] types = [f16] layouts = [NT] widen = true
          { m = 5, n = 64, k = 32 },
        [[gemm]] types = [tf32] layouts = [NN] widen = true
          { m = 3, n = 16, k = 8, batch = 4 },
        [[scaled-gemm]] types = [e4m3] scales = [rows] widen = true
          { m = 5, n = 64, k = 32 },
    "#]]
    .assert_eq(&drafted("lt.log", log.concat(), ""));
    says(&drafted("lt.log", "[cublasLt][7][Info][cublasLtCreate] device #0", ""), "CUBLASLT_LOG_LEVEL=2");
}

#[test]
fn hipblaslt_bench() {
    let header = "transA,transB,grouped_gemm,batch_count,m,n,k,lda,a_type,b_type,d_type,compute_type,us";
    let output = format!(
        "hipBLASLt version: 1000\nwith 206.1 GB memory, max. SCLK 2100 MHz, max. MCLK 1300 MHz\n\
         [0]:{header}\n    T,N,0,1,64,5,32,32,bf16_r,bf16_r,f32_r,f32_r,2.5\n    --Solution index: 3\n\
         [1]:{header}\n    T,N,0,1,64,5,32,32,bf16_r,bf16_r,f32_r,f32_r,2.4\nWinner:\n\
         {header}\n    N,T,0,3,8,16,24,8,f32_r,f32_r,f32_r,xf32_r,1.0\n    N,N,1,1,8,8,8,8,f16_r,f16_r,f16_r,f32_r,1.0\n"
    );
    expect![[r#"
        note: h.csv: its column-major products are turned row-major: m and n change places, and so do A and B
        note: h.csv: left out: a grouped product (line 11)
        [[gemm]] types = [bf16] layouts = [NT] widen = true
          { m = 5, n = 64, k = 32 },
        [[gemm]] types = [tf32] layouts = [TN] widen = true
          { m = 16, n = 8, k = 24, batch = 3 },
    "#]]
    .assert_eq(&drafted("h.csv", &output, ""));
    says(
        &drafted("h.csv", output.replace(",16,", ",x,"), ""),
        "h.csv: line 10, column `n`: `x` is not a whole number",
    );

    let command = "hipblaslt-bench --api_method c -m 64 -n 5 -k 32 --transA T --transB N --a_type bf16_r --d_type f32_r\n";
    says(
        &drafted("h.log", command.repeat(2), ""),
        "[bf16] layouts = [NT] widen = true\n  { m = 5, n = 64, k = 32, weight = 2 }",
    );
    let old = "[0]transA,transB,grouped_gemm,batch_count,m,n,k,d_type\nN,N,0,1,8,8,8,f32_r";
    says(&noted("h.csv", old, "gemm.shapes = 'h.csv'"), "`d_type` is the output's type");
}

#[test]
fn cutlass_profiler() {
    let csv = "\
Problem,Provider,OperationKind,Operation,gemm_kind,m,n,k,A,B,C,D,batch_count,op_class,Runtime
1,CUTLASS,gemm,one,universal,64,5,32,f16:row,f16:column,f32:column,f32:column,1,tensorop,0.1
1,CUTLASS,gemm,two,universal,64,5,32,f16:row,f16:column,f32:column,f32:column,1,tensorop,0.2
2,CUTLASS,gemm,three,universal,64,5,32,f32:row,f32:row,void:row,f32:row,2,tensorop,0.2
3,CUTLASS,gemm,four,universal,64,5,32,s4:row,s4:column,s32:column,s32:column,1,tensorop,0.2
4,CUTLASS,spgemm,five,universal,64,5,32,f16:row,f16:column,f16:row,f16:row,1,tensorop,0.2

Problem,Provider,OperationKind,Operation,conv_kind,n,h,w,c,k,r,s,p,q,pad_h,pad_w,stride_h,stride_w,Activation,Filter,Output
1,CUTLASS,conv2d,six,fprop,2,14,12,8,16,3,1,7,6,1,0,2,2,f16:nhwc,f16:nhwc,f32:nhwc
1,CUTLASS,conv2d,seven,dgrad,2,14,12,8,16,3,1,7,6,1,0,2,2,f16:nhwc,f16:nhwc,f32:nhwc
1,CUTLASS,conv2d,eight,wgrad,2,14,12,8,16,3,1,7,6,1,0,2,2,f16:nhwc,f16:nhwc,f32:nhwc
";
    expect![[r#"
        note: c.csv: its column-major products are turned row-major: m and n change places, and so do A and B
        note: c.csv: left out: `spgemm` (line 6); `wgrad` (line 11); inputs in `s4` (line 5)
        [[gemm]] types = [f16] layouts = [NT] widen = true
          { m = 5, n = 64, k = 32 },
        [[gemm]] types = [tf32] layouts = [NN] widen = true
          { m = 64, n = 5, k = 32, batch = 2 },
        [[conv]] types = [f16] layouts = [nhwc] widen = true
          { batch = 2, channels = 8, size = [14, 12], window = [3, 1], stride = [2, 2], padding = [1, 0], filters = 16 },
        [[conv-transpose]] types = [f16] layouts = [nhwc] widen = true
          { batch = 2, channels = 16, size = [7, 6], window = [3, 1], stride = [2, 2], padding = [1, 0], output_padding = [1, 1], filters = 8 },
    "#]].assert_eq(&drafted("c.csv", csv, ""));
}
