//! The cost model's view of a swept table, from which the fitter labels the shapes between the timed ones.

use kernelpack::{Source, format::Frame};
use rand_chacha::ChaCha8Rng;

use crate::{
    learn::fit::{Estimates, Estimator},
    operation::Operation,
    pipeline::{sweep::Swept, timing::Model},
};

pub(super) struct TableModel<'a> {
    operation: &'a dyn Operation,
    swept: &'a Swept,
    model: Model<'a>,
}

impl<'a> TableModel<'a> {
    /// `None` if the model knows nothing of the operation, or of the clock that timed it.
    pub fn new(operation: &'a dyn Operation, swept: &'a Swept, model: Model<'a>) -> Option<Self> {
        let is_known =
            operation.is_modelled() && matches!(swept.subject.source, Source::Modelled | Source::Measured);
        is_known.then_some(Self { operation, swept, model })
    }
}

impl Estimator for TableModel<'_> {
    fn nearby(&self, frame: &Frame, rng: &mut ChaCha8Rng) -> Option<Frame> {
        let shape = self.operation.nearby(&self.operation.names().sizes(frame), rng);
        let mut copy = self.operation.call(&shape, &self.swept.subject.properties).ok()?.frame;
        for var in self.operation.permission().into_iter().chain(self.operation.activation()) {
            copy.set(var, frame.get(var));
        }
        Some(copy)
    }

    fn estimates(&self, configs: &[usize]) -> Estimates<'_> {
        let candidates = configs.iter().map(|&config| &self.swept.candidates[config]);
        let costs = Vec::from_iter(candidates.map(|one| (one, self.model.cost(one.traits))));
        Box::new(move |frame| {
            let mut estimate = self.model.on(frame);
            costs.iter().map(|(candidate, cost)| estimate(candidate, cost.as_ref())).collect()
        })
    }

    fn is_exact(&self) -> bool {
        self.swept.subject.source == Source::Modelled
    }
}
