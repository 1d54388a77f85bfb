"""Runs an op on its kernels and on the reference, with whole or with damaged arguments."""

import pytest
import torch
from hypothesis import strategies as st
from strategies import INTEGERS, corrupted, on_reference, unless_refused

whole_and_damaged = pytest.mark.parametrize("is_damaged", [False, True], ids=["whole", "damaged"])


def outcomes(op, is_damaged, function, *arguments, **options):
    """The results of both backends, from one seed. Only damaged arguments may be refused."""

    def call():
        torch.manual_seed(0)
        if is_damaged:
            return unless_refused(op, function, *arguments, **options)
        return function(*arguments, **options)

    results = [call(), on_reference(call)]
    return [result for result in results if result is not None or not is_damaged]


def damage(draw, arguments, bound):
    """Corrupts one of the tensors or lists of numbers that some nested containers hold."""
    container, key = draw(st.sampled_from(list(_places(arguments))))
    value = container[key]
    if isinstance(value, list):
        changed = corrupted(torch.tensor(value, dtype=torch.int64), bound).filter(is_vector)
        container[key] = draw(changed).tolist()
    elif value.is_floating_point():
        changed = draw(corrupted(value.long(), bound))
        container[key] = changed.double() if changed.dtype == torch.int64 else changed
    else:
        container[key] = draw(corrupted(value, bound))


def _places(container):
    for key in container if isinstance(container, dict) else range(len(container)):
        value = container[key]
        is_numbers = isinstance(value, list) and all(isinstance(each, int) for each in value)
        if torch.is_tensor(value) or is_numbers:
            yield container, key
        elif isinstance(value, dict | list):
            yield from _places(value)


def is_vector(index):
    return index.dim() == 1 and index.dtype in INTEGERS and index.layout == torch.strided


def integer_dtypes(most):
    """Those that hold the numbers up to `most`."""
    return st.sampled_from([dtype for dtype in INTEGERS if torch.iinfo(dtype).max >= most])
