"""The package's names and parameters against those that programs already use."""

import ast
from pathlib import Path

import kernelpack

RELEASED = Path(__file__).with_name("released.txt")


def interface():
    """A line for each public name, each parameter in its place, and each keyword."""
    files = Path(kernelpack.__file__).parent.glob("_*.py*")
    nodes = [node for file in files for node in ast.parse(file.read_text()).body]
    classes = {node.name: node for node in nodes if isinstance(node, ast.ClassDef)}

    def options(name):
        node = classes.get(name, ast.ClassDef(bases=[], body=[]))
        own = [field.target.id for field in node.body if isinstance(field, ast.AnnAssign)]
        return own + [option for base in node.bases for option in options(ast.unparse(base))]

    def lines(name, node):
        yield name
        if isinstance(node, ast.ClassDef):
            for member in node.body:
                if isinstance(member, ast.FunctionDef) and not member.name.startswith("_"):
                    yield from lines(f"{name}.{member.name}", member)
            return
        placed = ["_"] * len(node.args.posonlyargs) + [one.arg for one in node.args.args]
        yield from (f"{name} {place}: {one}" for place, one in enumerate(placed))
        unpacked = getattr(node.args.kwarg and node.args.kwarg.annotation, "slice", None)
        keywords = [one.arg for one in node.args.kwonlyargs] + (options(unpacked.id) if unpacked else [])
        yield from (f"{name} {keyword}=" for keyword in keywords)

    public = [node for node in nodes if getattr(node, "name", None) in kernelpack.__all__]
    return {line for node in public for line in lines(node.name, node)} | set(kernelpack.__all__)


def test_all_that_was_released_is_unchanged():
    now, released = interface(), set(RELEASED.read_text().splitlines())
    assert not released - now, "programs rely on these"
    assert not now - released, "add these to released.txt, where they then stay"
