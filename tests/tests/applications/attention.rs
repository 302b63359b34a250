//! Attention as applications call it, on every shipped pack: what other libraries got wrong, and what is refused.

use std::ops::Range;

use cudarc::driver::{
    CudaSlice,
    sys::{CUgraphInstantiate_flags, CUstreamCaptureMode},
};
use half::f16;
use kernelpack::{Attention, DType, Planner, cudarc_0_19::Operands};
use kernelpack_tests::{SHIPPED, gpu};

use crate::rig::{Rig, halves};

const DIM: usize = 64;

fn rigs() -> impl Iterator<Item = Rig> {
    SHIPPED.iter().map(|(_, pack, gpus)| Rig::new(gpus[0], pack))
}

/// With one head.
fn problem(batch: usize, queries: usize, keys: usize) -> Attention {
    Attention::new(DType::F16, batch, queries, keys, 1, DIM)
}

/// Heads that are 1 in the place of their number, and else 0. As values, they make an output show each key's weight.
fn numbered(heads: usize) -> Vec<f32> {
    (0..heads * DIM).map(|at| f32::from(at / DIM % DIM == at % DIM)).collect()
}

/// The output of a query that weighs some numbered values alike.
fn mean_of(keys: impl IntoIterator<Item = usize> + Clone) -> Vec<f32> {
    let (mut mean, count) = (vec![0.0; DIM], keys.clone().into_iter().count());
    keys.into_iter().for_each(|key| mean[key % DIM] += 1.0 / count as f32);
    mean
}

/// The operands of one call. All scores are 0 unless Q and K are changed.
#[derive(Clone, Default)]
struct Call {
    q: Vec<f32>,
    k: Vec<f32>,
    v: Vec<f32>,
    mask: Option<Vec<f32>>,
    /// The lengths, the page table, and the offsets of queries and keys.
    lists: [Option<Vec<i32>>; 4],
}

impl Call {
    /// With so many heads in all.
    fn new(queries: usize, keys: usize) -> Self {
        Self { q: vec![0.0; queries * DIM], k: vec![0.0; keys * DIM], v: numbered(keys), ..Self::default() }
    }

    /// Rows that are not written are -1.
    fn run(&self, rig: &Rig, problem: Attention) -> Vec<f32> {
        let upload = |values: &Vec<f32>| rig.stream.clone_htod(&halves(values)).unwrap();
        let ([q, k, v], mask) = ([&self.q, &self.k, &self.v].map(upload), self.mask.as_ref().map(upload));
        let lists =
            self.lists.each_ref().map(|list| list.as_ref().map(|list| rig.stream.clone_htod(list).unwrap()));
        let mut output = upload(&vec![-1.0; self.q.len()]);
        let mut operands = mask.iter().fold(Operands::attention(&q, &k, &v, &mut output), Operands::mask);
        let methods =
            [Operands::kv_lengths, Operands::page_table, Operands::query_offsets, Operands::key_offsets];
        for (list, add) in lists.iter().zip(methods) {
            operands = list.iter().fold(operands, add);
        }
        rig.kernels.run(&rig.stream, &problem, operands).unwrap();
        download(rig, &output)
    }

    #[track_caller]
    fn gives(&self, problem: Attention, rows: impl IntoIterator<Item = Vec<f32>>) {
        let expected = Vec::from_iter(rows.into_iter().flatten());
        for rig in rigs() {
            assert_close(&self.run(&rig, problem), &expected);
        }
    }
}

fn download(rig: &Rig, buffer: &CudaSlice<f16>) -> Vec<f32> {
    rig.stream.clone_dtoh(buffer).unwrap().into_iter().map(f16::to_f32).collect()
}

/// Within the rounding of a weight and of the output.
#[track_caller]
fn assert_close(got: &[f32], expected: &[f32]) {
    assert_eq!(got.len(), expected.len());
    for (at, (got, expected)) in got.iter().zip(expected).enumerate() {
        assert!(
            (got - expected).abs() <= expected.abs() / 1024.0 + 1e-7,
            "row {}, {}: {got}, not {expected}",
            at / DIM,
            at % DIM
        );
    }
}

fn seeing<const N: usize>(keys: [Range<usize>; N]) -> [Vec<f32>; N] {
    keys.map(mean_of)
}

/// pytorch/pytorch#108108
#[test]
fn the_caller_chooses_at_which_end_causal_queries_line_up() {
    Call::new(2, 5).gives(problem(1, 2, 5).causal(), seeing([0..4, 0..5]));
    Call::new(2, 5).gives(problem(1, 2, 5).causal_from_start(), seeing([0..1, 0..2]));
}

/// Dao-AILab/flash-attention#1778
#[test]
fn queries_in_front_of_the_first_key_give_zeros() {
    Call::new(5, 2).gives(problem(1, 5, 2).causal(), seeing([0..0, 0..0, 0..0, 0..1, 0..2]));
}

/// huggingface/transformers#39408
#[test]
fn a_window_of_four_has_four_keys_with_the_querys_own() {
    Call::new(3, 9).gives(problem(1, 3, 9).causal().window(4), seeing([3..7, 4..8, 5..9]));
}

