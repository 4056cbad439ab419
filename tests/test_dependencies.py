"""What the product imports, what it declares, and what the lock pins."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from orchestrator.cluster.packages import CONTROLLER_ONLY, KERNEL_COMPILER
from tests.support.tools import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
DECLARED = {canonicalize_name(Requirement(r).name) for r in PROJECT["project"]["dependencies"]}


def imported_modules():
    for file in (ROOT / "orchestrator").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module


def test_the_product_declares_what_it_imports_and_imports_what_it_declares():
    modules = {name.partition(".")[0] for name in imported_modules()}
    modules -= {"orchestrator", *sys.stdlib_module_names}
    modules.discard("pydantic_core")  # pydantic pins its version.
    packages = packages_distributions()
    providers = {module: set(map(canonicalize_name, packages[module])) for module in modules}
    assert not [module for module in modules if not providers[module] & DECLARED]
    # NVRTC is a shared library, which is loaded through ctypes.
    assert DECLARED - set().union(*providers.values()) == {KERNEL_COMPILER}
    assert CONTROLLER_ONLY <= DECLARED


def test_the_lock_pins_a_fitting_version_of_all_that_is_declared():
    pins = dict(re.findall(r"^([\w.-]+)==(\S+)", (ROOT / "requirements.lock").read_text(), re.M))
    wanted = PROJECT["project"]["dependencies"] + PROJECT["dependency-groups"]["dev"]
    for need in map(Requirement, wanted):
        assert Version(pins[canonicalize_name(need.name)]) in need.specifier, need
