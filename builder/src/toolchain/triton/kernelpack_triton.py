"""Describes or compiles one `@triton.jit` function, with no GPU. `mod.rs` has the requests and the replies.

Arguments: `describe` or `compile`, the request's file, and the reply's.
"""

# The user's code may raise anything, and each such error becomes a message.
# ruff: noqa: BLE001

import dataclasses
import json
import sys
import sysconfig
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

import kernelpack_loader
import triton
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.compiler import CUDAOptions

OPTIONS = list(CUDAOptions.__dataclass_fields__)


class BadInput(Exception):
    """A fault of the profile or of the file, and not of one configuration."""


class AbsentGpu:
    """Answers, in place of Triton's driver, which GPU there is."""

    def __init__(self, target: GPUTarget) -> None:
        self.target = target

    def get_current_target(self) -> GPUTarget:
        return self.target

    def get_benchmarker(self) -> None:
        return None

    def __getattr__(self, name: str) -> Any:
        """All else takes a real one."""
        return getattr(triton.runtime.driver.default, name)


class Later:
    """An argument that only a call gives. A heuristic can tell that it is not None, and nothing else."""

    def __eq__(self, other: object) -> bool:
        raise TypeError

    def __bool__(self) -> bool:
        raise TypeError


def literal(value: object) -> str:
    """Python that gives a value again."""
    if isinstance(value, triton.language.dtype):
        return f"triton.language.dtype({value.name!r})"
    return " ".join(str(getattr(value, "__name__", repr(value))).split())


def setting(name: str, value: object) -> dict[str, object]:
    plain = int(value) if isinstance(value, bool) else value
    if not isinstance(plain, (int, float, str)):
        plain = str(value) if isinstance(value, triton.language.dtype) else literal(value)
    return {"name": name, "value": plain, "python": literal(value)}


def explained(error: BaseException) -> str:
    """The message, after the innermost line that ran outside of any function."""
    trace = traceback.extract_tb(error.__traceback__)
    frames = [frame for frame in trace if frame.name == "<module>" and frame.filename != "<string>"]
    place = "".join(f"{Path(frame.filename).name}, line {frame.lineno}: " for frame in frames[-1:])
    cause = f"\n{explained(error.__cause__)}" if error.__cause__ else ""
    return place + "".join(traceback.format_exception_only(error)).strip() + cause


