//! Attention on the command line.

use std::path::PathBuf;

use kernelpack::{
    Attention, DType, Gemm, Pack,
    format::{Call, attention::*},
};

use crate::{
    Error, Result,
    input::array::{Array, element},
    operation::{self, Arrays, Flags, factor},
    ops::tensor::flags::{Numbers, numbers},
};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum HeadLayout {
    /// [batch, tokens, heads, dim]
    Bshd,
    /// [batch, heads, tokens, dim]
    Bhsd,
}

#[derive(clap::Args)]
struct Options {
    /// How the tensors are stored
    #[arg(long, default_value = "bshd", ignore_case = true)]
    layout: HeadLayout,

    /// The factor of every score [default: 1 / sqrt(dim)]
    #[arg(long, allow_hyphen_values = true, value_parser = factor)]
    scale: Option<f64>,

    /// Hide the keys after a query's own. The last query's own key is the last
    #[arg(long)]
    causal: bool,

    /// The same, but the first query's own key is the first, as in PyTorch
    #[arg(long, conflicts_with = "causal")]
    causal_from_start: bool,

    /// Hide all but N keys up to a query's own, which counts
    #[arg(long, value_name = "N")]
    window: Option<usize>,

    /// Turn each score into X tanh(score / X), before the mask
    #[arg(long, value_name = "X", value_parser = factor)]
    softcap: Option<f64>,

    /// Put every operand N elements past an aligned address
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = clap::value_parser!(u32).range(..=1 << 20))]
    offset: u32,

    /// The most workspace that the plan may ask for
    #[arg(long, value_name = "BYTES", default_value_t = Gemm::DEFAULT_WORKSPACE_BYTES)]
    workspace: usize,
}

impl Options {
    fn problem(&self, dtype: DType, [batch, queries, keys, heads, kv_heads, dim]: [usize; 6]) -> Attention {
        let address = u64::from(self.offset) * u64::from(dtype.bytes());
        let mut problem = Attention::new(dtype, batch, queries, keys, heads, dim).kv_heads(kv_heads);
        problem = if self.layout == HeadLayout::Bhsd { problem.heads_first() } else { problem };
        problem = if self.causal { problem.causal() } else { problem };
        problem = if self.causal_from_start { problem.causal_from_start() } else { problem };
        problem = self.scale.map_or(problem, |scale| problem.scale(scale));
        problem = self.window.map_or(problem, |keys| problem.window(keys));
        problem = self.softcap.map_or(problem, |cap| problem.softcap(cap));
        problem.alignments(address, address, address, address).workspace_limit(self.workspace)
    }

    /// An array's extents, as sequences or pages, tokens, heads and elements.
    fn extents(&self, array: &Array) -> Result<[usize; 4]> {
        let [slabs, first, second, dim] = axes(array, "it has four axes, as --layout says")?;
        Ok(if self.layout == HeadLayout::Bhsd {
            [slabs, second, first, dim]
        } else {
            [slabs, first, second, dim]
        })
    }
}

fn axes<const N: usize>(array: &Array, rule: &str) -> Result<[usize; N]> {
    array.shape[..]
        .try_into()
        .map_err(|_| array.error(format_args!("its shape is {:?}; {rule}", array.shape)))
}

/// output = softmax(scale Q K^T + mask) V
#[derive(clap::Args)]
pub(super) struct AttentionSizes {
    /// The sizes
    #[arg(long, value_name = "BATCH,QUERIES,KEYS,HEADS,KV_HEADS,DIM", value_parser = numbers)]
    shape: Numbers,

    /// The type of all tensors
    #[arg(long)]
    dtype: DType,

    /// Add a mask to the scores
    #[arg(long)]
    mask: bool,

    /// Take the keys from a cache with pages of N
    #[arg(long, value_name = "N")]
    page_size: Option<usize>,

    /// Take the sequences one after another, with their offsets on the device
    #[arg(long, conflicts_with = "page_size")]
    packed: bool,

    #[command(flatten)]
    options: Options,
}

impl Flags for AttentionSizes {
    type Described = Call;

