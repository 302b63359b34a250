//! A GEMM on the user's arrays.

use kernelpack::{
    Activation, DType, Gemm, Layout, Plan, Planner,
    format::{Call, gemm as var},
};

use super::storage::Storage;
use crate::{
    Error, Result,
    device::{Device, HostBuffer, Launched},
    input::array::Array,
};

/// The most that [`Settings::offset`] and [`Settings::pad`] may be.
const MAX_SLACK_ELEMENTS: usize = 1 << 20;

/// All about a GEMM but its sizes and its data.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Settings {
    /// The type of A and B.
    pub dtype: DType,
    /// The type of C, unless it is the default.
    pub output: Option<DType>,
    /// How A and B are stored.
    pub layout: Layout,
    /// The factor of the product.
    pub alpha: f64,
    /// The factor of the old C.
    pub beta: f64,
    /// What is applied last.
    pub activation: Activation,
    /// Elements by which every operand lies past an aligned address.
    pub offset: usize,
    /// Elements that are added to each leading dimension.
    pub pad: usize,
    /// The most workspace, in bytes.
    pub workspace_limit: usize,
}

impl Settings {
    /// The problem with these sizes. `shared` says whether one A, and one B, serves the whole batch.
    pub fn gemm(&self, [m, n, k, batch]: [usize; 4], shared: [bool; 2]) -> Result<Gemm> {
        for (name, value) in [("offset", self.offset), ("pad", self.pad)] {
            if value > MAX_SLACK_ELEMENTS {
                return Err(Error::input(format!(
                    "the {name} is {value}, and may be {MAX_SLACK_ELEMENTS} at most"
                )));
            }
        }
        let output = self.output.or(self.dtype.outputs().first().copied()).unwrap_or(self.dtype);
        let stored = [
            if self.layout.a_transposed() { (k, m) } else { (m, k) },
            if self.layout.b_transposed() { (n, k) } else { (k, n) },
            (m, n),
        ];
        let [lda, ldb, ldc] = stored.map(|(_, columns)| columns.saturating_add(self.pad));
        let stride = |matrix: usize, leading| match shared.get(matrix) {
            Some(true) => 0,
            _ => stored[matrix].0.saturating_mul(leading),
        };
        let address = |dtype: DType| self.offset as u64 * u64::from(dtype.bytes());
        Ok(Gemm::new(self.dtype, m, n, k)
            .layout(self.layout)
            .output(output)
            .alpha(self.alpha)
            .beta(self.beta)
            .activation(self.activation)
            .batch(batch)
            .leading_dimensions(lda, ldb, ldc)
            .batch_strides(stride(0, lda), stride(1, ldb), stride(2, ldc))
            .alignments(address(self.dtype), address(self.dtype), address(output))
            .workspace_limit(self.workspace_limit))
    }
}

/// A GEMM's operands, as they are stored. A third axis in front is a batch.
#[derive(Clone, Debug)]
pub struct Arrays {
    /// `[m, k]`, or `[k, m]` if it is transposed.
    pub a: Array,
    /// `[k, n]`, or `[n, k]` if it is transposed.
    pub b: Array,
    /// The old C.
    pub c: Option<Array>,
    /// `[n]`.
    pub bias: Option<Array>,
    /// The scale of A, and of B.
    pub scales: [Option<f64>; 2],
}

impl Arrays {
    /// The problem that the arrays' shapes describe.
    pub fn gemm(&self, settings: &Settings) -> Result<Gemm> {
        let layout = settings.layout;
        let (a_batch, m, k) = matrix_shape(&self.a, layout.a_transposed())?;
        let (b_batch, b_k, n) = matrix_shape(&self.b, layout.b_transposed())?;
        let (Array { name: a, shape: a_shape, .. }, Array { name: b, shape: b_shape, .. }) =
            (&self.a, &self.b);
        let disagree = |what| Error::input(format!("{a} is {a_shape:?} and {b} is {b_shape:?}, so {what}"));
        if k != b_k {
            let advice = "arrays are given as they are stored, and --layout says which are transposed";
            return Err(disagree(format!(
                "in layout {layout} one has k = {k} and the other k = {b_k}; {advice}"
            )));
        }
        let batch = match (a_batch, b_batch) {
            (1, batch) | (batch, 1) => batch,
            (batch, other) if batch == other => batch,
            _ => return Err(disagree("their batches differ; only a batch of one matrix is shared".into())),
        };
        let output = self.output_shape([batch, m, n]);
        if batch.saturating_mul(m).saturating_mul(n) > Array::MAX_ELEMENTS {
            return Err(disagree(format!("the product, {output:?}, has more than 2^30 elements")));
        }
        for (array, needed) in [(&self.c, output), (&self.bias, vec![n])] {
            if let Some(array) = array.as_ref().filter(|array| array.shape != needed) {
                return Err(
                    array.error(format_args!("its shape is {:?}, but must be {needed:?}", array.shape))
                );
            }
        }
        if self.c.is_none() && settings.beta != 0.0 {
            return Err(Error::input(format!("beta is {}, so the old C is needed; give --c", settings.beta)));
        }
        settings.gemm([m, n, k, batch], [a_batch == 1, b_batch == 1])
    }

