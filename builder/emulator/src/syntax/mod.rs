//! PTX as it is written: a module of declarations and statements that borrow from the text.

mod expression;
mod lexer;
mod operand;
mod parser;
mod target;
mod types;
mod variable;

pub use operand::Operand;
pub use parser::parse;
pub use target::Target;
pub use types::{Space, Type};
pub use variable::{Relocation, Variable};

pub struct Source<'a> {
    pub target: Target,
    pub variables: Vec<Variable<'a>>,
    pub entries: Vec<Function<'a>>,
    pub functions: Vec<Function<'a>>,
}

/// An `.entry` or a `.func`.
pub struct Function<'a> {
    pub line: u32,
    pub name: &'a str,
    pub results: Vec<Variable<'a>>,
    pub params: Vec<Variable<'a>>,
    pub limits: Limits,
    pub body: Vec<Statement<'a>>,
    /// The length of its tokens together.
    pub text_bytes: usize,
}

/// The directives between a kernel's parameters and its body.
#[derive(Clone, Copy, Default)]
pub struct Limits {
    pub max_block: Option<[u32; 3]>,
    pub required_block: Option<[u32; 3]>,
    pub max_registers: Option<u32>,
    pub min_blocks: Option<u32>,
    pub required_cluster: Option<[u32; 3]>,
    pub max_cluster_blocks: Option<u32>,
    /// `.explicitcluster`: the kernel or its launch has to give a cluster's size.
    pub needs_cluster: bool,
}

pub enum Statement<'a> {
    /// `{`, which opens a scope for registers and labels.
    Open,
    Close,
    Label {
        line: u32,
        name: &'a str,
    },
    /// `name: .branchtargets a, b;`
    Targets {
        line: u32,
        name: &'a str,
        labels: Vec<&'a str>,
    },
    /// One register, or with `count` a numbered family such as `%r<9>`.
    Registers {
        line: u32,
        name: &'a str,
        count: Option<u32>,
        ty: Type,
        /// 2 or 4 in a vector register, and else 1.
        elements: u32,
    },
    Variable(Variable<'a>),
    Instruction(Instruction<'a>),
}

pub struct Instruction<'a> {
    pub line: u32,
    pub guard: Option<Operand<'a>>,
    /// With its modifiers, such as `ld.global.f32`.
    pub opcode: &'a str,
    pub operands: Vec<Operand<'a>>,
}
