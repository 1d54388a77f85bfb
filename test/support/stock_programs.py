"""Programs that use PyG alone, through every part of it that has a branch for `pyg_lib`.

`python stock_programs.py FIRST DEVICE FILE` stores their outcomes. FIRST is the package to import
first, or "alone" for a PyG that cannot import `pyg_lib`.
"""

import copy
import functools
import importlib
import io
import pickle
import sys
import warnings

import torch
from torch.nn.utils import prune
from torch.utils._pytree import tree_leaves, tree_map_only

INF, NAN = float("inf"), float("nan")
PROGRAMS = {}


def program(**choices):
    """Registers a function, once for each value of its argument if it has one."""

    def register(function):
        if not choices:
            PROGRAMS[function.__name__] = function
        for argument, values in choices.items():
            for value in values:
                name = f"{function.__name__}-{value}"
                PROGRAMS[name] = functools.partial(function, **{argument: value})
        return function

    return register


def pyg():
    return importlib.import_module("torch_geometric")


def features(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype, requires_grad=True)


def with_gradients(layer, *inputs):
    out = layer(*inputs)
    leaves = [x for x in tree_leaves(inputs) if torch.is_tensor(x) and x.requires_grad]
    leaves += layer.parameters() if isinstance(layer, torch.nn.Module) else []
    loss = sum(y.sin().sum() for y in tree_leaves(out))
    order = list(out) if isinstance(out, dict) else None
    return out, order, torch.autograd.grad(loss, leaves, allow_unused=True)


def stored(module):
    torch.jit.save(module, file := io.BytesIO())
    file.seek(0)
    return torch.jit.load(file)


FORMS = {
    "eager": lambda layer, inputs: layer,
    "pickled": lambda layer, inputs: pickle.loads(pickle.dumps(layer)),
    "copied": lambda layer, inputs: copy.deepcopy(layer),
    "scripted": lambda layer, inputs: torch.jit.script(layer),
    "stored": lambda layer, inputs: stored(torch.jit.script(layer)),
    "traced": lambda layer, inputs: torch.jit.trace(layer, inputs, strict=False),
    "compiled": lambda layer, inputs: torch.compile(layer, backend="eager"),
}


def in_form(form, layer, *inputs):
    return with_gradients(FORMS[form](layer, inputs), *inputs)


def foreign_ops(scripted):
    """What would keep a saved program from loading where there is only torch."""
    return [name for name in torch.jit.export_opnames(stored(scripted)) if "pyg::" in name]


# HeteroLinear


def typed_rows(*shape, dtype=torch.float32):
    return features(*shape, dtype=dtype), torch.randint(6, shape[:1])


@program(form=FORMS)
def hetero_linear(form):
    return in_form(form, pyg().nn.HeteroLinear(4, 5, 7), *typed_rows(40, 4))


@program(dtype=[torch.float64, torch.bfloat16, torch.float16, torch.complex64])
def hetero_linear_in(dtype):
    layer = pyg().nn.HeteroLinear(4, 5, 7, bias=False).to(dtype)
    x, types = typed_rows(40, 4, dtype=dtype)
    return layer(x, types.int())


@program(width=[4, -1])
def hetero_linear_without_rows(width):
    return with_gradients(pyg().nn.HeteroLinear(width, 5, 7), *typed_rows(0, 4))


@program(dtype=[torch.float32, torch.bfloat16, torch.float16])
def hetero_linear_under_autocast(dtype):
    layer, (x, types) = pyg().nn.HeteroLinear(4, 5, 7, bias=False), typed_rows(40, 4, dtype=dtype)
    with torch.autocast(x.device.type, torch.bfloat16):
        return layer(x, types)


@program(faster=["kernel", "loop"])
def hetero_linear_with_a_stored_timing(faster):
    layer, (x, types) = pyg().nn.HeteroLinear(4, 5, 7), typed_rows(40, 4)
    layer._timing_cache[1] = (1.0, 2.0) if faster == "kernel" else (2.0, 1.0)
    with torch.autocast(x.device.type, torch.bfloat16):
        return layer(x, types)


@program()
def hetero_linear_wrongly_called_sorted():
    # On a GPU, PyG's offsets for such types would depend on a race.
    types = torch.tensor([1, 3, 0, 6, 2], device="cpu").repeat_interleave(8)
    return with_gradients(pyg().nn.HeteroLinear(4, 5, 7, is_sorted=True), features(40, 4), types)