def is_users(file: str) -> bool:
    folders = [Path(__file__).parent, Path(triton.__file__).parent.parent]
    folders += [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")]
    return Path(file).is_file() and not any(map(Path(file).is_relative_to, folders))


def scalar_type(parameter: Any, given: str) -> str:
    """An annotation decides a scalar's type, and a `bool` travels as a byte."""
    annotated: str = parameter.annotation_type
    if not annotated or given.startswith(("*", "tensordesc")):
        return given
    if given != ("u8" if annotated == "u1" else annotated):
        ours = "u8" if annotated == "u1" else annotated.replace("i", "s").replace("fp", "f")
        raise BadInput(f'`{parameter.name}` is annotated as {annotated}; give it `type = "{ours}"`')
    return annotated


class Function:
    """A function, with what its decorators say."""

    def __init__(self, request: dict[str, Any]) -> None:
        self.target = GPUTarget("cuda", request["capability"], 32)
        triton.runtime.driver.set_active(AbsentGpu(self.target))
        name, listed = request["name"], request["configurations"]
        try:
            self.read = set().union(*map(kernelpack_loader.names_in, request["constexprs"].values()))
            wanted = self.read - set(request["shadowed"]) | kernelpack_loader.names_in(listed or "None")
            capability = divmod(self.target.arch, 10)
            self.module: ModuleType = kernelpack_loader.load(Path(request["file"]), name, wanted, capability)
            self.configs: list[Any] = list(eval(listed, vars(self.module))) if listed else []
        except Exception as error:
            raise BadInput(explained(error)) from None
        if not all(isinstance(config, triton.Config) for config in self.configs):
            raise BadInput(f"`{listed}` is no list of `triton.Config`")

        self.jit: Any = vars(self.module).get(name, "")
        self.heuristics: dict[str, Any] = {}
        while hasattr(self.jit, "fn") and not isinstance(self.jit, triton.JITFunction):
            self.configs = self.configs or getattr(self.jit, "configs", [])
            self.heuristics |= getattr(self.jit, "values", {})
            self.jit = self.jit.fn
        if not isinstance(self.jit, triton.JITFunction):
            raise BadInput(f"the file has no `@triton.jit` function `{name}`; name one with `entry`")
        self.defaults = {one.name: one.default for one in self.jit.params if one.has_default}

    def describe(self) -> dict[str, Any]:
        files = {getattr(module, "__file__", None) or "" for module in list(sys.modules.values())}
        parameters = [
            {
                "name": one.name,
                "is_constexpr": one.is_constexpr,
                "is_specialised": not one.do_not_specialize,
                "is_aligned": not one.do_not_specialize and not one.do_not_specialize_on_alignment,
            }
            for one in self.jit.params
        ]
        return {
            "version": triton.__version__,
            "key": self.jit.cache_key,
            "files": sorted(file for file in files if file.endswith(".py") and is_users(file)),
            "parameters": parameters,
            "options": OPTIONS,
            "defaults": [setting(*item) for item in self.defaults.items()],
            "configurations": [[setting(*item) for item in one.all_kwargs().items()] for one in self.configs],
        }

    def evaluate(self, name: str, python: str, names: dict[str, Any]) -> Any:
        try:
            return eval(python, vars(self.module) | names)
        except Exception as error:
            raise BadInput(f"the value of `{name}`: {explained(error)}") from None

    def values(self, request: dict[str, Any]) -> dict[str, Any]:
        """All that is known of a launch before the call, by name."""
        open_names = {name for name, python in request["settings"].items() if python is None}
        open_names |= {name for name, argument in request["arguments"].items() if argument["constant"] is None}
        for name in sorted(self.read & open_names):
            raise BadInput(
                f"`constexprs` reads `{name}`, which only a call gives; list it under `compiled`, or use a tunable and "
                "say in `guards` where each of its values holds"
            )
        listed = [config.all_kwargs() for config in self.configs]
        values = dict(listed[0]) if listed else {}
        own = {(name, literal(value)): value for one in listed for name, value in one.items()}
        for name, python in request["settings"].items():
            if (name, python) in own:
                values[name] = own[name, python]
            elif python and (self.heuristics or name in {*self.jit.arg_names, *OPTIONS, *self.read}):
                values[name] = self.evaluate(name, python, {"triton": triton})
        for name, argument in request["arguments"].items():
            if argument["constant"] is not None:
                values[name] = argument["constant"]
        for name, expression in request["constexprs"].items():
            if name not in self.jit.arg_names + OPTIONS:
                raise BadInput(f"`constexprs` has `{name}`, which is no parameter and none of Triton's options")
            values[name] = self.evaluate(name, expression, values)
        later = {name: Later() for name, argument in request["arguments"].items() if argument["constant"] is None}
        for name in (name for name in self.heuristics if name not in values):
            try:
                values[name] = self.heuristics[name](self.defaults | values | later)
            except KeyError as error:
                raise BadInput(f"nothing gives the parameter {error}; add it to `constexprs` or `arguments`") from None
            except (AttributeError, TypeError):
                raise BadInput(
                    f"the heuristic for `{name}` needs a value that only a call gives; make `{name}` a tunable, and "
                    "say in `guards` where each of its values holds"
                ) from None
        return self.defaults | values

    def source(self, arguments: dict[str, Any], values: dict[str, Any]) -> Any:
        signature, constexprs, attributes = {}, {}, {}
        for one in self.jit.params:
            argument = arguments.get(one.name)
            if argument and argument["constant"] is None:
                signature[one.name] = scalar_type(one, argument["type"])
                if argument["is_divisible"]:
                    attributes[one.num,] = [["tt.divisibility", 16]]
            elif one.name in values:
                signature[one.name], constexprs[one.name] = "constexpr", values[one.name]
            else:
                key = "constexprs` or `tunables" if one.is_constexpr else "arguments"
                raise BadInput(f"nothing gives the parameter `{one.name}`; add it to `{key}`")
        return triton.compiler.ASTSource(self.jit, signature, constexprs, attributes)

    def compile(self, request: dict[str, Any]) -> dict[str, Any]:
        values = self.values(request)
        options = {name: values[name] for name in OPTIONS if values.get(name) is not None}
        if options.get("launch_cooperative_grid"):
            raise BadInput("a pack cannot launch a cooperative grid")
        if request["ptx_version"]:
            own = triton.backends.nvidia.compiler.get_ptx_version_from_options(CUDAOptions(), self.target.arch)
            options.setdefault("ptx_version", min(own, request["ptx_version"]))
        kernel = triton.compile(self.source(request["arguments"], values), self.target, options)

        from triton.tools.tensor_descriptor import TensorDescriptor

        meta, fields = kernel.metadata, {field.name for field in dataclasses.fields(TensorDescriptor)}
        cluster = list(getattr(meta, "cluster_dims", (meta.num_ctas, 1, 1)))
        return {
            "entry": meta.name,
            "ptx": kernel.asm["ptx"],
            "launch": {
                "threads": 32 * meta.num_warps,
                "shared_bytes": meta.shared,
                "cluster": cluster,
                "scratch_bytes": [meta.global_scratch_size] + [0] * hasattr(meta, "profile_scratch_size"),
            },
            "maps": [{"swizzle": one["swizzle"], "box_sizes": one["block_size"]} for one in meta.tensordesc_meta or []],
            "descriptor_flags": len(fields & {"padding", "round_f32_to_tf32"}),
        }


def answer(action: str, request: dict[str, Any]) -> dict[str, Any]:
    try:
        function = Function(request)
        return {"done": function.describe() if action == "describe" else function.compile(request)}
    except BadInput as error:
        return {"bad_input": str(error)}
    except (triton.CompilationError, AssertionError) as error:
        return {"refused": explained(error)}
    except Exception as error:
        return {"failed": explained(error)}


if __name__ == "__main__":
    action, request, reply = sys.argv[1:]
    Path(reply).write_text(json.dumps(answer(action, json.loads(Path(request).read_bytes()))))
