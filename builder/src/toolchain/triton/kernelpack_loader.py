"""Runs as much of a Python file as one of its functions needs.

A kernel's file often goes on to test and to time it, which takes a GPU, PyTorch and minutes.
"""

import ast
import importlib.util
import symtable
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
# What changes how later imports and the compiler behave.
SETTINGS = ("sys.path", "os.environ")


def symbols(source: str) -> symtable.SymbolTable:
    return symtable.symtable(source, "", "exec")


def reads(table: symtable.SymbolTable) -> set[str]:
    own = {one.get_name() for one in table.get_symbols() if one.is_referenced() and one.is_global()}
    return own.union(*map(reads, table.get_children()))


def changed(node: ast.AST) -> Iterator[str]:
    """The objects that a statement changes in place, as `configs.append(..)` and `sizes[0] = ..` do."""
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call) and isinstance(node.value.func, ast.Attribute):
        yield ast.unparse(node.value.func.value)
    elif isinstance(node, (ast.Subscript, ast.Attribute)) and isinstance(node.ctx, ast.Store):
        yield ast.unparse(node.value)
    elif not isinstance(node, DEFINITIONS):
        for child in ast.iter_child_nodes(node):
            yield from changed(child)


def is_always_run(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.ImportFrom):
        return statement.module == "__future__" or statement.names[0].name == "*"
    return any(one in SETTINGS for one in changed(statement))


def needed(body: list[ast.stmt], function: str, others: set[str]) -> list[ast.stmt]:
    """The statements behind a function and some other names."""
    tables = [symbols(ast.unparse(statement)) for statement in body]
    writers: dict[str, list[int]] = {}
    variables: set[str] = set()
    for index, (statement, table) in enumerate(zip(body, tables)):
        variables |= {one.get_name() for one in table.get_symbols() if one.is_assigned() and not one.is_namespace()}
        bound = {one.get_name() for one in table.get_symbols() if one.is_assigned() or one.is_imported()}
        for name in bound | variables.intersection(changed(statement)):
            writers.setdefault(name, []).append(index)

    end = max(writers.get(function, [len(body)]))
    chosen = {index for index, statement in enumerate(body[:end]) if is_always_run(statement)}
    names, seen = others.union({function}, *(reads(tables[index]) for index in chosen)), set()
    while names:
        seen.add(name := names.pop())
        # A name such as `configs` is often used again, for something else, once the kernel is defined.
        for index in [index for index in writers.get(name, []) if index <= end] or writers.get(name, []):
            chosen.add(index)
            names |= reads(tables[index]) - seen
    return [body[index] for index in sorted(chosen)]


def imported(body: list[ast.stmt]) -> set[str]:
    """The packages that some statements import. A relative import counts as one without a name."""
    nodes = [node for statement in body for node in ast.walk(statement)]
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += ["." * node.level + (node.module or "") for node in nodes if isinstance(node, ast.ImportFrom)]
    return {name.partition(".")[0] for name in names}


def load(path: Path, function: str, expressions: Iterable[str], capability: tuple[int, int]) -> ModuleType:
    """The file as a module that has the function, and all that the expressions read."""
    root = path.parent
    while (root / "__init__.py").is_file() and root != root.parent:
        root = root.parent
    sys.path[:0] = [str(root)]
    package = path.parent.relative_to(root).parts
    module = ModuleType(".".join([*package, path.stem]))
    module.__file__, module.__package__ = str(path), ".".join(package)

    others = {name for expression in expressions for name in reads(symbols(expression))}
    body = needed(ast.parse(path.read_bytes(), str(path)).body, function, others)
    if imported(body) - {"triton", *sys.stdlib_module_names} and importlib.util.find_spec("torch"):
        # Lists of configurations ask it which GPU they are for.
        vars(importlib.import_module("torch.cuda"))["get_device_capability"] = lambda *_: capability
    exec(compile(ast.Module(body, []), str(path), "exec"), vars(module))  # noqa: S102 - the profile names it
    return module
