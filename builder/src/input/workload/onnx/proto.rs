//! The fields of ONNX's messages that decide shapes, under their numbers in the format.

use prost::{Message, bytes::Bytes};

#[derive(Message)]
pub(super) struct Model {
    #[prost(message, optional, tag = 7)]
    pub graph: Option<Graph>,
    #[prost(message, repeated, tag = 8)]
    pub operator_sets: Vec<OperatorSet>,
    #[prost(message, repeated, tag = 25)]
    pub functions: Vec<Function>,
}

#[derive(Message)]
pub(super) struct OperatorSet {
    #[prost(string, tag = 1)]
    pub domain: String,
    #[prost(int64, tag = 2)]
    pub version: i64,
}

#[derive(Message)]
pub(super) struct Graph {
    /// Each stands after those whose outputs it reads.
    #[prost(message, repeated, tag = 1)]
    pub nodes: Vec<Node>,
    #[prost(message, repeated, tag = 5)]
    pub initializers: Vec<Stored>,
    #[prost(message, repeated, tag = 11)]
    pub inputs: Vec<Declared>,
    #[prost(message, repeated, tag = 12)]
    pub outputs: Vec<Declared>,
    #[prost(message, repeated, tag = 13)]
    pub value_info: Vec<Declared>,
}

#[derive(Message)]
pub(super) struct Function {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(string, repeated, tag = 4)]
    pub inputs: Vec<String>,
    #[prost(string, repeated, tag = 5)]
    pub outputs: Vec<String>,
    #[prost(message, repeated, tag = 7)]
    pub nodes: Vec<Node>,
    #[prost(string, tag = 10)]
    pub domain: String,
    #[prost(message, repeated, tag = 11)]
    pub defaults: Vec<Attribute>,
}

#[derive(Message)]
pub(super) struct Node {
    /// An empty name leaves an input out.
    #[prost(string, repeated, tag = 1)]
    pub inputs: Vec<String>,
    #[prost(string, repeated, tag = 2)]
    pub outputs: Vec<String>,
    #[prost(string, tag = 3)]
    pub name: String,
    #[prost(string, tag = 4)]
    pub operator: String,
    #[prost(message, repeated, tag = 5)]
    pub attributes: Vec<Attribute>,
    #[prost(string, tag = 7)]
    pub domain: String,
}

#[derive(Message)]
pub(super) struct Attribute {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(float, tag = 2)]
    pub float: f32,
    #[prost(int64, tag = 3)]
    pub integer: i64,
    #[prost(bytes = "bytes", tag = 4)]
    pub text: Bytes,
    #[prost(message, optional, boxed, tag = 5)]
    pub tensor: Option<Box<Stored>>,
    #[prost(message, optional, boxed, tag = 6)]
    pub graph: Option<Box<Graph>>,
    #[prost(float, repeated, tag = 7)]
    pub floats: Vec<f32>,
    #[prost(int64, repeated, tag = 8)]
    pub integers: Vec<i64>,
    /// In a function, the caller's attribute that stands for this one.
    #[prost(string, tag = 21)]
    pub reference: String,
}

/// A tensor with its data, unless that is in another file.
#[derive(Message)]
pub(super) struct Stored {
    #[prost(int64, repeated, tag = 1)]
    pub shape: Vec<i64>,
    #[prost(int32, tag = 2)]
    pub element: i32,
    #[prost(float, repeated, tag = 4)]
    pub floats: Vec<f32>,
    #[prost(int32, repeated, tag = 5)]
    pub narrow_integers: Vec<i32>,
    #[prost(int64, repeated, tag = 7)]
    pub integers: Vec<i64>,
    #[prost(string, tag = 8)]
    pub name: String,
    /// A view of the file's bytes, so that weights are not copied.
    #[prost(bytes = "bytes", tag = 9)]
    pub raw: Bytes,
}

#[derive(Message)]
pub(super) struct Declared {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(message, optional, tag = 2)]
    pub kind: Option<Kind>,
}

#[derive(Message)]
pub(super) struct Kind {
    #[prost(message, optional, tag = 1)]
    pub tensor: Option<TensorKind>,
}

#[derive(Message)]
pub(super) struct TensorKind {
    #[prost(int32, tag = 1)]
    pub element: i32,
    #[prost(message, optional, tag = 2)]
    pub shape: Option<Axes>,
}

#[derive(Message)]
pub(super) struct Axes {
    #[prost(message, repeated, tag = 1)]
    pub axes: Vec<Axis>,
}

#[derive(Message)]
pub(super) struct Axis {
    /// Some exporters write -1 for an open one.
    #[prost(int64, tag = 1)]
    pub size: i64,
    #[prost(string, tag = 2)]
    pub symbol: String,
}

impl Declared {
    /// The element's type and the axes, if it is a tensor and its rank is known.
    pub fn tensor(&self) -> Option<(i32, &[Axis])> {
        let tensor = self.kind.as_ref()?.tensor.as_ref()?;
        Some((tensor.element, &tensor.shape.as_ref()?.axes))
    }
}
