//! The comparison with the reference must be able to fail.

use kernelpack::{
    Capability, DType, Gemm, Gpu, Layout, Pack,
    format::{Argument, Configuration, Launch, Step, Value, gemm as var},
};
use kernelpack_builder::{
    device::{Device, LaunchBundle},
    operation::Check,
};
use kernelpack_kernels::gemm::{Blueprint, Config};

use crate::sandbox::Sandbox;

fn main_launch(configuration: &mut Configuration) -> &mut Launch {
    let Step::Launch(launch) = &mut configuration.steps[0] else { panic!("the first step is a memset") };
    launch
}

/// Passes `new` to the kernel in place of `old`.
fn replace(launch: &mut Launch, old: Argument, new: Argument) {
    *launch.arguments.iter_mut().find(|argument| **argument == old).unwrap() = new;
}

#[test]
fn each_kind_of_damage_to_a_launch_is_seen() {
    let gpu = Gpu::new(Capability::new(8, 0), 108, 166_912);
    let int = |value: Value| Argument::Int32(value);
    for dtype in [DType::F16, DType::Tf32, DType::F64, DType::S8] {
        let whole =
            LaunchBundle::generate(&Config::plain(Blueprint::general(dtype, Layout::NN, &gpu)).recipe());
        let check = Check::new(Gemm::new(dtype, 70, 9, 400).leading_dimensions(400, 16, 16));
        let failure = |damage: &dyn Fn(&mut Launch)| {
            let mut bundle = whole.clone();
            damage(main_launch(&mut bundle.configuration));
            check.run(&bundle, &Device::emulated(gpu)).map(drop).map_err(|error| error.to_string())
        };
        assert_eq!(failure(&|_| {}), Ok(()));
        let missing_tile = failure(&|launch| launch.grid[0] = Value::Const(1));
        assert!(missing_tile.unwrap_err().contains("54 of 630 outputs are wrong"));
        let missing_term = failure(&|launch| replace(launch, int(var::K.into()), int(399.into())));
        assert!(missing_term.unwrap_err().contains("outputs are wrong"));
        let extra_column = failure(&|launch| replace(launch, int(var::N.into()), int(10.into())));
        assert!(extra_column.is_err());
    }
}

#[test]
fn verify_names_the_configuration_that_is_wrong() {
    let sandbox = Sandbox::with_pack();
    assert!(sandbox.text("verify p.kpack").contains("came out right"));

    let mut contents = Pack::open(sandbox.path("p.kpack")).unwrap().contents().unwrap();
    contents.tables.drain(..1);
    let configuration = &mut contents.tables[0].2.configurations[0];
    let params = configuration.params.clone();
    replace(main_launch(configuration), Argument::ScalarF32(var::ALPHA), Argument::ScalarF32(var::BETA));
    sandbox.write("wrong.kpack", contents.to_pack().unwrap().as_bytes());
    sandbox.fails("verify wrong.kpack", 1, &format!("configurations are wrong, first `{params}`"));
}
