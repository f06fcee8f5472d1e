"""Ranking all items for each user, against scikit-learn and plain NumPy."""

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from sklearn.metrics import ndcg_score
from torch_geometric.nn import SGConv

import gnnpipe
from gnnpipe.nn.heads.cosine import sampled_softmax
from gnnpipe.nn.light import LightGCN
from gnnpipe.training import recommending, top_links
from tests.support import first_batch, pipeline, random_graph, setup, whole_block

USERS, ITEMS, TASTES = 120, 90, 6


def purchases(tastes=TASTES, seed=0):
    """Each user buys from one of `tastes` groups of items. With one group, links are noise."""
    rng = np.random.default_rng(seed)
    user = np.arange(USERS).repeat(12)
    item = user % tastes + tastes * rng.integers(ITEMS // tastes, size=len(user))
    table = pd.DataFrame({"user": user, "item": item}).drop_duplicates()
    return table.assign(part=rng.choice(["train", "val", "test"], len(table), p=[0.7, 0.1, 0.2]))


def train(table, *settings):
    data = {"edges": table, "bipartite": True}
    given = "split.by=column", "split.column=part", "trainer.epochs=25", "device=cpu"
    run = gnnpipe.train(*given, *settings, task="link", dataset=data, quiet=True)
    return gnnpipe.load(run.run_dir), data


def oracle(scores, table, part, k):
    """Return the metrics of [users, items] scores, with the links of earlier parts left out."""
    linked = {
        name: pd.crosstab(rows.user, rows.item)
        .reindex(index=range(USERS), columns=range(ITEMS), fill_value=0)
        .to_numpy()
        for name, rows in table.groupby("part")
    }
    seen = linked["train"] + linked["val"] * (part == "test")
    has_any = linked[part].any(axis=1)
    scores, wanted = np.where(seen, -1e9, scores)[has_any], linked[part][has_any]
    found = np.take_along_axis(wanted, (-scores).argsort()[:, :k], axis=1).sum(axis=1)
    return {
        f"ndcg@{k}": ndcg_score(wanted, scores, k=k),
        f"recall@{k}": np.mean(found / wanted.sum(axis=1)),
    }


def as_scores(top):
    scores = np.full((USERS, ITEMS), -1e6)
    scores[top.user, top.item] = -top["rank"]
    return scores


def test_the_default_personalises():
    run, data = train(purchases())
    assert run.result["metric"] == "ndcg@10"
    assert run.result["test"]["recall@10"] > 0.9
    top = run.predict(dataset=data, top_k=3)
    assert (top.user % TASTES == top.item % TASTES).mean() > 0.9


@pytest.mark.parametrize(
    "settings", ["", "head=hadamard", "head=dot augment=[auto,neighbor_sampling]"]
)
def test_top_k_reproduces_the_reported_metrics(settings):
    table = purchases()
    run, data = train(table, "metric=recall@4", "trainer.epochs=3", *settings.split())
    for part in ("val", "test"):
        top = run.predict(dataset=data, top_k=4, part=part)
        for name, expected in oracle(as_scores(top), table, part, 4).items():
            assert run.result[part][name] == pytest.approx(expected)


@pytest.mark.parametrize("head", ["cosine", "hadamard"])
def test_top_k_is_exact_up_to_the_limit_on_pairs_of_a_user_and_an_item(head, monkeypatch):
    monkeypatch.setattr(top_links, "EXACT_PAIRS", USERS * ITEMS * (head != "cosine"))
    monkeypatch.setattr(top_links, "_SHORTLIST", 1)
    run, data = train(purchases(), f"head={head}", "trainer.epochs=2", "baseline=false")
    pairs = pd.DataFrame({"user": range(USERS)}).merge(
        pd.Series(range(ITEMS), name="item"), "cross"
    )
    scored = run.predict(dataset=data, pairs=pairs).query("not saw_own_label")
    best = scored.sort_values(["user", "score"], ascending=[True, False]).groupby("user").head(3)
    top = run.predict(dataset=data, top_k=3).sort_values(["user", "rank"])
    np.testing.assert_allclose(top.score, best.score, atol=1e-4)


def test_the_baseline_is_shrunk_item_cosine():
    table = purchases(tastes=2)
    run, _ = train(table, "trainer.epochs=1")
    seen = table.query("part != 'test'")
    history = np.zeros((USERS, ITEMS))
    history[seen.user, seen.item] = 1
    scaled = history / np.sqrt(history.sum(axis=0) + 10)
    for name, expected in oracle(history @ scaled.T @ scaled, table, "test", 10).items():
        assert run.result["baseline"]["test"][name] == pytest.approx(expected, abs=1e-3)


def test_epochs_may_sample_users_but_the_result_has_them_all(monkeypatch):
    monkeypatch.setattr(recommending, "_EPOCH_PAIRS", 0)
    monkeypatch.setattr(recommending, "_FEWEST_USERS", 10)
    table = purchases()
    run, data = train(table, "trainer.epochs=1")
    top = run.predict(dataset=data, top_k=10, part="val")
    everyone = oracle(as_scores(top), table, "val", 10)["ndcg@10"]
    assert run.result["val"]["ndcg@10"] == pytest.approx(everyone)
    assert run.folder.read_log()[0]["val"]["ndcg@10"] != pytest.approx(everyone)


def test_random_links_score_at_chance():
    result = train(purchases(tastes=1))[0].result
    for scores in (result["test"], result["baseline"]["test"]):
        assert scores["recall@10"] == pytest.approx(10 / (ITEMS - 9), abs=0.07)


def test_other_test_links_give_the_same_weights_and_lists():
    table = purchases()
    moved = table.assign(item=table.item.where(table.part != "test", (table.item + 1) % ITEMS))
    runs = [train(rows, "trainer.epochs=4") for rows in (table, moved)]
    torch.testing.assert_close(*(run.model.state_dict() for run, _ in runs), atol=0, rtol=0)
    first, second = (run.predict(dataset=data, top_k=5, part="test") for run, data in runs)
    pd.testing.assert_frame_equal(first[["user", "item"]], second[["user", "item"]])


def bipartite_dataset():
    line = pipeline("task=link", "dataset=table", "dataset.edges=x", "dataset.bipartite=true")
    return line.load({"edges": purchases()[["user", "item"]]})


def test_a_step_counts_no_hidden_link_in_its_degrees():
    _, loaders = setup(bipartite_dataset(), "task=link")
    plan = next(loaders["train"].steps(np.random.default_rng(0)))
    shown = set(map(tuple, plan.view.graph.edges.tolist())) - set(map(tuple, plan.hidden.tolist()))
    degrees = np.bincount(np.ravel(list(shown)), minlength=USERS + ITEMS)
    batch = loaders["train"].batcher(plan)
    np.testing.assert_array_equal(batch.degrees, degrees[plan.examples.anchors])


def test_a_step_never_touches_the_host():
    learner, loaders = setup(bipartite_dataset(), "task=link", "device=meta")
    assert learner.step(first_batch(loaders["train"]), 1.0).is_meta


def test_the_sampled_softmax_approaches_the_full_one():
    h, offset, count = torch.randn(30, 4), torch.randn(30), 20_000
    skewed = (torch.rand(570) ** 2 * 30).long()
    pairs = torch.stack([torch.randint(30, (600,)), torch.cat([torch.arange(30), skewed])], 1)
    u, v = pairs.T
    found = sampled_softmax(h, pairs.int(), offset[v], count)
    # The candidates stand for count / pairs copies of each target, beside the pair's own.
    full = F.cross_entropy(h[u] @ h.T + offset, v, reduction="none")
    expected = F.softplus(full + (count / 600 * v.bincount()[v]).log())
    torch.testing.assert_close(found, expected, atol=0.2, rtol=0)


def test_a_light_layer_adds_the_smoothed_input():
    graph = random_graph([40])
    x, smooth = torch.from_numpy(graph.x), SGConv(5, 5)
    smooth.lin = torch.nn.Identity()
    edge_index = torch.from_numpy(graph.both_ways().edges.T).long()
    torch.testing.assert_close(LightGCN()(x, whole_block(graph)), x + smooth(x, edge_index))


@pytest.mark.parametrize(
    ("settings", "fix"),
    [
        ("dataset.bipartite=false metric=recall@5", "dataset.bipartite=true"),
        ("dataset.bipartite=true dataset.time=day metric=ndcg@5", "split.by=random"),
        ("dataset.bipartite=true metric=ndcg@0", "ndcg@10"),
        ("dataset.bipartite=true encoder.out=8", "encoder.light=false"),
    ],
)
def test_what_cannot_be_ranked_is_refused(settings, fix):
    edges = purchases()[["user", "item"]]
    edges = edges.assign(day=np.arange(len(edges)) % 50) if "day" in settings else edges
    with pytest.raises(gnnpipe.UserError, match=fix):
        gnnpipe.train(*settings.split(), task="link", dataset={"edges": edges}, quiet=True)


def test_a_new_user_gets_items_like_those_they_have():
    table = purchases()
    run, data = train(table)
    newcomer = pd.DataFrame({"user": 999, "item": [2, 8, 14]})
    grown = data | {"edges": pd.concat([newcomer, table[["user", "item"]]])}
    top = run.predict(dataset=grown, top_k=5).query("user == 999")
    assert (top.item % TASTES).tolist() == [2] * 5
    assert not set(top.item) & set(newcomer.item)
    with pytest.raises(gnnpipe.UserError, match="own data"):
        run.predict(dataset=grown, top_k=5, part="test")
