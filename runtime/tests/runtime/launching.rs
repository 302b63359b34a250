//! What reaches the driver, and what is refused before anything does.

use std::cell::RefCell;

use kernelpack::{
    Buffer, DType, DriverError, Error, Gemm, Pack, Planner,
    driver::{Attributes, Driver, EncodedTensorMap, Geometry, Image, Launcher, MapArguments},
    format::gemm::{BIAS, RESIDUAL, ROW_BIAS},
};

use crate::fixture::{A100, H100, contents, f32_gemm, narrow, planner};

#[derive(Clone, Default)]
pub struct Notes {
    pub calls: RefCell<Vec<String>>,
    pub maps: RefCell<Vec<MapArguments>>,
    /// Those of each launch.
    pub attributes: RefCell<Vec<Attributes>>,
    /// Images that start with any of these are refused.
    refuses: &'static [&'static str],
}

impl Driver for Notes {
    type Function = String;
    type Stream = ();

    unsafe fn load(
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

    fn encode_tensor_map(&self, map: &MapArguments) -> Result<EncodedTensorMap, DriverError> {
        self.maps.borrow_mut().push(*map);
        Ok(EncodedTensorMap([self.maps.borrow().len() as u8; 128]))
    }

    unsafe fn launch(
        &self,
        (): &(),
        name: &String,
        geometry: Geometry,
        arguments: &[&[u8]],
    ) -> Result<(), DriverError> {
        self.attributes.borrow_mut().push(geometry.attributes);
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
    // SAFETY: this driver runs nothing.
    unsafe { launcher.prepare("gemm/f32/NN") }.unwrap();
    assert_eq!(launcher.driver().calls.take(), ["load cubin of general", "load cubin of wide"]);
}

#[test]
fn preparing_loads_the_packs_behind_the_first_too() {
    let mut narrow = narrow();
    narrow.kernels.iter_mut().for_each(|kernel| kernel.cubins[0].1.extend(b", own"));
    let packs = [narrow, contents()].map(|pack| pack.to_pack().unwrap());
    let launcher = Launcher::new(Planner::on_demand(&packs, A100).unwrap(), Notes::default());
    // SAFETY: as above.
    unsafe { launcher.prepare("gemm/f32/NN") }.unwrap();
    let loaded = ["general, own", "wide, own", "general", "wide"].map(|name| format!("load cubin of {name}"));
    assert_eq!(launcher.driver().calls.take(), loaded);

    let plan = Planner::with_packs(&packs, A100).unwrap().plan(&f32_gemm(512, 4, 4)).unwrap();
    // SAFETY: as above.
    unsafe { launcher.launch(&(), &plan, &ROOMY, None) }.unwrap();
    let calls = launcher.driver().calls.take();
    assert!(plan.choice().pack == 1 && calls.len() == 1 && calls[0].starts_with("wide"), "{calls:?}");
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
        refusal(&[a, b, c, None, None, None, floats(0x400, 5)], 24),
        Error::ShortBuffer { operand: "the residual", needed: 6, .. }
    ));
    assert!(matches!(
        refusal(&[a, b, c, None, None, None, None, floats(0x400, 1)], 24),
        Error::ShortBuffer { operand: "the row bias", needed: 2, .. }
    ));
}

#[test]
fn an_exact_output_refuses_a_buffer_for_any_addend() {
    let mut integers = contents();
    integers.tables[0].0 = "gemm/s8/NN".into();
    let launcher = Launcher::new(Planner::new(&integers.to_pack().unwrap(), A100).unwrap(), Notes::default());
    let [input, output] = [DType::S8, DType::S32].map(|dtype| Some(Buffer::new(0x100, dtype, 128)));
    for (place, name) in [(BIAS, "the bias"), (RESIDUAL, "the residual"), (ROW_BIAS, "the row bias")] {
        let mut buffers = [input, input, output, None, None, None, None, None];
        buffers[usize::from(place)] = output;
        let plan = launcher.planner().plan(&Gemm::new(DType::S8, 128, 1, 1)).unwrap();
        // SAFETY: this driver touches no memory.
        let error = unsafe { launcher.launch(&(), &plan, &buffers, None) }.unwrap_err();
        assert!(matches!(error, Error::UnexpectedBuffer { operand, .. } if operand == name), "{error}");
    }
}