@program()
def hetero_linear_with_values_that_are_not_finite():
    layer, (x, types) = pyg().nn.HeteroLinear(4, 5, 7), typed_rows(40, 4)
    layer.weight.data[6], x.data[0, 0], x.data[1, 0] = NAN, NAN, -INF
    return layer(x, types)


@program(fault=["width", "dtype", "integers", "axes", "fewer_rows"])
def hetero_linear_with_wrong(fault):
    x = {
        "width": torch.ones(3, 2),
        "dtype": torch.ones(3, 4).double(),
        "integers": torch.ones(3, 4).long(),
        "axes": torch.ones(3, 2, 4),
        "fewer_rows": torch.ones(2, 4),
    }[fault]
    return pyg().nn.HeteroLinear(4, 5, 7)(x, torch.arange(3))


@program()
def hetero_linear_with_more_types_than_rows():
    return pyg().nn.HeteroLinear(4, 5, 7, bias=False)(torch.ones(2, 4), torch.arange(3))


@program()
def hetero_linear_twice_derived():
    layer, (x, types) = pyg().nn.HeteroLinear(4, 5, 7), typed_rows(40, 4)

    def slope(x):
        return torch.autograd.grad(layer(x, types).sin().sum(), x, create_graph=True)

    return with_gradients(slope, x)


@program()
def hetero_linear_under_vmap():
    layer, types = pyg().nn.HeteroLinear(4, 5, 7), torch.randint(6, (9,))
    return torch.func.vmap(lambda x: layer(x, types))(torch.randn(3, 9, 4))


@program()
def hetero_linear_needs_only_torch_once_traced():
    return foreign_ops(torch.jit.trace(pyg().nn.HeteroLinear(4, 5, 7), typed_rows(40, 4)))


@program(form=["rows", "batches", "autocast", "in_place"])
def to_hetero_linear(form):
    from torch_geometric.nn.to_hetero_module import ToHeteroLinear

    layer = ToHeteroLinear(torch.nn.Linear(4, 5), ["a", "b"])
    xs = {key: features(3, 2, 4) if form == "batches" else features(3, 4) for key in "ba"}
    with torch.autocast(xs["a"].device.type, torch.bfloat16, enabled=form == "autocast"):
        out = layer(xs)
    return out["a"].relu_() if form == "in_place" else out


# HeteroDictLinear and HGTConv

TYPES = list("abcdefghijk")


def reversed_rows(rows=3):
    return {key: features(rows, 4) for key in reversed(TYPES)}


@program(form=FORMS)
def hetero_dict_linear(form):
    return in_form(form, pyg().nn.HeteroDictLinear(4, 5, TYPES), reversed_rows())


@program(change=["extra_key", "missing_key", "hook", "pruned", "lazy"])
def hetero_dict_linear_with(change):
    layer, xs = pyg().nn.HeteroDictLinear(-1 if change == "lazy" else 4, 5, TYPES), reversed_rows()
    if change == "extra_key":
        xs = {"z": features(3, 4), **xs}
    elif change == "missing_key":
        del xs["c"]
    elif change == "hook":
        layer.lins["c"].register_forward_hook(lambda module, inputs, out: 2 * out)
    elif change == "pruned":
        prune.l1_unstructured(layer.lins["c"], "weight", 0.5)
        layer.lins["c"].weight_orig.data += 1
    elif change == "lazy":
        layer({"a": xs["a"]})
    return with_gradients(layer, xs)


@program(graph=["in_order", "reversed", "some_edge_types", "no_rows"])
def hgt_conv(graph):
    edge_types = [(source, "to", "a") for source in TYPES[1:]]
    xs = reversed_rows(0 if graph == "no_rows" else 3) | {"a": features(3, 4)}
    given = {"reversed": edge_types[::-1], "some_edge_types": edge_types[2::3]}
    edges = {
        key: torch.randint(3, (2, 0 if graph == "no_rows" else 5))
        for key in given.get(graph, edge_types)
    }
    layer = pyg().nn.HGTConv(4, 4, (TYPES, edge_types), heads=2)
    with torch.device("cpu"):  # Where the layer makes its types, as above.
        return with_gradients(layer, xs, edges)


