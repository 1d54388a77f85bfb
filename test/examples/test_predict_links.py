import itertools
from unittest import mock

import predict_links
import pytest
import torch
from graph_folder import read_triples
from predict_links import LinkPredictor, draw_steps, filtered_ranks, main, parse_arguments, train


@pytest.fixture
def clubs(tmp_path):
    """Ten clubs of six people. Each knows the others, and is a member."""
    pairs = [pair for pair in itertools.combinations(range(60), 2) if pair[0] % 10 == pair[1] % 10]
    knows = [f"person{a},knows,person{b}" for a, b in pairs]
    members = [f"person{i},member,club{i % 10}" for i in range(60)]
    splits = {"train": knows + members[20:], "valid": members[:10], "test": members[10:20]}
    for name, rows in splits.items():
        (tmp_path / f"{name}.csv").write_text("\n".join(["head,relation,tail", *rows]))
    return tmp_path


@pytest.mark.slow
def test_finds_the_missing_members(clubs, device, capsys):
    main([str(clubs), f"--device={device}", "--epochs=25", "--hidden=20", "--lr=0.03"])
    first, *_, last = capsys.readouterr().out.splitlines()
    assert first.startswith("70 nodes (0 not in train), 2 relations, 190 triples")
    assert float(last.removeprefix("test MRR ")) > 0.5  # Chance is 0.07.


def test_a_run_that_diverges_gives_no_result(clubs):
    with pytest.raises(SystemExit, match="training has diverged"):
        main([str(clubs), "--hidden=10", "--lr=1e30"])


def test_ranks_equal_a_count_of_the_better_answers(clubs, device):
    data = read_triples(clubs)
    model = LinkPredictor(data.num_nodes, data.num_relations, 10).double().to(device)
    graph, test = data.train.to(device), data.test.to(device)
    known = torch.cat([graph, test], dim=1)
    ranks = filtered_ranks(model, graph, test, known)

    def both_ways(triples):
        rows = triples.T.tolist()
        return rows + [[tail, relation + 2, head] for head, relation, tail in rows]

    z, true, expected = model(graph), both_ways(known), []
    for source, relation, target in both_ways(test):
        scores = z @ (z[source] * model.decoder[relation])
        better = (scores > scores[target]).nonzero().flatten().tolist()
        expected.append(1 + sum([source, relation, node] not in true for node in better))
    assert ranks.tolist() == expected


def test_an_epoch_predicts_each_triple_once_from_a_graph_without_its_pair(device):
    ends = torch.arange(12, device=device)
    forth = torch.stack([ends, ends % 2, ends + 12])
    triples = torch.cat([forth, forth.flip(0)], dim=1)
    steps = list(draw_steps(triples, ends.repeat(2), 4))
    predicted = torch.cat([batch for _, batch in steps], dim=1)
    assert sorted(predicted.T.tolist()) == sorted(triples.T.tolist())
    for graph, batch in steps:
        assert graph.size(1) == 12
        assert not torch.isin(batch[::2], graph[::2]).any()


def test_training_keeps_the_epoch_that_ranks_valid_best(clubs):
    data, decoders = read_triples(clubs), []
    model = LinkPredictor(data.num_nodes, data.num_relations, 5)

    def rank(*_):
        decoders.append(model.decoder.detach().clone())
        return torch.tensor([[4.0, 2.0, 8.0][len(decoders) - 1]])

    with mock.patch.object(predict_links, "filtered_ranks", rank):
        train(model, data.train, data.valid, parse_arguments([str(clubs), "--epochs=3"]))
    assert [torch.equal(model.decoder, each) for each in decoders] == [False, True, False]


def test_the_test_split_is_ranked_once_and_last(clubs):
    with mock.patch.object(predict_links, "filtered_ranks", wraps=filtered_ranks) as rank:
        main([str(clubs), "--device=cpu", "--epochs=2", "--hidden=5"])
    data = read_triples(clubs)
    calls = [(graph, ranked, known.size(1)) for (_, graph, ranked, known), _ in rank.call_args_list]
    expected = [(data.train, data.valid, 200)] * 2 + [(data.train, data.test, 210)]
    torch.testing.assert_close(calls, expected)


def test_one_triple_in_each_split(tmp_path, device, capsys):
    for name, row in {"train": "a,r,b", "valid": "b,r,c", "test": "d,r,d"}.items():
        (tmp_path / f"{name}.csv").write_text(f"head,relation,tail\n{row}")
    main([str(tmp_path), f"--device={device}", "--epochs=2", "--hidden=5"])
    first, *_, last = capsys.readouterr().out.splitlines()
    assert first.startswith("4 nodes (2 not in train)")
    assert 0.25 <= float(last.removeprefix("test MRR ")) <= 1


def test_a_missing_file_ends_with_a_message(clubs):
    (clubs / "valid.csv").unlink()
    with pytest.raises(SystemExit, match=r"^error: .*valid\.tsv.* but it has none"):
        main([str(clubs)])


@pytest.mark.parametrize("flag", ["--hidden=16", "--batch-size=0", "--negatives=-1"])
def test_a_bad_flag_ends_with_a_message(clubs, flag, capsys):
    with pytest.raises(SystemExit):
        main([str(clubs), flag])
    assert f"error: argument {flag.split('=')[0]}" in capsys.readouterr().err
