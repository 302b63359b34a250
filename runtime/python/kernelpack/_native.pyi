import os
from collections.abc import Sequence
from types import EllipsisType
from typing import Any, Literal, NoReturn, Protocol, SupportsIndex, TypeAlias, TypeVar, final, overload

from numpy.typing import NDArray
from typing_extensions import CapsuleType, TypedDict, Unpack

__all__ = [
    "Array",
    "Error",
    "Operation",
    "Prepared",
    "QuantizedWeights",
    "__version__",
    "adaptive_avg_pool",
    "adaptive_max_pool",
    "argmax",
    "arrange",
    "attention",
    "avg_pool",
    "conv",
    "conv_transpose",
    "device_name",
    "download",
    "embedding",
    "empty",
    "empty_cache",
    "gate",
    "gated_matmul",
    "gguf_block",
    "grouped_matmul",
    "layer_norm",
    "load",
    "matmul",
    "max_pool",
    "prepare",
    "quantize",
    "quantized_matmul",
    "rms_norm",
    "rope",
    "scaled_matmul",
    "softmax",
    "start_recording",
    "stop_recording",
    "synchronize",
    "to_array",
    "transform",
]
__version__: str

class _HasDLPack(Protocol):
    def __dlpack_device__(self) -> Any: ...

class _HasArrayInterface(Protocol):
    @property
    def __cuda_array_interface__(self) -> Any: ...

_Operand: TypeAlias = _HasDLPack | _HasArrayInterface
_Out = TypeVar("_Out", bound=_Operand)
# A name such as "float16", or a type of numpy's or PyTorch's.
_DType: TypeAlias = object
# A handle, or a stream of PyTorch, CuPy or cuda.core.
_Stream: TypeAlias = object
_Geometry: TypeAlias = int | Sequence[int]
# A name, ("leaky-relu", slope) or ("clamp", least, most).
_Activation: TypeAlias = str | tuple[str, float] | tuple[str, float, float]
_Layout: TypeAlias = Literal["nchw", "nhwc"]
_Index: TypeAlias = SupportsIndex | slice | EllipsisType | None

class Error(RuntimeError): ...

@final
class Array:
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> str: ...
    @property
    def device(self) -> int: ...
    @property
    def T(self) -> Array: ...
    def swapaxes(self, first: int, second: int, /) -> Array: ...
    @overload
    def reshape(self, shape: Sequence[int], /) -> Array: ...
    @overload
    def reshape(self, *shape: int) -> Array: ...
    def __getitem__(self, index: _Index | tuple[_Index, ...], /) -> Array: ...
    def numpy(self) -> NDArray[Any]: ...
    def __matmul__(self, other: _Operand, /) -> Array: ...
    def __rmatmul__(self, other: _Operand, /) -> Array: ...
    def __array__(self, *_args: Any, **_kwargs: Any) -> NoReturn: ...
    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> CapsuleType: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...
    @property
    def __cuda_array_interface__(self) -> dict[str, Any]: ...
    @property
    def _strides(self) -> tuple[int, ...]: ...
    @property
    def _span(self) -> int: ...
    def _as_strided(self, shape: Sequence[int], strides: Sequence[int], offset: int) -> Array: ...

@final
class Prepared: ...

@final
class QuantizedWeights:
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def format(self) -> str: ...
    @property
    def group_size(self) -> int: ...
    @property
    def nbytes(self) -> int: ...

@final
class Operation:
    @property
    def name(self) -> str: ...
    def __call__(self, *args: Any, **kwargs: Any) -> None: ...
    def set_constant(self, name: str, values: _HasDLPack, /, **sizes: int) -> None: ...
    @property
    def _dimensions(self) -> list[str]: ...
    @property
    def _parameters(self) -> list[tuple[str, str, bool | None]]: ...

class _Options(TypedDict, total=False):
    stream: _Stream

class _ProductOptions(_Options, total=False):
    dtype: _DType
    bias: _Operand | None
    residual: _Operand | None
    activation: _Activation | None
    alpha: float
    scale_a: _Operand | None
    scale_b: _Operand | None
    tf32: bool

class _MatmulOptions(_ProductOptions, total=False):
    row_bias: _Operand | None
    beta: float
    batch_invariant: bool
    constant_weights: bool
    fast_accumulation: bool

class _FilterOptions(_ProductOptions, total=False):
    stride: _Geometry
    padding: _Geometry
    padding_end: _Geometry | None
    dilation: _Geometry
    groups: int

class _ConvOptions(_FilterOptions, total=False):
    upsample: _Geometry
    algorithm: str | None

class _ConvTransposeOptions(_FilterOptions, total=False):
    output_padding: _Geometry

class _PoolOptions(_Options, total=False):
    stride: _Geometry | None
    padding: _Geometry
    padding_end: _Geometry | None
    ceil_mode: bool

