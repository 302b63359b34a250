//! ResNet's architecture. The checkpoint's names give the depth and the kind of block.

use kernelpack::{Activation, Pool};
use kernelpack_tests::session::{Number, Result};

use crate::{
    checkpoint::Checkpoint,
    network::{Fused, Network, Tensor},
};

const LINEAR: Fused = Fused { stride: 1, residual: None, activation: Activation::Identity };
const RELU: Fused = Fused { activation: Activation::Relu, ..LINEAR };

/// Adds all layers, and returns the logits.
pub fn resnet<T: Number>(network: &mut Network<'_, T>, mut checkpoint: Checkpoint<'_>) -> Result<Tensor> {
    let stem = checkpoint.folded("conv1", "bn1")?;
    let mut x = network.conv("conv1", Network::<T>::INPUT, &stem, Fused { stride: 2, ..RELU })?;
    let pool = Pool::max(T::DTYPE, network.layout, network.shape(x)).window(&[3]).stride(&[2]).padding(&[1]);
    x = network.pool("maxpool", x, pool)?;
    for stage in 1..=4 {
        for index in 0.. {
            let name = format!("layer{stage}.{index}");
            if index > 0 && !checkpoint.has(&format!("{name}.conv1")) {
                break;
            }
            let stride = if stage > 1 && index == 0 { 2 } else { 1 };
            x = block(network, &mut checkpoint, &name, x, stride)?;
        }
    }
    x = network.pool("avgpool", x, Pool::average(T::DTYPE, network.layout, network.shape(x)))?;
    let logits = network.conv("fc", x, &checkpoint.linear("fc")?, LINEAR)?;
    checkpoint.finish().map(|()| logits)
}

/// A basic block of two convolutions, or a bottleneck of three. The last adds the shortcut in its epilogue.
fn block<T: Number>(
    network: &mut Network<'_, T>,
    checkpoint: &mut Checkpoint<'_>,
    block: &str,
    input: Tensor,
    stride: usize,
) -> Result<Tensor> {
    let (projection, mut shortcut) = (format!("{block}.downsample.0"), input);
    if checkpoint.has(&projection) {
        let filters = checkpoint.folded(&projection, &format!("{block}.downsample.1"))?;
        shortcut = network.conv(&projection, input, &filters, Fused { stride, ..LINEAR })?;
    }
    // In either kind, the first 3x3 convolution takes the stride.
    let (strided, last) = if checkpoint.has(&format!("{block}.conv3")) { (2, 3) } else { (1, 2) };
    (1..=last).try_fold(input, |x, number| {
        let name = format!("{block}.conv{number}");
        let filters = checkpoint.folded(&name, &format!("{block}.bn{number}"))?;
        let stride = if number == strided { stride } else { 1 };
        network.conv(
            &name,
            x,
            &filters,
            Fused { stride, residual: (number == last).then_some(shortcut), ..RELU },
        )
    })
}
