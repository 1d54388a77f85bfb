import pytest
from replay_typed_model import main


@pytest.mark.slow
def test_it_learns_and_replays_most_steps(device, capsys):
    main(str(device))
    *_, accuracy, replays = capsys.readouterr().out.splitlines()
    assert float(accuracy.split()[-1]) > 0.9
    assert int(replays.split()[0]) > 85 if device.type == "cuda" else replays.startswith("0 of 96")
