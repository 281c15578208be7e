"""The modules of the package import each other in one direction only."""

import ast
import graphlib

from support import ROOT

PACKAGE = ROOT / "python" / "oarlock"
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in [*PACKAGE.rglob("*.py"), *PACKAGE.glob("*.pyi")]
}


def imported_by(path):
    """Imports inside functions count too."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                yield submodule if submodule in MODULES else node.module


def test_there_is_no_circle():
    # The stub of the native module imports only names for its annotations.
    imports = {
        name: set(imported_by(path)) for name, path in MODULES.items() if path.suffix == ".py"
    }
    order = list(graphlib.TopologicalSorter(imports).static_order())
    assert order.index("oarlock._plans") < order.index("oarlock._torch.adapter")


def test_the_native_module_imports_nothing_of_the_package():
    for path in (ROOT / "python" / "src").iterdir():
        assert 'import_("oarlock' not in path.read_text(), path


def test_only_one_module_uses_pytorchs_private_names():
    for name, path in MODULES.items():
        if name == "oarlock._torch.private":
            continue
        tree = ast.parse(path.read_text())
        used = [ast.unparse(node) for node in ast.walk(tree) if isinstance(node, ast.Attribute)]
        for each in [*used, *imported_by(path)]:
            first, *rest = each.split(".")
            is_private = any(part[0] == "_" and part[1] != "_" for part in rest)
            assert not (first in ("torch", "forward_ad") and is_private), (name, each)