class _MaxPoolOptions(_PoolOptions, total=False):
    dilation: _Geometry

class _AvgPoolOptions(_PoolOptions, total=False):
    count_include_pad: bool

class _TransformOptions(_Options, total=False):
    dtype: _DType
    layout: _Layout | None
    scale: float

class _GatedMatmulOptions(_Options, total=False):
    bias: _Operand | None
    activation: _Activation | None
    alpha: float
    tf32: bool
    batch_invariant: bool
    constant_weights: bool

class _LinearOptions(_Options, total=False):
    dtype: _DType
    bias: _Operand | None
    residual: _Operand | None
    activation: _Activation | None
    alpha: float
    batch_invariant: bool

class _GroupedOptions(_LinearOptions, total=False):
    constant_weights: bool

class _ScaledOptions(_GroupedOptions, total=False):
    scale_c: _Operand | None
    fast_accumulation: bool

class _AttentionOptions(_Options, total=False):
    layout: Literal["bshd", "bhsd"]
    scale: float | None
    causal: bool
    causal_from_start: bool
    window: int | None
    softcap: float | None
    mask: _Operand | None
    kv_lengths: _Operand | None
    page_table: _Operand | None
    query_offsets: _Operand | None
    key_offsets: _Operand | None
    max_queries: int | None
    max_keys: int | None

class _NormOptions(_Options, total=False):
    bias: _Operand | None
    residual: _Operand | None
    sum: _Operand | None
    epsilon: float

class _GateOptions(_Options, total=False):
    activation: Literal["silu", "gelu", "gelu-erf"]

class _RopeOptions(_Options, total=False):
    interleaved: bool
    wide_tables: bool
    key_cache: _Operand | None
    value_cache: _Operand | None
    page_table: _Operand | None