    fn read(self, _: &Pack) -> Result<Call> {
        let misshapen =
            |_| Error::input("--shape is BATCH,QUERIES,KEYS,HEADS,KV_HEADS,DIM, such as 1,512,512,32,8,128");
        let sizes @ [batch, queries, keys, ..]: [usize; 6] = self.shape.try_into().map_err(misshapen)?;
        let (mut problem, all) = (self.options.problem(self.dtype, sizes), |each| batch.saturating_mul(each));
        problem = if self.mask { problem.mask([batch, 1, queries, keys]) } else { problem };
        problem =
            if self.packed { problem.packed_queries(all(queries)).packed_keys(all(keys)) } else { problem };
        operation::lower(
            &self.page_size.map_or(problem, |size| problem.paged(all(keys.div_ceil(size.max(1))), size)),
        )
    }
}

/// output = softmax(scale Q K^T + mask) V
#[derive(clap::Args)]
pub(super) struct AttentionFiles {
    /// The queries
    #[arg(long, value_name = "Q.npy")]
    q: PathBuf,

    /// The keys, with heads that divide those of the queries
    #[arg(long, value_name = "K.npy")]
    k: PathBuf,

    /// The values, in the shape of the keys
    #[arg(long, value_name = "V.npy")]
    v: PathBuf,

    /// Add this to the scores: [batch, heads, queries, keys], where each of the first three may be 1
    #[arg(long, value_name = "MASK.npy")]
    mask: Option<PathBuf>,

    /// How many keys each sequence has: [batch]
    #[arg(long, value_name = "LENGTHS.npy")]
    kv_lengths: Option<PathBuf>,

    /// Each sequence's pages: [batch, pages]. The first axis of K and V is then the page
    #[arg(long, value_name = "TABLE.npy")]
    page_table: Option<PathBuf>,

    /// Convert the inputs to this type [default: that of the queries]
    #[arg(long)]
    dtype: Option<DType>,

    #[command(flatten)]
    options: Options,
}

impl Flags for AttentionFiles {
    type Described = Arrays;

    fn read(self, _: &Pack) -> Result<Arrays> {
        let (q, k, v, options) =
            (Array::read(&self.q)?, Array::read(&self.k)?, Array::read(&self.v)?, self.options);
        let (mask, table) = (Array::read_optional(&self.mask)?, Array::read_optional(&self.page_table)?);
        let dtype = self.dtype.or(q.dtype.filter(|dtype| Attention::TYPES.contains(dtype)));
        let dtype = dtype.ok_or_else(|| q.error("attention takes f16, bf16 and f32; give --dtype"))?;
        let ([batch, queries, heads, dim], [slabs, tokens, kv_heads, _]) =
            (options.extents(&q)?, options.extents(&k)?);
        let pages = table.as_ref().map(|table| axes(table, "a page table is [batch, pages]")).transpose()?;
        let pages = pages.map(|[_, pages]| pages);

        let mut problem =
            options.problem(dtype, [batch, queries, tokens * pages.unwrap_or(1), heads, kv_heads, dim]);
        problem = pages.map_or(problem, |_| problem.paged(slabs, tokens));
        if let Some(mask) = &mask {
            if mask.dtype.is_none_or(element::is_integer) {
                return Err(mask
                    .error("a mask is added, so it must hold floats: 0 to keep a key, and -inf to hide it"));
            }
            problem = problem.mask(axes(mask, "a mask is [batch, heads, queries, keys]")?);
        }
        let key_shape = [pages.map_or(batch, |_| slabs), k.shape[1], k.shape[2], dim];
        Arrays::new(&problem, q.shape.clone(), options.offset as usize)?
            .with(Q, q, None)?
            .with(K, k, Some(&key_shape))?
            .with(V, v, Some(&key_shape))?
            .with(MASK, mask, None)?
            .with(KEY_LENGTHS, Array::read_optional(&self.kv_lengths)?, Some(&[batch]))?
            .with(PAGE_TABLE, table, Some(&[batch, pages.unwrap_or(0)]))
    }
}