@program()
def heat_conv():
    edges = torch.randint(9, (2, 30)), torch.randint(3, (9,)), torch.randint(2, (30,))
    layer = pyg().nn.HEATConv(4, 5, 3, 2, 2, 2, 2)
    return with_gradients(layer, features(9, 4), *edges, features(30, 2))


# RGCNConv


def typed_graph(relations):
    return features(9, 4), torch.randint(9, (2, 60)), torch.randint(relations, (60,))


@program(aggr=["mean", "max", "add"])
def rgcn_conv_of_many_relations(aggr):
    return with_gradients(pyg().nn.RGCNConv(4, 5, 400, aggr=aggr), *typed_graph(400))


@program(form=[form for form in FORMS if form != "stored"])  # PyG alone cannot load it.
def rgcn_conv(form):
    return in_form(form, pyg().nn.RGCNConv(4, 5, 2), *typed_graph(2))


@program()
def rgcn_conv_with_a_hook():
    layer = pyg().nn.RGCNConv(4, 5, 400, aggr="add")
    layer.register_message_forward_hook(lambda module, inputs, out: out.relu())
    return with_gradients(layer, *typed_graph(400))


@program()
def rgcn_conv_with_its_own_message():
    class Doubling(pyg().nn.RGCNConv):
        def message(self, x_j):
            return 2 * x_j

    return with_gradients(Doubling(4, 4, 400, aggr="add"), *typed_graph(400))


# softmax

SCORES = {
    "finite": [0.5, 1, 2],
    "huge": [-3e38, 3e38, 3e38],
    "masked_alone": [-INF, 1, 2],
    "masked_beside": [0, -INF, 2],
    "all_masked": [0, -INF, -INF],
    "infinite": [0, INF, 2],
    "nan": [0, NAN, 2],
}


@program(scores=SCORES)
def softmax_of(scores):
    src = torch.tensor(SCORES[scores], requires_grad=True)
    return with_gradients(pyg().utils.softmax, src, None, torch.tensor([0, 1, 3]))


@program(dtype=[torch.float64, torch.bfloat16, torch.float16])
def softmax_in(dtype):
    src = torch.tensor([[0, 1], [2, 1], [-1, 3]], dtype=dtype).t().contiguous().t()
    return pyg().utils.softmax(src, ptr=torch.tensor([0, 1, 1, 3]).int(), dim=-2)


@program(offsets=[[1, 3], [0, 2], [0, 4]])
def softmax_with_wrong(offsets):
    src = torch.randn(3, device="cpu")  # On a GPU, torch would assert.
    return pyg().utils.softmax(src, ptr=torch.tensor(offsets, device="cpu"))


@program(groups=[0, 2])
def softmax_without_rows(groups):
    return pyg().utils.softmax(torch.zeros(0, 2), ptr=torch.zeros(groups + 1, dtype=torch.int64))


@program()
def softmax_with_an_index_and_batched_offsets():
    index, ptr = torch.tensor([0, 1, 1]), torch.tensor([[0, 1, 3]])
    return pyg().utils.softmax(torch.randn(2, 3), index, ptr, dim=1)


@program(form=["scripted", "stored", "pickled", "compiled"])
def softmax(form):
    src, ptr = torch.tensor([-INF, 1, 2], requires_grad=True), torch.tensor([0, 1, 3])
    return in_form(form, pyg().utils.softmax, src, None, ptr, None, 0)


@program(mode=["vmap", "autocast", "inference"])
def softmax_under(mode):
    softmax = functools.partial(pyg().utils.softmax, ptr=torch.tensor([0, 1, 3]))
    src = torch.randn(3, 3)
    if mode == "vmap":
        return torch.func.vmap(softmax)(src)
    with torch.autocast(src.device.type) if mode == "autocast" else torch.inference_mode():
        return softmax(src)


@program()
def attention_over_sorted_edges():
    edges = pyg().EdgeIndex(torch.randint(9, (2, 30)), sparse_size=(9, 9)).sort_by("col")[0]
    return with_gradients(pyg().nn.TransformerConv(4, 5, 2), features(9, 4), edges.fill_cache_())


@program()
def softmax_needs_only_torch_once_scripted():
    return foreign_ops(torch.jit.script(pyg().utils.softmax))


# index_sort

