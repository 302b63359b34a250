//! What reaches the driver, and what is refused before anything does.

use std::cell::RefCell;

use kernelpack::{
    Buffer, DType, DriverError, Error, Gemm,
    driver::{Driver, EncodedTensorMap, Geometry, Image, Launcher, Tiling},
};

use crate::fixture::{A100, H100, f32_gemm, planner};

#[derive(Default)]
pub struct Notes {
    calls: RefCell<Vec<String>>,
    /// Images that start with any of these are refused.
    refuses: &'static [&'static str],
}

impl Driver for Notes {
    type Function = String;
    type Stream = ();

    fn load(
        &self,
        (Image::Cubin(bytes) | Image::Ptx(bytes)): Image<'_>,
        entry: &str,
    ) -> Result<String, DriverError> {
        let image = str::from_utf8(bytes).unwrap();
        if self.refuses.iter().any(|kind| image.starts_with(kind)) {
            return Err(DriverError::new("load", 222, "too new"));
        }
        self.calls.borrow_mut().push(format!("load {image}"));
        Ok(entry.into())
    }

    fn encode_tensor_map(&self, _: &Tiling<'_>) -> Result<EncodedTensorMap, DriverError> {
        Ok(EncodedTensorMap([0; 128]))
    }

    unsafe fn launch(
        &self,
        (): &(),
        name: &String,
        geometry: Geometry,
        arguments: &[&[u8]],
    ) -> Result<(), DriverError> {
        let hex = |bytes: &&[u8]| bytes.iter().rev().map(|byte| format!("{byte:02x}")).collect::<String>();
        let arguments: Vec<_> = arguments.iter().map(hex).collect();
        self.calls.borrow_mut().push(format!("{name} {:?} {}", geometry.grid, arguments.join(" ")));
        Ok(())
    }

    unsafe fn zero(&self, (): &(), address: u64, bytes: usize) -> Result<(), DriverError> {
        self.calls.borrow_mut().push(format!("zero {bytes} at {address:x}"));
        Ok(())
    }
}

fn floats(address: u64, elements: usize) -> Option<Buffer> {
    Some(Buffer::new(address, DType::F32, elements))
}

pub const ROOMY: [Option<Buffer>; 3] = [Some(Buffer::new(0xa00, DType::F32, 1 << 20)); 3];

/// The driver's calls, or the error before which there were none.
fn launch(
    launcher: &Launcher<Notes>,
    gemm: Gemm,
    buffers: &[Option<Buffer>],
    workspace: usize,
) -> Result<Vec<String>, Error> {
    let plan = planner(A100).plan(&gemm)?;
    // SAFETY: this driver touches no memory.
    let result = unsafe { launcher.launch(&(), &plan, buffers, Some(Buffer::workspace(0xf00, workspace))) };
    let calls = launcher.driver().calls.take();
    assert!(result.is_ok() || calls.is_empty(), "{calls:?} came before {result:?}");
    result.map(|()| calls)
}

fn launcher(refuses: &'static [&'static str]) -> Launcher<Notes> {
    Launcher::new(planner(A100), Notes { refuses, ..Notes::default() })
}

#[test]
fn steps_run_in_order_and_a_kernel_is_loaded_once() {
    let (launcher, gemm) = (launcher(&[]), f32_gemm(2, 3, 4).alpha(-2.0));
    let kernel = "general [1, 1, 1] 0000000000000a00 0000000000000000 00000003 c0000000";
    assert_eq!(
        launch(&launcher, gemm, &ROOMY, 24).unwrap(),
        ["zero 16 at f00", "load cubin of general", kernel]
    );
    assert_eq!(launch(&launcher, gemm, &ROOMY, 24).unwrap(), ["zero 16 at f00", kernel]);
}

#[test]
fn an_empty_problem_calls_nothing() {
    assert_eq!(launch(&launcher(&[]), f32_gemm(0, 3, 4), &ROOMY, 0).unwrap(), [""; 0]);
}

#[test]
fn preparing_loads_all_that_can_run() {
    let launcher = launcher(&[]);
    launcher.prepare("gemm/f32/NN").unwrap();
    assert_eq!(launcher.driver().calls.take(), ["load cubin of general", "load cubin of wide"]);
}

#[test]
fn ptx_stands_in_for_a_refused_cubin() {
    let gemm = f32_gemm(128, 4, 4);
    assert_eq!(launch(&launcher(&["cubin"]), gemm, &ROOMY, 0).unwrap()[0], "load ptx of wide");
    let error = launch(&launcher(&["cubin", "ptx"]), gemm, &ROOMY, 0).unwrap_err();
    assert!(error.to_string().contains("CUDA 11.8 or later"), "{error}");
}

#[test]
fn each_buffer_is_checked() {
    let refusal =
        |buffers: &[_], workspace| launch(&launcher(&[]), f32_gemm(2, 3, 4), buffers, workspace).unwrap_err();
    let [a, b, c] = [floats(0x100, 8), floats(0x200, 12), floats(0x300, 6)];
    assert!(matches!(refusal(&[a, b], 24), Error::MissingBuffer { operand: "C", .. }));
    assert!(matches!(
        refusal(&[a, floats(0x200, 11), c], 24),
        Error::ShortBuffer { operand: "B", needed: 12, .. }
    ));
    assert!(matches!(
        refusal(&[a, b, c, floats(0x400, 2)], 24),
        Error::ShortBuffer { operand: "the bias", .. }
    ));
    assert!(matches!(refusal(&[a, b, c], 23), Error::ShortBuffer { operand: "the workspace", .. }));
    assert!(matches!(
        refusal(&[floats(0x104, 8), b, c], 24),
        Error::Misaligned { operand: "A", needed: 16, .. }
    ));
    let halves = Some(Buffer::new(0x100, DType::F16, 100));
    assert!(matches!(refusal(&[halves, b, c], 24), Error::WrongType { given: DType::F16, .. }));
    assert!(matches!(
        refusal(&[a, b, c, None, None, None, c], 24),
        Error::UnexpectedBuffer { operand: "the residual", .. }
    ));
}

#[test]
fn a_plan_for_another_gpu_is_refused() {
    let launcher = Launcher::new(planner(H100), Notes::default());
    assert!(matches!(launch(&launcher, f32_gemm(128, 4, 4), &ROOMY, 0), Err(Error::ForeignPlan)));
}
