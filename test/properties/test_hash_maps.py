"""The hash maps against a dictionary."""

import torch
from hypothesis import given
from hypothesis import strategies as st
from outcomes import damage, outcomes, whole_and_damaged
from samples import listed
from strategies import laid_out


@whole_and_damaged
@given(st.data(), st.sampled_from([torch.int64, torch.int32, torch.int16]))
def test_a_map_finds_its_keys_and_no_others(device, is_damaged, data, dtype):
    limits = torch.iinfo(dtype)
    numbers = st.integers(limits.min, limits.max) | st.sampled_from([0, -1, limits.min, limits.max])
    keys = data.draw(st.lists(numbers, unique=True, max_size=40))
    queries = keys[::2] + data.draw(st.lists(numbers, max_size=8))
    arguments = [data.draw(laid_out(torch.tensor(v, dtype=dtype), device)) for v in (keys, queries)]
    if is_damaged:
        damage(data.draw, arguments, 0)
    name = f"{device.type.upper()}HashMap"

    def look_up(key, query):
        positions = getattr(torch.classes.pyg, name)(key, 0)
        return positions.get(query), positions.keys()

    for found, stored in outcomes(name, is_damaged, look_up, *arguments):
        keys, queries = map(listed, arguments)
        positions = {key: position for position, key in enumerate(keys)}
        assert listed(stored) == list(positions) == keys
        assert listed(found) == [positions.get(query, -1) for query in queries]