/// flashinfer-ai/flashinfer#4401
#[test]
fn very_low_scores_and_splits_without_keys_give_an_ordinary_softmax() {
    let (keys, used) = (4096, 200);
    let mut call = Call { lists: [Some(vec![used as i32]), None, None, None], ..Call::new(1, keys) };
    call.q[..2].copy_from_slice(&[256.0, 1.0]);
    call.k
        .chunks_mut(DIM)
        .zip((0..3).cycle())
        .for_each(|(key, rest)| key[..2].copy_from_slice(&[-256.0, rest as f32]));
    let (weight, mut expected) = (|key: usize| ((key % 3) as f32).exp(), vec![0.0; DIM]);
    (0..used).for_each(|key| expected[key % DIM] += weight(key) / (0..used).map(weight).sum::<f32>());
    let problem = problem(1, 1, keys).scale(1.0);
    assert!(
        rigs().all(|rig| rig.kernels.plan(&problem).unwrap().workspace_bytes() > 0),
        "the keys are not split"
    );
    call.gives(problem, [expected]);
}

#[test]
fn equal_scores_weigh_keys_alike_however_large_they_are() {
    for (queries, value) in [(1, 10_000.0), (1, 12_000.0), (150, 12_000.0), (150, 60_000.0)] {
        let mut call = Call::new(queries, 400);
        [&mut call.q, &mut call.k].into_iter().for_each(|values| values.fill(value));
        call.gives(problem(1, queries, 400).workspace_limit(0), vec![mean_of(0..400); queries]);
    }
}

#[test]
fn a_residual_is_not_taken_for_the_values() {
    let rig = rigs().next().unwrap();
    let [input, mut output] = [(); 2].map(|()| rig.stream.alloc_zeros::<f16>(DIM).unwrap());
    let operands = Operands::attention(&input, &input, &input, &mut output).residual(&input);
    let error = rig.kernels.run(&rig.stream, &problem(1, 1, 1), operands).unwrap_err().to_string();
    assert!(error.contains("the residual"), "{error}");
}

#[test]
fn a_mask_of_the_least_finite_number_weighs_keys_alike_and_one_of_minus_infinity_hides_them() {
    let [least, hidden] = [f16::MIN.to_f32(), f32::NEG_INFINITY];
    let mask = [[least; 3], [hidden; 3], [hidden, 0.0, least]].concat();
    Call { mask: Some(mask), ..Call::new(3, 3) }
        .gives(problem(1, 3, 3).mask([1, 1, 3, 3]), seeing([0..3, 0..0, 1..2]));
}

/// flashinfer-ai/flashinfer#996 and #3563
#[test]
fn any_whole_ratio_of_heads_runs() {
    for heads in [28, 64] {
        let problem = Attention::new(DType::F16, 1, 2, 3, heads, DIM).kv_heads(4);
        let rows =
            (0..2 * heads).map(|row| mean_of((0..3).map(move |key| 4 * key + row % heads / (heads / 4))));
        Call::new(2 * heads, 3 * 4).gives(problem, rows);
    }
}

/// vllm-project/vllm#47305
#[test]
fn the_unused_slots_of_a_page_and_the_rest_of_a_cache_may_hold_nan() {
    let mut call = Call { lists: [Some(vec![19]), None, None, None], ..Call::new(150, 48) };
    [&mut call.k, &mut call.v].into_iter().for_each(|cache| cache[19 * DIM..].fill(f32::NAN));
    call.gives(problem(1, 150, 48), vec![mean_of(0..19); 150]);
    call.lists[1] = Some(vec![0, 1, 2]);
    call.gives(problem(1, 150, 48).paged(3, 16), vec![mean_of(0..19); 150]);
}

/// vllm-project/vllm#50483
#[test]
fn a_page_may_lie_beyond_element_2_to_the_31() {
    let pages = (1 << 31) / (16 * DIM) + 2;
    for rig in rigs() {
        // SAFETY: only the last page is read, and that is written first. The stand-in's memory is sparse.
        let mut cache = unsafe { rig.stream.alloc::<f16>(pages * 16 * DIM) }.unwrap();
        rig.stream
            .memcpy_htod(&halves(&numbered(16)), &mut cache.slice_mut((pages - 1) * 16 * DIM..))
            .unwrap();
        let [q, mut output] = [(); 2].map(|()| rig.stream.alloc_zeros::<f16>(DIM).unwrap());
        let table = rig.stream.clone_htod(&[pages as i32 - 1]).unwrap();
        let operands = Operands::attention(&q, &cache, &cache, &mut output).page_table(&table);
        rig.kernels.run(&rig.stream, &problem(1, 1, 16).paged(pages, 16), operands).unwrap();
        assert_close(&download(&rig, &output), &mean_of(0..16));
    }
}

