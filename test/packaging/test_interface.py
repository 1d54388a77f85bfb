import re

import interface


def test_signatures_and_schemas_are_as_pinned():
    """After a deliberate change, run test/support/interface.py and review the difference."""
    assert interface.describe().splitlines() == interface.PINNED.read_text().splitlines()


def test_the_api_reference_lists_every_public_name_and_no_other(pytestconfig):
    text = (pytestconfig.rootpath / "docs/api.md").read_text(encoding="utf-8")
    listed = {
        module: sorted(re.findall(r"^\| \[`(\w+)`\]\(", section, flags=re.MULTILINE))
        for module, section in re.findall(r"(?ms)^## `(\S+)`(.*?)(?=^## |\Z)", text)
    }
    expected = {module: list(interface.public_names(module)) for module in interface.MODULES}
    # The other ops are described with the function of their name.
    ops = {schema.removeprefix("pyg::").partition("(")[0] for schema in interface.schemas()}
    functions = {name for names in expected.values() for name in names}
    expected["torch.ops.pyg"] = sorted(op for op in ops - functions if not op.startswith("_"))
    assert listed == expected
