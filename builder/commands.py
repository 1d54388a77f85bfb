"""Teaches setuptools about libraries that depend on no Python version."""

import shutil
from pathlib import Path
from typing import Any

from setuptools import Extension
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build import build
from setuptools.command.build_ext import build_ext

from builder.compile import compile_library
from builder.toolchain import find_toolchain


def setup_arguments() -> dict[str, Any]:
    toolchain = find_toolchain()

    class BuildLibraries(build_ext):
        def get_ext_filename(self, fullname: str) -> str:
            return fullname.replace(".", "/") + ".so"

        def build_extension(self, extension: Extension) -> None:
            library = compile_library(extension.name.rpartition("_")[2], toolchain)
            target = Path(self.get_ext_fullpath(extension.name))
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(library, target)

        def copy_extensions_to_source(self) -> None:
            # A library that this build skipped would no longer match the Python beside it.
            for library in Path("pyg_lib").glob("libpyg_*.so"):
                library.unlink()
            super().copy_extensions_to_source()

    return {
        "ext_modules": [Extension(f"pyg_lib.libpyg_{device}", []) for device in toolchain.devices],
        "cmdclass": {"build": BuildAfresh, "build_ext": BuildLibraries, "bdist_wheel": Wheel},
    }


class BuildAfresh(build):
    def run(self) -> None:
        # Whatever an earlier build left in this folder would be packaged.
        shutil.rmtree(Path(self.build_lib, "pyg_lib"), ignore_errors=True)
        super().run()

    def get_sub_commands(self) -> list[str]:
        # Even with nothing to compile, an editable install has old libraries to remove.
        return list(dict.fromkeys([*super().get_sub_commands(), "build_ext"]))


class Wheel(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]