@overload
def matmul(a: _Operand, b: _Operand, *, out: None = None, **options: Unpack[_MatmulOptions]) -> Array: ...
@overload
def matmul(a: _Operand, b: _Operand, *, out: _Out, **options: Unpack[_MatmulOptions]) -> _Out: ...
@overload
def conv(
    input: _Operand, weight: _Operand | Prepared, *, out: None = None, **options: Unpack[_ConvOptions]
) -> Array: ...
@overload
def conv(input: _Operand, weight: _Operand | Prepared, *, out: _Out, **options: Unpack[_ConvOptions]) -> _Out: ...
@overload
def conv_transpose(
    input: _Operand, weight: _Operand | Prepared, *, out: None = None, **options: Unpack[_ConvTransposeOptions]
) -> Array: ...
@overload
def conv_transpose(
    input: _Operand, weight: _Operand | Prepared, *, out: _Out, **options: Unpack[_ConvTransposeOptions]
) -> _Out: ...
@overload
def max_pool(
    input: _Operand, window: _Geometry | None = None, *, out: None = None, **options: Unpack[_MaxPoolOptions]
) -> Array: ...
@overload
def max_pool(
    input: _Operand, window: _Geometry | None = None, *, out: _Out, **options: Unpack[_MaxPoolOptions]
) -> _Out: ...
@overload
def avg_pool(
    input: _Operand, window: _Geometry | None = None, *, out: None = None, **options: Unpack[_AvgPoolOptions]
) -> Array: ...
@overload
def avg_pool(
    input: _Operand, window: _Geometry | None = None, *, out: _Out, **options: Unpack[_AvgPoolOptions]
) -> _Out: ...
@overload
def adaptive_max_pool(input: _Operand, size: _Geometry, *, out: None = None, **options: Unpack[_Options]) -> Array: ...
@overload
def adaptive_max_pool(input: _Operand, size: _Geometry, *, out: _Out, **options: Unpack[_Options]) -> _Out: ...
@overload
def adaptive_avg_pool(input: _Operand, size: _Geometry, *, out: None = None, **options: Unpack[_Options]) -> Array: ...
@overload
def adaptive_avg_pool(input: _Operand, size: _Geometry, *, out: _Out, **options: Unpack[_Options]) -> _Out: ...
@overload
def transform(input: _Operand, *, out: None = None, **options: Unpack[_TransformOptions]) -> Array: ...
@overload
def transform(input: _Operand, *, out: _Out, **options: Unpack[_TransformOptions]) -> _Out: ...
@overload
def gated_matmul(a: _Operand, b: _Operand, *, out: None = None, **options: Unpack[_GatedMatmulOptions]) -> Array: ...
@overload
def gated_matmul(a: _Operand, b: _Operand, *, out: _Out, **options: Unpack[_GatedMatmulOptions]) -> _Out: ...
@overload
def attention(
    q: _Operand, k: _Operand, v: _Operand, *, out: None = None, **options: Unpack[_AttentionOptions]
) -> Array: ...
@overload
def attention(q: _Operand, k: _Operand, v: _Operand, *, out: _Out, **options: Unpack[_AttentionOptions]) -> _Out: ...
@overload
def rms_norm(input: _Operand, weight: _Operand, *, out: None = None, **options: Unpack[_NormOptions]) -> Array: ...
@overload
def rms_norm(input: _Operand, weight: _Operand, *, out: _Out, **options: Unpack[_NormOptions]) -> _Out: ...
@overload
def layer_norm(input: _Operand, weight: _Operand, *, out: None = None, **options: Unpack[_NormOptions]) -> Array: ...
@overload
def layer_norm(input: _Operand, weight: _Operand, *, out: _Out, **options: Unpack[_NormOptions]) -> _Out: ...
@overload
def softmax(input: _Operand, *, out: None = None, **options: Unpack[_Options]) -> Array: ...
@overload
def softmax(input: _Operand, *, out: _Out, **options: Unpack[_Options]) -> _Out: ...
@overload
def argmax(input: _Operand, *, out: None = None, **options: Unpack[_Options]) -> Array: ...
@overload
def argmax(input: _Operand, *, out: _Out, **options: Unpack[_Options]) -> _Out: ...
@overload
def gate(
    input: _Operand, up: _Operand | None = None, *, out: None = None, **options: Unpack[_GateOptions]
) -> Array: ...
@overload
def gate(input: _Operand, up: _Operand | None = None, *, out: _Out, **options: Unpack[_GateOptions]) -> _Out: ...
@overload
def embedding(ids: _Operand, table: _Operand, *, out: None = None, **options: Unpack[_Options]) -> Array: ...
@overload
def embedding(ids: _Operand, table: _Operand, *, out: _Out, **options: Unpack[_Options]) -> _Out: ...
@overload
def rope(
    input: _Operand,
    cos: _Operand,
    sin: _Operand,
    positions: _Operand,
    *,
    out: None = None,
    **options: Unpack[_RopeOptions],
) -> Array: ...
@overload
def rope(
    input: _Operand, cos: _Operand, sin: _Operand, positions: _Operand, *, out: _Out, **options: Unpack[_RopeOptions]
) -> _Out: ...
@overload
def quantized_matmul(
    a: _Operand,
    weights: QuantizedWeights,
    offsets: _Operand | None = None,
    *,
    out: None = None,
    **options: Unpack[_LinearOptions],
) -> Array: ...
@overload
def quantized_matmul(
    a: _Operand,
    weights: QuantizedWeights,
    offsets: _Operand | None = None,
    *,
    out: _Out,
    **options: Unpack[_LinearOptions],
) -> _Out: ...
@overload
def grouped_matmul(
    a: _Operand, b: _Operand, offsets: _Operand, *, out: None = None, **options: Unpack[_GroupedOptions]
) -> Array: ...
@overload
def grouped_matmul(
    a: _Operand, b: _Operand, offsets: _Operand, *, out: _Out, **options: Unpack[_GroupedOptions]
) -> _Out: ...
@overload
def scaled_matmul(
    a: _Operand,
    b: _Operand,
    scale_a: _Operand,
    scale_b: _Operand,
    *,
    out: None = None,
    **options: Unpack[_ScaledOptions],
) -> Array: ...
@overload
def scaled_matmul(
    a: _Operand, b: _Operand, scale_a: _Operand, scale_b: _Operand, *, out: _Out, **options: Unpack[_ScaledOptions]
) -> _Out: ...
def quantize(
    input: _Operand,
    dtype: _DType = None,
    *,
    in_groups: bool = False,
    out: _Operand | None = None,
    scales: _Operand | None = None,
    stream: _Stream = None,
) -> tuple[Any, Any]: ...
def prepare(weight: _Operand) -> Prepared: ...
def load(path: str | os.PathLike[str]) -> dict[str, Operation]: ...
def empty(
    shape: Sequence[int], dtype: _DType, *, layout: _Layout = "nchw", device: int = 0, stream: _Stream = None
) -> Array: ...
def empty_cache() -> None: ...
def synchronize(device: int = 0) -> None: ...
def device_name(device: int = 0) -> str: ...
def to_array(object: _Operand, device: int | None) -> Array: ...
def download(array: Array, out: _HasDLPack) -> None: ...
def arrange(
    matrices: Sequence[Sequence[_HasDLPack]],
    *,
    packing: str,
    format: str,
    group_size: int | None,
    sizes: tuple[int, int],
    are_experts: bool,
    device: int,
) -> QuantizedWeights: ...
def gguf_block(format: str) -> tuple[int, int]: ...
def start_recording() -> None: ...
def stop_recording(folder: str | os.PathLike[str]) -> None: ...
