"""Hypothesis strategies for tensors and indices, whole or damaged, and what may come of them."""

import itertools

import torch
from hypothesis import strategies as st

import pyg_lib

FLOATS = [torch.float32, torch.float64, torch.bfloat16, torch.float16]
INDEX_DTYPES = [torch.int64, torch.int32]
INTEGERS = [*INDEX_DTYPES, torch.int16, torch.int8, torch.uint8]
# Some look harmless once they are cut to 32 bits, and others overflow when 1 is added.
EXTREMES = [-1, 2**31 - 1, 2**31, 2**32, 2**32 + 1, 2**63 - 1, -(2**31), -(2**32), -(2**63)]

floats = st.sampled_from(FLOATS)
index_dtypes = st.sampled_from(INDEX_DTYPES)
# Whole tensors come from one seed: drawing each element would take most of the time.
generators = st.integers(0, 2**16).map(lambda seed: torch.Generator().manual_seed(seed))


def sizes(most=6, least=0):
    """Favours neither end, where `st.integers` would make most tensors empty."""
    return st.sampled_from([*range(max(least, 1), most + 1), *([0] if least == 0 else [])])


@st.composite
def laid_out(draw, tensor, device="cpu"):
    """The same values on `device`, perhaps permuted, strided and offset within poisoned memory."""
    if tensor.dim() == 0 or not draw(st.booleans()):
        return tensor.to(device)
    strides, span = [0] * tensor.dim(), draw(st.sampled_from([1, 1, 2]))
    for axis in draw(st.permutations(range(tensor.dim())[::-1])):
        strides[axis] = span
        span = span * max(tensor.size(axis), 1) + draw(st.sampled_from([0, 0, 1, 8]))
    offset = draw(st.sampled_from([0, 1, 3, 8]))
    poison = torch.nan if tensor.is_floating_point() else 113
    memory = torch.full((offset + span,), poison, device=device).to(tensor.dtype)
    return memory.as_strided(tensor.shape, strides, offset).copy_(tensor)


@st.composite
def tensors(draw, shape, dtype=torch.float32, device="cpu", whole=False):
    """Normal values in any layout, or with `whole` small integers, whose sums are exact."""
    generator = draw(generators)
    if whole or not dtype.is_floating_point:
        values = torch.randint(-2 if dtype.is_signed else 0, 3, shape, generator=generator)
    else:
        values = torch.randn(shape, generator=generator, dtype=torch.float64)
    return draw(laid_out(values.to(dtype), device))


@st.composite
def indices(draw, shape, count, dtypes=index_dtypes, device="cpu", is_sorted=False):
    """Values in [0, count) in any layout. With `is_sorted`, they are sorted along the last axis."""
    values = torch.randint(max(count, 1), shape, generator=draw(generators))
    values = values.sort().values if is_sorted else values
    return draw(laid_out(values.to(draw(dtypes)), device))


@st.composite
def pointers(draw, rows, segments, dtypes=index_dtypes, device="cpu"):
    """`segments + 1` non-decreasing offsets from 0 to `rows`. No segments need no rows."""
    cuts = sorted(draw(st.integers(0, rows)) for _ in range(segments - 1))
    values = torch.tensor([0, *cuts, rows][: segments + 1], dtype=draw(dtypes))
    return draw(laid_out(values, device))


@st.composite
def with_bad_value(draw, index, bound):
    """`index` with one entry changed: to about `bound`, to an extreme, or to any value between."""
    if index.numel() == 0:
        return index
    value = draw(st.sampled_from([bound, bound + 1, *EXTREMES]) | st.integers(0, max(bound, 0)))
    limits = torch.iinfo(index.dtype)
    dtype = index.dtype if limits.min <= value <= limits.max else torch.int64
    changed = index.to(dtype, copy=True, memory_format=torch.contiguous_format)
    changed.view(-1)[draw(st.integers(0, index.numel() - 1))] = value
    return draw(laid_out(changed, index.device))


_DEFORMATIONS = {
    "shorter": lambda index: index[..., :-1],
    "longer": lambda index: torch.cat([index, index[..., -1:]], -1),
    "empty": lambda index: index[..., :0],
    "reversed": lambda index: index.flip(-1),
    "one more axis": lambda index: index[None],
    "one more axis at the end": lambda index: index[..., None],
    "scalar": lambda index: index.new_zeros(()),
    "float": lambda index: index.float(),
    "bool": lambda index: index.bool(),
    "uint64": lambda index: index.to(torch.uint64),
    "sparse": lambda index: index.to_sparse(),
}


def corrupted(index, bound):
    """`index`, whose values reach up to `bound`, with a bad value, length, rank or dtype."""
    deformed = st.sampled_from(list(_DEFORMATIONS)).map(lambda how: _DEFORMATIONS[how](index))
    return with_bad_value(index, bound) | deformed


@st.composite
def damaged(draw, vectors, keep_count=False):
    """With one vector corrupted or merely laid out anew, or with one too few or too many."""
    vectors, at = list(vectors), draw(st.sampled_from(range(len(vectors))))
    how = draw(st.sampled_from(["values"] * 6 + ["layout"] + ["count"] * (not keep_count)))
    if how == "count":
        return vectors[:at] if draw(st.booleans()) else [*vectors, vectors[at]]
    if how == "values":
        vectors[at] = draw(corrupted(vectors[at], max(vectors[at].tolist(), default=0) + 1))
    else:
        vectors[at] = draw(laid_out(vectors[at], vectors[at].device))
    return vectors


def unless_refused(names, function, *arguments, **options):
    """The result, or None after an error that starts with the op's name, or one of several."""
    try:
        # Otherwise a bad index on a GPU would end the CUDA context. The CPU must do without.
        with pyg_lib.config.override(debug=torch.cuda.is_available()):
            return function(*arguments, **options)
    except (RuntimeError, ValueError, TypeError, IndexError) as error:
        names = [names] if isinstance(names, str) else names
        if not str(error).startswith(tuple(f"{name}: " for name in names)):
            raise
        return None


def on_reference(function, *arguments, **options):
    with pyg_lib.config.override(backend="reference"):
        return function(*arguments, **options)


def are_ids(index, count):
    """Whether these are integers in [0, count)."""
    if index.dtype not in INTEGERS or index.layout != torch.strided:
        return False
    return all(0 <= value < count for value in index.flatten().tolist())


def are_offsets(ptr, rows):
    """Whether this is a vector of non-decreasing integers from 0 to `rows`."""
    if ptr.dim() != 1 or len(ptr) == 0 or not are_ids(ptr, rows + 1):
        return False
    values = ptr.tolist()
    is_sorted = all(a <= b for a, b in itertools.pairwise(values))
    return is_sorted and (values[0], values[-1]) == (0, rows)