    fn output_shape(&self, extents: [usize; 3]) -> Vec<usize> {
        extents[3 - self.a.shape.len().max(self.b.shape.len())..].to_vec()
    }

    /// Runs a plan of [`Arrays::gemm`], and returns C.
    pub fn run(
        &self,
        settings: &Settings,
        device: &Device,
        planner: Planner,
        plan: &Plan,
    ) -> Result<(Array, Vec<Launched>)> {
        let storage = Storage::new(plan.call())?;
        let mut buffers = self.buffers(plan.call(), &storage, settings.offset)?;
        let launches = device.execute(planner, plan, &mut buffers)?;
        let c = buffers[usize::from(var::C)].as_ref().ok_or_else(|| Error::failed("there is no C"))?;
        let [batch, m, n, _] = storage.sizes;
        let (shape, values) =
            (self.output_shape([batch, m, n]), storage.c.indices().map(|at| c.get(at)).collect());
        Ok((Array { name: "C".into(), dtype: Some(storage.output), shape, values }, launches))
    }

    fn buffers(&self, call: &Call, storage: &Storage, offset: usize) -> Result<Vec<Option<HostBuffer>>> {
        let scalar = |(value, name): (Option<f64>, &str)| value.map(|value| Array::scalar(name, value));
        let [scale_a, scale_b] =
            [(self.scales[0], "the scale of A"), (self.scales[1], "the scale of B")].map(scalar);
        let inputs = [Some(&self.a), Some(&self.b), self.c.as_ref(), self.bias.as_ref()];
        let matrices = [
            storage.a.transposed_if(storage.layout.a_transposed()),
            storage.b.transposed_if(storage.layout.b_transposed()),
            storage.c,
        ];
        let fill = |(index, array): (usize, Option<&Array>)| {
            let operand = match (call.operands[index], array) {
                (None, Some(array)) => {
                    return Err(array.error("s32 output is exact, so it takes no bias or scale"));
                }
                (Some(operand), _) if array.is_some() || !operand.optional => operand,
                _ => return Ok(None),
            };
            if operand.elements > 2 * Array::MAX_ELEMENTS as u64 {
                return Err(Error::input(format!(
                    "with its padding, {} has more than 2^31 elements",
                    operand.name
                )));
            }
            let mut buffer = HostBuffer::poisoned(&operand, offset);
            let Some(array) = array else { return Ok(Some(buffer)) };
            array.check_fits(operand.dtype)?;
            match matrices.get(index) {
                Some(matrices) => {
                    matrices.indices().zip(&array.values).for_each(|(at, &x)| buffer.set(at, x))
                }
                None => array.values.iter().enumerate().for_each(|(at, &x)| buffer.set(at, x)),
            }
            Ok(Some(buffer))
        };
        inputs.into_iter().chain([scale_a.as_ref(), scale_b.as_ref()]).enumerate().map(fill).collect()
    }
}

/// Batch, rows and columns, as the matrix is multiplied.
fn matrix_shape(array: &Array, transposed: bool) -> Result<(usize, usize, usize)> {
    let (batch, rows, columns) = match array.shape[..] {
        [rows, columns] => (1, rows, columns),
        [batch, rows, columns] => (batch, rows, columns),
        _ => {
            let cause = format!("its shape is {:?}; a matrix has two axes, and a batch three", array.shape);
            return Err(array.error(cause));
        }
    };
    Ok(if transposed { (batch, columns, rows) } else { (batch, rows, columns) })
}
