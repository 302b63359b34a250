//! The shapes of the small images on which a configuration is verified.

use kernelpack::TensorLayout;

use crate::operation::draws::Draws;

impl Draws {
    /// Extents with about so many pixels.
    pub fn image(&mut self, layout: TensorLayout, rank: usize, mut pixels: usize) -> Vec<usize> {
        let mut extents = self.each(rank - 1, &[1, 2, 3, 5, 6, 9][..if rank == 3 { 4 } else { 6 }]);
        pixels /= extents.iter().product::<usize>();
        extents.push(if layout == TensorLayout::Nchw { self.grains(pixels) } else { self.about(pixels) });
        extents
    }

    pub fn tensor(&mut self, layout: TensorLayout, rank: usize, pixels: usize) -> Vec<usize> {
        let most_channels = self.pick(&[4, 24, 72]);
        [vec![self.pick(&[1, 2, 3]), self.grains(most_channels)], self.image(layout, rank, pixels)].concat()
    }
}
