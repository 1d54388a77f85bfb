from setuptools import setup

from builder.commands import setup_arguments

setup(**setup_arguments())