KEYS = {
    "few_ties": lambda: torch.randint(3, (20,)),
    "many_ties": lambda: torch.randint(9, (70_000,), dtype=torch.int32),
    "negative": lambda: torch.tensor([5, -(2**63), 2**63 - 1, -1]),
    "strided": lambda: torch.randint(9, (40,))[::3],
    "bytes": lambda: torch.randint(9, (20,), dtype=torch.uint8),
    "booleans": lambda: torch.rand(20) < 0.5,
    "floats": lambda: torch.tensor([2.5, NAN, -INF, 1.0]),
    "none": lambda: torch.zeros(0, dtype=torch.int64),
    "scalar": lambda: torch.tensor(3),
    "matrix": lambda: torch.randint(9, (3, 4)),
    "index": lambda: pyg().Index([2, 0, 1], dim_size=3),
}


@program(keys=KEYS)
def index_sort_of(keys):
    result = pyg().utils.index_sort(KEYS[keys](), max_value=2)
    return type(result.values).__name__, result.values.tolist(), result.indices


@program(edges=["ties", "empty_floats", "floats"])
def coalesce_and_sort(edges):
    index = torch.randint(3, (2, 0 if edges == "empty_floats" else 40))
    inputs = index if edges == "ties" else index.float(), torch.randn(index.size(1))
    return pyg().utils.coalesce(*inputs), pyg().utils.sort_edge_index(*inputs)


@program(form=["scripted", "traced"])
def sorting_needs_only_torch_once(form):
    function, edges = pyg().utils.index_sort, torch.randint(3, (40,))
    converted = FORMS[form](function, (edges,))
    return tuple(converted(edges)), foreign_ops(converted)


# HashTensor

FAR_APART = [10**9, -5, 7]
QUERIES = {
    "list": lambda table: table[[7, 8, -5]],
    "nothing": lambda table: table[torch.zeros(0, dtype=torch.int64)],
    "empty_list": lambda table: table[[]],
    "int32": lambda table: table[torch.tensor([7, -5], dtype=torch.int32)],
    "uint8": lambda table: table[torch.tensor([7, 251], dtype=torch.uint8)],
    "strided": lambda table: table[torch.tensor([7, 0, -5])[::2]],
    "pickled": lambda table: pickle.loads(pickle.dumps(table))[[7, 8]],
    "cloned": lambda table: table.clone()[[7, 8]],
    "sliced": lambda table: table[1:][[7, 10**9]],
    "moved": lambda table: table.cpu()[[7, 8]],
}


@program(query=QUERIES)
def hash_tensor(query):
    return QUERIES[query](pyg().HashTensor(torch.tensor(FAR_APART), torch.randn(3, 2)))


@program(keys=["names", "floats", "int32"])
def hash_tensor_of(keys):
    key = {
        "names": [b"a", b"b", b"c"],
        "floats": torch.tensor([0.5, 1e9, 2.0]),
        "int32": torch.tensor(FAR_APART, dtype=torch.int32),
    }[keys]
    return pyg().HashTensor(key)[key[1:]]


@program()
def hash_tensor_built_on_the_host():
    table = pyg().HashTensor(torch.tensor(FAR_APART, device="cpu"))
    return table.to(torch.get_default_device())[torch.tensor([7, 8])]


def outcome(function):
    """The result on the host, or the error's type; and the warnings that name us."""
    torch.manual_seed(0)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = tree_map_only(torch.Tensor, lambda x: x.detach().cpu(), function())
        except Exception as error:
            if "device-side assert" in str(error):  # No later program could run.
                raise
            result = f"raises {type(error).__name__}"
    return result, [str(w.message) for w in caught if "pyg_lib" in str(w.message)]


def main(first, device, file):
    if first == "alone":
        sys.modules["pyg_lib"] = None
    else:
        importlib.import_module(first)
    assert (first != "alone") == pyg().typing.WITH_PYG_LIB
    torch.set_default_device(None if device == "cpu" else device)
    outcomes = {}
    for setting in True, None:  # PyG cannot script RGCNConv under None, nor ever after trying.
        pyg().backend.use_segment_matmul = setting
        torch.compiler.reset()
        outcomes[setting] = {name: outcome(function) for name, function in PROGRAMS.items()}
    torch.save(outcomes, file)


if __name__ == "__main__":
    main(*sys.argv[1:])
