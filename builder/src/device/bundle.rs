//! One configuration with its kernels, apart from any pack.

use kernelpack::{
    Gpu, Pack, Plan, Planner, Problem, Source,
    format::{Call, Configuration, Contents, Contract, Interface, Kernel, Schema, Table, Tree, TunedGpu},
};
use kernelpack_kernels::{KernelId, Recipe};

use crate::{Error, Result};

/// All that it takes to launch one configuration.
#[derive(Clone, Debug, PartialEq)]
pub struct LaunchBundle {
    /// Its launches index `kernels`.
    pub configuration: Configuration,
    /// The main kernel first.
    pub kernels: Vec<Kernel<Vec<u8>>>,
    /// Among these is that of its operation, if that is a user's.
    pub interfaces: Vec<Interface>,
    /// Whether it may drop the low bits of tf32, as the first release's kernels do. Its test data then has none.
    pub may_truncate: bool,
    /// By signature, those of the tables that it may be from. Without one, its kernels are this release's.
    pub contracts: Vec<(String, Contract)>,
}

impl LaunchBundle {
    /// Generates a recipe's kernels, as PTX only.
    pub fn generate(recipe: &Recipe) -> Self {
        Self {
            configuration: recipe.configuration.clone(),
            kernels: recipe.kernels.iter().map(Self::kernel).collect(),
            interfaces: recipe.interface.as_deref().cloned().into_iter().collect(),
            may_truncate: false,
            contracts: Vec::new(),
        }
    }

    pub(crate) fn kernel(id: &KernelId) -> Kernel<Vec<u8>> {
        let ptx = id.generate();
        Kernel {
            entry: ptx.entry,
            target: ptx.target,
            cuda: ptx.cuda,
            ptx: ptx.text.into_bytes(),
            cubins: Vec::new(),
        }
    }

    /// That of each kernel.
    pub(crate) fn ptx(&self) -> Vec<&[u8]> {
        self.kernels.iter().map(|kernel| &kernel.ptx[..]).collect()
    }

    /// Copies a configuration out of a pack.
    pub fn extract(pack: &Pack, configuration: &Configuration) -> Result<Self> {
        let (mut configuration, mut used) =
            (configuration.clone(), Vec::from_iter(configuration.main_kernel()));
        configuration.renumber_kernels(|index| {
            if !used.contains(&index) {
                used.push(index);
            }
            used.iter().take_while(|&&other| other != index).count() as u32
        });
        let image = |span| pack.image(span).map(<[u8]>::to_vec).map_err(Error::input);
        let copy = |index: u32| {
            let Kernel { entry, target, cuda, ptx, cubins } =
                pack.directory().kernels[index as usize].clone();
            let cubins = cubins.into_iter().map(|(target, span)| Ok((target, image(span)?)));
            Ok(Kernel { entry, target, cuda, ptx: image(ptx)?, cubins: cubins.collect::<Result<_>>()? })
        };
        let interfaces = pack.directory().operations.iter().map(|(interface, _)| interface.clone()).collect();
        let kernels = used.into_iter().map(copy).collect::<Result<_>>()?;
        let tables = pack.directory().tables.iter();
        let contracts = tables.map(|table| (table.signature.clone(), table.contract.clone())).collect();
        Ok(Self { configuration, kernels, interfaces, may_truncate: false, contracts })
    }

    /// What its kernels surely take of a built-in operation. Those out of an old pack know less than the schema does.
    pub(crate) fn contract(&self, schema: &Schema, signature: &str) -> Contract {
        let own = self.contracts.iter().filter(|(own, _)| own == signature).map(|(_, contract)| contract);
        own.min_by_key(|contract| contract.revision).cloned().unwrap_or_else(|| schema.contract())
    }

    /// A planner whose one table holds only this configuration.
    pub(crate) fn planner(&self, signature: &str, contract: Contract, gpu: Gpu) -> Result<Planner> {
        let table = Table {
            contract,
            configurations: vec![self.configuration.clone()],
            tree: Tree::robust_only(vec![0]),
            shape: Vec::new(),
            pins: Vec::new(),
            source: Source::Modelled,
            swept_shapes: 0,
            held_out_regret: None,
            fingerprint: None,
            evidence: Default::default(),
        };
        let contents = Contents {
            gpus: vec![TunedGpu { name: self.configuration.params.clone(), properties: gpu }],
            tables: vec![(signature.to_owned(), 0, table)],
            kernels: self.kernels.clone(),
            operations: self.interfaces.iter().map(|interface| (interface.clone(), Vec::new())).collect(),
            ..Contents::default()
        };
        contents.to_pack().and_then(|pack| Planner::new(&pack, gpu)).map_err(Error::input)
    }

    /// The same, for the operation of a call.
    pub(crate) fn planner_for(&self, call: &Call, gpu: Gpu) -> Result<Planner> {
        let interface = self.interfaces.iter().find(|one| one.signature.as_str() == call.signature);
        let contract = call.schema.map(|schema| self.contract(schema, call.signature));
        let contract = contract.or(interface.map(Interface::contract));
        let unknown = || Error::input(format!("the configuration is not of {}", call.signature));
        self.planner(call.signature, contract.ok_or_else(unknown)?, gpu)
    }

    /// Plans a problem with this configuration, or says that it is not legal for it.
    pub fn plan(&self, problem: &impl Problem, gpu: Gpu) -> Result<(Planner, Plan)> {
        let planner = self.planner_for(&Call::new(problem, &gpu).map_err(Error::input)?, gpu)?;
        let refused = format!("`{}` is not legal for this problem on this GPU", self.configuration.params);
        let plan = planner.plan_with(problem, 0).map_err(|error| match error {
            kernelpack::Error::OutdatedTable { .. } => Error::input(error),
            _ => Error::input(refused),
        })?;
        Ok((planner, plan))
    }
}
