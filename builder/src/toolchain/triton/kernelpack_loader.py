"""Runs as much of a Python file as one of its functions needs.

A kernel's file often goes on to test and to time it, which takes a GPU, PyTorch and minutes.
"""

import ast
import importlib.util
import symtable
import sys
from collections.abc import Iterator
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


def names_in(expression: str) -> set[str]:
    return reads(symbols(expression))


def walk(node: ast.AST) -> Iterator[ast.AST]:
    """What runs with a statement: not the bodies of its functions and classes."""
    yield node
    if not isinstance(node, DEFINITIONS):
        for child in ast.iter_child_nodes(node):
            yield from walk(child)


def root(node: ast.AST) -> str:
    """`a`, of `a.b[0].c`."""
    while isinstance(node, (ast.Attribute, ast.Subscript)):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""


def changed(statements: list[ast.stmt], variables: set[str], functions: dict[str, ast.FunctionDef]) -> set[str]:
    """The names whose objects some statements may change: by a store, or by a call whose result is dropped."""
    names = set()
    for node in (node for statement in statements for node in walk(statement)):
        if isinstance(node, (ast.Subscript, ast.Attribute)) and isinstance(node.ctx, ast.Store):
            names.add(root(node))
        elif isinstance(node, ast.Global):
            names.update(node.names)
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call) and root(node.value.func) != "print":
            called = root(node.value.func)
            names |= variables & {called, *map(root, node.value.args)}
            if called in functions:
                others = {name: function for name, function in functions.items() if name != called}
                names |= changed(functions[called].body, variables, others)
    return names


def is_always_run(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.ImportFrom):
        return statement.module == "__future__" or statement.names[0].name == "*"
    simple = (node for node in walk(statement) if isinstance(node, (ast.Expr, ast.Assign)))
    return any(ast.unparse(node).startswith(SETTINGS) for node in simple)


def is_kernel(statement: ast.stmt) -> bool:
    return any("jit" in ast.unparse(decorator) for decorator in getattr(statement, "decorator_list", []))


def needed(body: list[ast.stmt], function: str, others: set[str]) -> list[ast.stmt]:
    """The statements behind a function and some other names."""
    tables = [symbols(ast.unparse(statement)) for statement in body]
    functions = {statement.name: statement for statement in body if isinstance(statement, ast.FunctionDef)}
    writers: dict[str, list[int]] = {}
    variables: set[str] = set()
    for index, (statement, table) in enumerate(zip(body, tables)):
        variables |= {one.get_name() for one in table.get_symbols() if one.is_assigned() and not one.is_namespace()}
        bound = {one.get_name() for one in table.get_symbols() if one.is_assigned() or one.is_imported()}
        for name in bound | changed([statement], variables, functions):
            writers.setdefault(name, []).append(index)

    end = max(writers.get(function, [len(body)]))
    chosen: set[int] = set()

    def want(name: str, is_read_last: bool) -> None:
        # A name such as `configs` is often used again, for something else, once the kernel is defined.
        earlier = [index for index in writers.get(name, []) if index <= end or is_read_last]
        for index in earlier or writers.get(name, []):
            choose(index)

    def choose(index: int) -> None:
        if index not in chosen:
            chosen.add(index)
            in_bodies = set().union(*map(reads, tables[index].get_children())) if is_kernel(body[index]) else set()
            for name in reads(tables[index]):
                want(name, name in in_bodies)

    for index in (index for index, statement in enumerate(body[:end]) if is_always_run(statement)):
        choose(index)
    for name in {function, *others}:
        want(name, False)
    return [body[index] for index in sorted(chosen)]


def imported(body: list[ast.stmt]) -> set[str]:
    """The packages that some statements import. A relative import counts as one without a name."""
    nodes = [node for statement in body for node in ast.walk(statement)]
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += ["." * node.level + (node.module or "") for node in nodes if isinstance(node, ast.ImportFrom)]
    return {name.partition(".")[0] for name in names}


def load(path: Path, function: str, others: set[str], capability: tuple[int, int]) -> ModuleType:
    """The file as a module that has the function, and those of the other names that it defines."""
    top = path.parent
    while (top / "__init__.py").is_file() and top != top.parent:
        top = top.parent
    sys.path[:0] = [str(top)]
    # Its own name is left to whatever imports all of it.
    module = sys.modules["kernelpack_source"] = ModuleType("kernelpack_source")
    module.__file__, module.__package__ = str(path), ".".join(path.parent.relative_to(top).parts)

    body = needed(ast.parse(path.read_bytes(), str(path)).body, function, others)
    if imported(body) - {"triton", *sys.stdlib_module_names} and importlib.util.find_spec("torch"):
        # Lists of configurations ask it which GPU they are for.
        vars(importlib.import_module("torch.cuda"))["get_device_capability"] = lambda *_: capability
    exec(compile(ast.Module(body, []), str(path), "exec"), vars(module))  # noqa: S102 - the profile names it
    return module