#[test]
fn a_plan_for_another_gpu_is_refused() {
    let launcher = Launcher::new(planner(H100), Notes::default());
    assert!(matches!(launch(&launcher, f32_gemm(128, 4, 4), &ROOMY, 0), Err(Error::ForeignPlan)));
}

/// A zstd frame with the bytes as they are, in one block.
fn uncompressed(bytes: &[u8]) -> Vec<u8> {
    let (magic, header, length) = (0xfd2f_b528_u32.to_le_bytes(), [0b1010_0000], bytes.len() as u32);
    [&magic[..], &header, &length.to_le_bytes(), &(length << 3 | 1).to_le_bytes()[..3], bytes].concat()
}

/// A pack with other launches, and a note that gives its directory the same checksum as `like`.
fn forged(like: &Pack) -> Pack {
    let end_of_directory = |file: &[u8]| 16 + u32::from_le_bytes(file[12..16].try_into().unwrap()) as usize;
    let checksum = |file: &[u8]| u32::from_le_bytes(file[end_of_directory(file)..][..4].try_into().unwrap());
    let mut contents = contents();
    contents.tables[0].2.configurations[2].derived[0] = 1_000_000.into();
    let with_bits = |bits: u64| {
        let mut contents = contents.clone();
        let letters = (0..64).map(|bit| if bits >> bit & 1 == 1 { 'c' } else { 'b' });
        contents.notes.insert("padding".into(), letters.collect());
        Pack::from_bytes(
            contents.to_bytes(|sections| Ok(sections.iter().map(|one| uncompressed(one)).collect())).unwrap(),
        )
        .unwrap()
    };
    // A CRC is linear, so Gaussian elimination finds the letters to change.
    let base = checksum(with_bits(0).as_bytes());
    let mut basis = Vec::<(u32, u64)>::new();
    let reduce = |basis: &[(u32, u64)], start: (u32, u64)| {
        basis.iter().fold(start, |(change, bits), row| (change, bits).min((change ^ row.0, bits ^ row.1)))
    };
    for bits in (0..64).map(|bit| 1 << bit) {
        let row = reduce(&basis, (checksum(with_bits(bits).as_bytes()) ^ base, bits));
        basis.extend((row.0 != 0).then_some(row));
    }
    let forged = with_bits(reduce(&basis, (checksum(like.as_bytes()) ^ base, 0)).1);
    assert_eq!(checksum(forged.as_bytes()), checksum(like.as_bytes()));
    forged
}

#[test]
fn a_plan_from_another_pack_with_the_same_checksum_is_refused() {
    let launcher = launcher(&[]);
    let plan =
        Planner::new(&forged(&launcher.planner().packs()[0]), A100).unwrap().plan(&f32_gemm(128, 4, 4));
    // SAFETY: this driver touches no memory.
    assert!(matches!(unsafe { launcher.launch(&(), &plan.unwrap(), &ROOMY, None) }, Err(Error::ForeignPlan)));
}

#[test]
fn values_that_were_meant_to_count_are_not_ignored() {
    let with = |launcher: &Launcher<Notes>, index: usize, elements| {
        let mut buffers = [ROOMY, [None; 3]].concat();
        buffers[index] = floats(0x400, elements);
        match launch(launcher, f32_gemm(100, 16, 4), &buffers, 0) {
            Err(Error::LongBuffer { operand, given, needed, .. }) => Some((operand, given, needed)),
            other => other.map(|_| None).unwrap(),
        }
    };
    let (usual, exact) = (launcher(&[]), launcher(&[]).require_exact_lengths());
    let [bias, scale_a, scale_b] = [3, 4, 5];
    assert_eq!(with(&usual, scale_b, 16), Some(("the second scale", 16, 1)));
    assert_eq!(with(&usual, scale_a, 5), Some(("the first scale", 5, 1)));
    assert_eq!([1, 4].map(|elements| with(&usual, scale_b, elements)), [None; 2]);
    assert_eq!([16, 100, 1600].map(|elements| with(&usual, bias, elements)), [None; 3]);

    assert_eq!([with(&exact, scale_a, 1), with(&exact, bias, 16)], [None; 2]);
    assert_eq!(with(&exact, scale_a, 2), Some(("the first scale", 2, 1)));
    assert_eq!(with(&exact, bias, 100), Some(("the bias", 100, 16)));
}