/// Dao-AILab/flash-attention#2711. The stand-in fails any launch that leaves its buffers.
#[test]
fn lengths_are_clamped_and_pages_that_do_not_exist_are_zeros() {
    let (lengths, table) = (vec![i32::MAX, -3, 8], vec![1, 0, 0, 1, 2, 1]);
    let half_missing = mean_of(4..8).into_iter().map(|weight| weight / 2.0).collect();
    let call = Call { lists: [Some(lengths), Some(table), None, None], ..Call::new(3, 8) };
    call.gives(problem(3, 1, 8).paged(2, 4), [mean_of(0..8), mean_of(0..0), half_missing]);
}

#[test]
fn packed_sequences_see_only_their_own_keys_whatever_the_offsets() {
    let (packed, unwritten) = (problem(3, 2, 4).packed_queries(5).packed_keys(9), vec![-1.0; DIM]);
    let with = |queries: [i32; 4], keys: [i32; 4]| Call {
        lists: [None, None, Some(queries.into()), Some(keys.into())],
        ..Call::new(5, 9)
    };
    let [first, last] = seeing([0..4, 6..9]);
    with([0, 1, 1, 3], [0, 4, 6, 9])
        .gives(packed, [&first, &last, &last, &unwritten, &unwritten].map(Vec::clone));
    // Offsets that fall make an empty sequence, and no sequence is longer than the problem says.
    with([4, i32::MAX, -7, 3], [6, 99, i32::MIN, 9])
        .gives(packed, [&first, &first, &unwritten, &unwritten, &last].map(Vec::clone));
}

#[test]
fn one_captured_launch_serves_every_length() {
    for rig in rigs() {
        let (call, problem) = (Call::new(1, 2048), problem(1, 1, 2048).causal());
        let [q, k, v, mut output] = [&call.q, &call.k, &call.v, &call.q]
            .map(|values| rig.stream.clone_htod(&halves(values)).unwrap());
        let (plan, mut length) =
            (rig.kernels.plan(&problem).unwrap(), rig.stream.alloc_zeros::<i32>(1).unwrap());
        let mut workspace = rig.stream.clone_htod(&vec![0xff_u8; plan.workspace_bytes()]).unwrap();
        rig.kernels.prepare(&problem).unwrap();
        rig.stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL).unwrap();
        let operands =
            Operands::attention(&q, &k, &v, &mut output).kv_lengths(&length).workspace(&mut workspace);
        rig.kernels.launch(&rig.stream, &plan, operands).unwrap();
        let graph = rig.stream.end_capture(CUgraphInstantiate_flags(0)).unwrap().unwrap();
        for keys in [1, 700, 0, 65] {
            rig.stream.memcpy_htod(&[keys as i32], &mut length).unwrap();
            graph.launch().unwrap();
            assert_close(&download(&rig, &output), &mean_of(0..keys));
        }
    }
}

#[test]
fn a_bad_problem_is_an_error_that_names_the_cause() {
    let planner = Planner::new(&kernelpack_ampere::PACK.open().unwrap(), gpu("a100")).unwrap();
    let sized = |heads, dim| Attention::new(DType::F16, 2, 3, 5, heads, dim);
    let cases = [
        (sized(6, 64).kv_heads(4), "the number of key heads is 4, but must be a divisor"),
        (sized(6, 64).kv_heads(0), "the number of key heads is 0"),
        (sized(6, 257), "the head size is 257, but must be from 1 to 256"),
        (sized(6, 64).mask([2, 3, 3, 5]), "the mask's number of heads is 3"),
        (sized(6, 64).mask([2, 1, 5, 3]), "the mask's number of queries is 5"),
        (sized(6, 64).mask([1, 1, 1, 1]), "the mask's number of keys is 1"),
        (sized(6, 64).window(0), "the window is 0"),
        (sized(6, 64).paged(4, 0), "the page size is 0"),
        (sized(6, 64).paged(4, 4).packed_keys(9), "paged or packed, but not both"),
        (sized(6, 64).softcap(0.0), "soft cap"),
        (sized(6, 64).softcap(1e9), "up to 1000"),
        (sized(0, 64).kv_heads(usize::MAX), "the number of key heads"),
        (Attention::new(DType::F64, 1, 1, 1, 1, 64), "`attention` takes f16, bf16 and f32, but not f64"),
        (sized(6, 64).scale(f64::NAN), "finite scale"),
        (sized(6, 64).output_strides([1152, 64, 64]), "no two heads overlap"),
        (sized(6, 64).key_strides([usize::MAX, 384, 64]), "a stride is"),
        (sized(usize::MAX, 64), "the number of query heads is"),
        (Attention::new(DType::S8, 1, 1, 1, 1, 64), "s8"),
    ];
    for (problem, cause) in cases {
        let error = planner.plan(&problem).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn an_empty_problem_is_no_error() {
    for rig in rigs() {
        let (some, mut output) =
            (rig.stream.alloc_zeros::<f16>(DIM).unwrap(), rig.stream.clone_htod(&[f16::ONE; DIM]).unwrap());
        for (problem, expected) in [(problem(0, 1, 1), 1.0), (problem(1, 0, 1), 1.0), (problem(1, 1, 0), 0.0)]
        {
            rig.kernels
                .run(&rig.stream, &problem, Operands::attention(&some, &some, &some, &mut output))
                .unwrap();
            assert_eq!(download(&rig, &output), [expected; DIM]);
        }
    }
}
