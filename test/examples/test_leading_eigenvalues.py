import pytest
import torch
from leading_eigenvalues import draw_weight, main, read_plan

from pyg_lib.ops import relational_matmul

pytestmark = pytest.mark.filterwarnings("ignore:Sparse .* is in beta")


@pytest.mark.parametrize("width", [1, 3])
def test_agrees_with_the_dense_jacobian(tmp_path, device, capsys, width):
    edges = [f"{i},{i % 3},{(i * i + 1) % 20}\n{i},3,{(i + 1) % 20}" for i in range(20)]
    (tmp_path / "edges.csv").write_text("\n".join(["head,relation,tail", *edges]))
    main([str(tmp_path), "--device", str(device), "--width", str(width), "--count", "4"])
    printed = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()[1:]]

    plan, weight = read_plan(tmp_path), draw_weight(8, width, seed=0)
    jacobian = torch.autograd.functional.jacobian(
        lambda x: relational_matmul(x.view(20, width), plan, weight, reduce="mean").flatten(),
        weight.new_zeros(20 * width),
    )
    expected = torch.linalg.eigvals(jacobian).abs().topk(4).values
    assert printed == pytest.approx(expected.tolist(), abs=1e-6)


def test_bad_arguments_end_with_a_message(folder):
    with pytest.raises(SystemExit, match=r"^error: .*nowhere"):
        main([str(folder / "nowhere")])
    with pytest.raises(SystemExit, match="120 of 122 eigenvalues at most, not 121"):
        main([str(folder), "--width", "1", "--count", "121"])


def test_no_convergence_ends_with_a_message(tmp_path):
    chain = [f"{i},next,{i + 1}" for i in range(150)]
    (tmp_path / "edges.csv").write_text("\n".join(["head,relation,tail", *chain]))
    with pytest.raises(SystemExit, match=r"^error: .*No convergence.*--restarts"):
        main([str(tmp_path), "--restarts", "20"])
