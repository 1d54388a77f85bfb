import doctest
import inspect
import re

import interface
import pytest
import torch

import pyg_lib

NAMES = [
    (module, name)
    for module in interface.MODULES
    for name in interface.public_names(module)
    if name != "__version__"
]


def test_signatures_and_schemas_are_as_pinned():
    """After a deliberate change, run test/support/interface.py and review the difference."""
    assert interface.describe().splitlines() == interface.PINNED.read_text().splitlines()


def method_docstrings(value):
    """Of the public methods and properties that it adds to those of torch or PyG."""
    kind = value if inspect.isclass(value) else type(value)
    return {
        key: member.__doc__
        for key, member in interface.members(kind).items()
        if (inspect.isfunction(member) or isinstance(member, property))
        and not hasattr(interface.foreign_base(kind), key)
    }


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["native", "reference"])
@pytest.mark.parametrize(("module", "name"), NAMES)
def test_each_public_name_has_a_docstring_whose_examples_hold(module, name, backend, monkeypatch):
    monkeypatch.setattr(pyg_lib.home, "_chosen", None)  # An example sets it.
    names = interface.public_names(module)
    own, methods = names[name].__doc__, method_docstrings(names[name])
    assert "Examples:" in (own or "")
    assert [key for key, text in methods.items() if not text] == []

    torch.manual_seed(0)
    code, scope = "", {"torch": torch, "pyg_lib": pyg_lib, **names}
    for text in own, *methods.values():
        examples = doctest.DocTestParser().get_doctest(text, scope, name, None, None)
        with pyg_lib.config.override(backend=backend):
            failed, attempted = doctest.DocTestRunner(verbose=False).run(examples)
        assert not failed
        assert attempted or text is not own
        code += "".join(example.source for example in examples.examples)
    assert [key for key in methods if not re.search(rf"\.{key}\b", code)] == []


def test_the_api_reference_has_every_module_and_op(pytestconfig):
    text = (pytestconfig.rootpath / "docs/api.md").read_text(encoding="utf-8")
    assert set(interface.MODULES) <= set(re.findall(r"(?m)^::: (\S+)", text))
    # The other ops are described with the function of their name.
    ops = {schema.removeprefix("pyg::").partition("(")[0] for schema in interface.schemas()}
    unnamed = ops - {name for _, name in NAMES} - set(re.findall(r"`(\w+)`", text))
    assert {op for op in unnamed if not op.startswith("_")} == set()
