"""The shapes that the benchmark runs."""

import math
import random
from typing import NamedTuple


class Workload(NamedTuple):
    name: str
    sizes: list[int]
    """The rows of each type."""
    in_width: int
    out_width: int


def even(rows: int, types: int) -> list[int]:
    return [rows // types + (i < rows % types) for i in range(types)]


def zipf(rows: int, types: int) -> list[int]:
    """Type i gets a share of 1 / i, rounded down, and the first type the remainder."""
    harmonic = sum(1 / i for i in range(1, types + 1))
    rest = [int(rows / (i * harmonic)) for i in range(2, types + 1)]
    return [rows - sum(rest), *rest]


# The nodes of each type in ogbn-mag (Hu et al., 2020).
MAG_NODES = [736_389, 1_134_649, 8_740, 59_965]

# The nodes, and the edges of each relation, in FB15k-237 (Toutanova and Chen, 2015).
FB15K237_NODES = 14_541
FB15K237_EDGES = [
    16391, 15568, 14051, 13382, 11069, 11045, 8649, 8491, 7134, 6483, 6445, 6070, 5834, 5097,
    4530, 4364, 4275, 3887, 3557, 3551, 3536, 3440, 3337, 3229, 3219, 3125, 3040, 2901, 2788,
    2783, 2744, 2711, 2673, 2643, 2622, 2483, 2321, 2283, 2279, 2227, 2157, 2040, 1749, 1734,
    1599, 1573, 1471, 1432, 1426, 1417, 1399, 1337, 1310, 1269, 1196, 1185, 1183, 1179, 1144,
    1013, 979, 977, 966, 951, 936, 895, 886, 883, 883, 867, 851, 844, 838, 834, 833, 823, 821,
    809, 803, 800, 779, 745, 726, 726, 710, 685, 652, 628, 626, 619, 618, 610, 609, 599, 583,
    574, 563, 559, 552, 552, 541, 536, 528, 528, 523, 499, 495, 493, 490, 481, 460, 458, 453,
    447, 439, 437, 429, 426, 426, 426, 425, 421, 419, 414, 404, 397, 391, 379, 373, 369, 361,
    361, 361, 358, 344, 337, 324, 322, 322, 320, 316, 314, 313, 307, 307, 304, 298, 296, 287,
    286, 282, 266, 263, 260, 252, 248, 246, 244, 242, 241, 240, 236, 235, 233, 231, 219, 219,
    218, 211, 204, 202, 201, 200, 200, 199, 197, 194, 194, 193, 191, 191, 191, 184, 184, 182,
    182, 182, 181, 179, 178, 168, 166, 165, 164, 162, 162, 160, 160, 157, 154, 153, 153, 150,
    149, 149, 147, 145, 143, 141, 141, 139, 137, 136, 134, 134, 133, 129, 129, 128, 128, 127,
    125, 125, 123, 123, 121, 121, 119, 114, 113, 113, 109, 108, 104, 104, 102, 45,
]  # fmt: skip

LARGE = [
    Workload("mag", MAG_NODES, 128, 256),
    Workload("fb15k237", FB15K237_EDGES * 2, 128, 128),  # With the inverse relations.
    Workload("even", even(1 << 20, 64), 128, 128),
    Workload("long_tail", zipf(1 << 18, 4096), 64, 64),
    Workload("narrow", zipf(1 << 21, 64), 32, 32),
    Workload("wide", zipf(1 << 18, 16), 1024, 1024),
    Workload("odd", zipf(1 << 19, 64), 100, 50),
]
MINIBATCH = Workload("minibatch", zipf(8192, 32), 128, 128)

CPU = [
    Workload(f"{rows} rows, {types} types of {width}", even(rows, types), width, width)
    for rows, width, types in [
        (20_000, 32, 4096),
        (100_000, 64, 1024),
        (100_000, 64, 16),
        (50_000, 256, 8),
    ]
]


def width_sweep(elements: int) -> list[Workload]:
    """Rows of many widths, `elements` in the input and output together."""
    widths = [(w, w) for w in (16, 48, 96, 192, 256, 320, 384, 512)]
    widths += [(512, 16), (16, 512), (75, 33), (300, 150)]
    sweep = [Workload(f"{k} to {m}", zipf(elements // (k + m), 100), k, m) for k, m in widths]
    rows = elements // 96
    return [*sweep, Workload("48 to 48, types of 400 rows", even(rows, rows // 400 + 1), 48, 48)]


def drawn(count: int, elements: int, seed: int) -> list[Workload]:
    """Random widths and types, so that the heuristics are judged on the space and not on a list."""
    draw = random.Random(seed)

    def log_uniform(least: int, most: int) -> int:
        return round(least * (most / least) ** draw.random())

    workloads = []
    for _ in range(count):
        step = draw.choice([1, 8, 32])  # Most widths in use are round, but not all.
        k, m = (step * math.ceil(log_uniform(16, 768) / step) for _ in range(2))
        rows = elements // (k + m)
        types = log_uniform(2, min(8192, max(elements // (k * m), 2)))  # No more weights than rows.
        spread = draw.uniform(0, 2)
        shares = [draw.lognormvariate(0, spread) for _ in range(types)]
        scale = rows / sum(shares)
        sizes = [round(share * scale) for share in shares]
        workloads.append(Workload(f"{k} to {m}, {types} types", sizes, k, m))
    return workloads


def scaling_sweep(rows: int, width: int) -> list[Workload]:
    """From one type to 65,536 at fixed rows, then ten times the rows."""
    shapes = [(rows, 16**power) for power in range(5)] + [(10 * rows, 256)]
    return [Workload(f"{n} rows, {t} types", even(n, t), width, width) for n, t in shapes]


def pairs(count: int, rows: int) -> list[tuple[int, int, int]]:
    """(rows, in, out) for `grouped_matmul`: about `rows` rows each, and differing widths."""
    draw = random.Random(0)
    widths = [32, 50, 64, 100, 128, 256]
    return [
        (draw.randint(rows * 3 // 4, rows * 5 // 4), draw.choice(widths), draw.choice(widths))
        for _ in range(count)
    ]
