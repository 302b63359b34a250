//! The kernel that is being written: its instructions, registers, parameters and requirements.

use std::{
    cell::RefCell,
    fmt::{self, Display, Write},
    marker::PhantomData,
};

use kernelpack::format::Target;

use super::{
    Feature, Reg, Requirements, naming,
    register::{Class, Type},
};

/// A module with one kernel.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ptx {
    /// The kernel's name.
    pub entry: String,
    /// The module.
    pub text: String,
    /// The oldest GPU that has all its instructions.
    pub target: Target,
    /// The oldest CUDA version, as major and minor, that has them.
    pub cuda: (u8, u8),
}

pub(super) struct Function {
    body: String,
    registers: [u32; Class::ALL.len()],
    labels: u32,
    features: Vec<Feature>,
    parameters: Vec<Declaration>,
    /// The predicate that every instruction gets for now.
    pub guard: Option<Reg<bool>>,
}

thread_local! {
    static CURRENT: RefCell<Option<Function>> = const { RefCell::new(None) };
}

pub(super) fn with<R>(action: impl FnOnce(&mut Function) -> R) -> R {
    CURRENT.with_borrow_mut(|current| action(current.as_mut().expect("emitting outside `ptx::kernel`")))
}

impl Function {
    pub fn new_register(&mut self, class: Class) -> u32 {
        let count = &mut self.registers[class as usize];
        *count += 1;
        *count - 1
    }

    pub fn new_label(&mut self) -> Label {
        self.labels += 1;
        Label(self.labels)
    }

    pub fn line(&mut self, line: fmt::Arguments<'_>) {
        writeln!(self.body, "{line}").expect("a string takes any text");
    }
}

#[derive(Clone, Copy)]
pub(super) struct Label(u32);

impl Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "L{}", self.0)
    }
}

/// Operands with commas between them.
struct List<'a, T>(&'a [T]);

impl<T: Display> Display for List<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0
            .iter()
            .enumerate()
            .try_for_each(|(i, item)| write!(f, "{}{item}", if i == 0 { "" } else { ", " }))
    }
}

/// A vector operand.
pub(super) struct Braces<'a, T>(pub &'a [T]);

impl<T: Display> Display for Braces<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{{{}}}", List(self.0))
    }
}

/// Appends one instruction. Empty parts of the opcode are left out.
pub(super) fn emit(opcode: &[&str], operands: &[&dyn Display]) {
    let opcode = opcode.iter().copied().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(".");
    let space = if operands.is_empty() { "" } else { " " };
    with(|function| {
        let guard = function.guard.map_or(String::new(), |guard| format!("@{guard} "));
        function.line(format_args!("\t{guard}{opcode}{space}{};", List(operands)));
    });
}

/// Appends an instruction whose first operand is a new register, and returns that.
pub(super) fn compute<T: Type>(opcode: &[&str], operands: &[&dyn Display]) -> Reg<T> {
    let result = Reg::fresh();
    emit(opcode, &[&[&result as &dyn Display], operands].concat());
    result
}

pub(super) fn require(feature: Feature) {
    with(|function| {
        if !function.features.contains(&feature) {
            function.features.push(feature);
        }
    });
}

/// Names the phase that starts here, for whoever reads the PTX.
pub fn comment(text: &str) {
    with(|function| {
        function.labels = function.labels.next_multiple_of(naming::PHASE_NUMBERS);
        function.line(format_args!("\n\t// {text}"));
    });
}

/// A kernel parameter of type `T`.
#[derive(Clone, Copy)]
pub struct Param<T>(pub(super) &'static str, PhantomData<T>);

/// A parameter's place in a kernel's list of them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Declaration {
    pub(super) name: &'static str,
    /// `None` for a tensor map.
    pub(super) scalar: Option<&'static str>,
}

impl<T> Param<T> {
    pub const fn new(name: &'static str) -> Self {
        Self(name, PhantomData)
    }
}

impl<T: Type> Param<T> {
    pub fn declaration(self) -> Declaration {
        Declaration { name: self.0, scalar: Some(T::NAME) }
    }

    pub fn load(self) -> Reg<T> {
        let declared = with(|function| function.parameters.contains(&self.declaration()));
        assert!(declared, "the kernel has no {} parameter `{}`", T::NAME, self.0);
        compute(&["ld.param", T::NAME], &[&format_args!("[{}]", self.0)])
    }
}

impl Display for Declaration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.scalar {
            Some(scalar) => write!(f, "\t.param .{scalar} {}", self.name),
            None => write!(f, "\t.param .align 64 .b8 {}[128]", self.name),
        }
    }
}

/// What the assembler may assume when it allots registers.
#[derive(Clone, Copy)]
pub struct Bounds {
    /// The most threads in a block.
    pub threads: u32,
    /// The least blocks that must fit on a multiprocessor.
    pub blocks: u32,
}

/// The name of the dynamic shared memory.
pub(super) const SHARED: &str = "dynamic_shared";

/// The module whose kernel is what `body` emits.
pub fn kernel(entry: String, parameters: Vec<Declaration>, bounds: Bounds, body: impl FnOnce()) -> Ptx {
    let declarations = parameters.iter().map(Declaration::to_string).collect::<Vec<_>>().join(",\n");
    let (registers, features) = Default::default();
    CURRENT.set(Some(Function {
        body: String::new(),
        registers,
        labels: 0,
        features,
        parameters,
        guard: None,
    }));
    body();
    emit(&["ret"], &[]);
    let Function { body, registers, features, .. } = CURRENT.take().expect("kernels do not nest");

    let Requirements { target, isa: (major, minor), cuda } = Requirements::of(features.iter().copied());
    let Bounds { threads, blocks } = bounds;
    // A swizzle that the hardware applies repeats every 1,024 bytes; ours, every row of banks.
    let alignment = if features.into_iter().any(Feature::has_hardware_swizzle) { 1024 } else { 128 };
    let body = naming::rename(&body, registers);
    let text = format!(
        ".version {major}.{minor}\n.target {target}\n.address_size 64\n\n\
         .extern .shared .align {alignment} .b8 {SHARED}[];\n\n\
         .visible .entry {entry}(\n{declarations}\n)\n.maxntid {threads}, 1, 1\n.minnctapersm {blocks}\n\
         {{\n{body}}}\n"
    );
    Ptx { entry, text, target, cuda }
}
