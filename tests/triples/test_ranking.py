"""Scores against PyG's models, and ranks against a plain loop over the user's own names."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.nn import kge

import gnnpipe
from gnnpipe import config
from gnnpipe.pipeline import Pipeline
from gnnpipe.training.triple_ranking import Ranking
from tests.support import first_batch
from tests.triples.support import QUICK, ROLES, random_parts, train, with_rows, write


def pyg_scores(run, name):
    """Return the entities, and [2, entities, relations, entities] scores for tails and for heads."""
    table = gnnpipe.load(run.run_dir).predict(embeddings=True, quiet=True).set_index("entity")
    h, relations = torch.tensor(table.to_numpy()), run.model.head.relations.detach()
    if name == "distmult":
        model = kge.DistMult(len(h), len(relations), h.shape[1])
        model.node_emb.weight.data, model.rel_emb.weight.data = h, relations
    else:
        model = kge.ComplEx(len(h), len(relations), h.shape[1] // 2)
        model.node_emb.weight.data, model.node_emb_im.weight.data = h.chunk(2, 1)
        model.rel_emb.weight.data, model.rel_emb_im.weight.data = relations.chunk(2, 1)
    triples = torch.cartesian_prod(*map(torch.arange, (len(h), len(relations), len(h))))
    scores = model(*triples.T).detach().view(len(h), 2, -1, len(h)).numpy()
    return list(table.index), scores.transpose(1, 0, 2, 3)


def plain_ranks(entities, scores, triple, facts):
    """Return the filtered ranks of a triple's head and tail."""
    head, relation, tail = triple
    h, r, t = entities.index(head), int(relation[1:]), entities.index(tail)
    heads = [k for k, e in enumerate(entities) if (e, relation, tail) not in facts]
    tails = [k for k, e in enumerate(entities) if (head, relation, e) not in facts]
    return (
        1 + np.sum(scores[1, t, r, heads] > scores[1, t, r, h]),
        1 + np.sum(scores[0, h, r, tails] > scores[0, h, r, t]),
    )


def as_set(*frames):
    return set(pd.concat(frames).itertuples(index=False, name=None))


@pytest.mark.parametrize("head", ["distmult", "complex"])
def test_metrics_and_predictions_match_pyg_and_a_plain_loop(head, capsys):
    parts = random_parts()
    seen = dict(parts)
    parts["test"] = with_rows(parts["test"], ("new", "r0", "e1"), ("e1", "a_new_one", "e2"))
    run = train(write(parts), f"head={head}", "quiet=false")
    assert "2 more test triple(s) have an entity or a relation" in capsys.readouterr().out
    entities, scores = pyg_scores(run, head)
    saved = gnnpipe.load(run.run_dir)
    listed = saved.predict(quiet=True)
    assert listed[ROLES].equals(pd.concat(parts.values(), ignore_index=True))

    for stage, name, earlier in (("val", "valid", ["train"]), ("test", "test", ["train", "valid"])):
        facts = as_set(*(parts[part] for part in (name, *earlier)))
        ranks = np.array([plain_ranks(entities, scores, t, facts) for t in seen[name].to_numpy()])
        queries = 2 * len(parts[name])
        expected = {f"hits@{k}": (ranks <= k).sum() / queries for k in (1, 3, 10)}
        assert run.result[stage] == pytest.approx(expected | {"mrr": (1 / ranks).sum() / queries})
        own = listed.loc[listed["part"] == stage, ["head_rank", "tail_rank"]]
        assert own.dropna().to_numpy().tolist() == ranks.tolist()
    given = saved.predict(pairs=parts["test"], quiet=True)
    assert given[list(own)].equals(own.reset_index(drop=True))

    queries = pd.DataFrame(
        [("e3", "r1", "?"), ("new", "r1", "?"), (None, "r2", "e7")], columns=ROLES
    )
    found = saved.predict(pairs=queries.assign(ticket=[7, 8, 9]), top_k=4, quiet=True)
    assert found["ticket"].tolist() == [7] * 4 + [8] + [9] * 4
    for ticket, row, is_fact in (
        (7, scores[0, entities.index("e3"), 1], lambda e: ("e3", "r1", e) in facts),
        (9, scores[1, entities.index("e7"), 2], lambda e: (e, "r2", "e7") in facts),
    ):
        best = pd.Series(row, entities).drop(list(filter(is_fact, entities))).nlargest(4)
        answers = found[found["ticket"] == ticket]
        assert answers["answer"].tolist() == list(best.index)
        assert answers["score"].tolist() == pytest.approx(best.tolist(), abs=1e-5)
        assert answers["rank"].tolist() == [1, 2, 3, 4]
    assert found.loc[4, ["answer", "rank", "score"]].isna().all()


def test_ties_earn_what_a_random_order_would():
    ranking = Ranking(above=np.array([1, 0]), tied=np.array([2, 0]))
    expected = {"mrr": ((1 / 2 + 1 / 3 + 1 / 4) / 3 + 1) / 2, "hits@3": (2 / 3 + 1) / 2}
    assert ranking.scores([3]) == pytest.approx(expected)
    assert ranking.ranks.tolist() == [3, 1]


def learner_and_loaders(*arguments):
    line = Pipeline(config.compose([*QUICK.split(), "dataset.path=kg", *arguments]))
    dataset = line.load()
    prepared = line.prepare(dataset, line.split(dataset)[0])
    learner = line.learner(prepared, 0)
    return learner, line.loaders(prepared.views, prepared.chain, learner.model.needs)


def test_a_model_that_ties_everything_scores_at_chance(monkeypatch):
    parts = random_parts(sizes=(240, 40, 1))
    # The relations' embeddings start at zero, and stay there.
    monkeypatch.setattr(torch, "randn", torch.zeros)
    run = train(write(parts), "optimizer.lr=0")
    ((head, relation, tail),), facts = as_set(parts["test"]), pd.concat(parts.values())
    own = facts[facts["relation"] == relation]
    rivals = [31 - (own["head"] == head).sum(), 31 - (own["tail"] == tail).sum()]
    chance = np.mean([np.mean(1 / np.arange(1, count + 1)) for count in rivals])
    assert run.result["test"]["mrr"] == pytest.approx(chance)


def test_the_loss_is_cross_entropy_and_sampling_estimates_it():
    write(random_parts(entities=200, sizes=(900, 9, 9)))
    losses = []
    for candidates in (1024, 150):
        learner, loaders = learner_and_loaders(f"head.candidates={candidates}")
        model, batch = learner.model, first_batch(loaders["train"])
        model.head.relations.data *= 1000
        losses.append(learner.objective.loss(model(batch)[0], batch.target).item())
    h, (heads, tails) = model.encoder(batch.x, batch.blocks), batch.anchors.long().T
    asked = torch.cat([heads, tails]), torch.cat([batch.target, batch.target + 3])
    logits = model.head.queries(h, *asked) @ h.T
    exact = torch.nn.functional.cross_entropy(logits, torch.cat([tails, heads])).item()
    assert exact > 1.02 * np.log(200)
    assert losses == [pytest.approx(exact), pytest.approx(exact, rel=0.02)]


@pytest.mark.parametrize("encoder", ["mlp", "gat"])
def test_a_step_never_touches_the_host(encoder):
    write(random_parts())
    chosen = f"encoder={encoder}", "head.candidates=5", "device=meta"
    learner, loaders = learner_and_loaders(*chosen)
    assert learner.step(first_batch(loaders["train"]), 1.0).is_meta


def test_the_baseline_finds_an_inverse_relation():
    pairs = [(f"a{k}", f"b{k * 7 % 40}") for k in range(40)]
    forward = pd.DataFrame([(a, "owns", b) for a, b in pairs], columns=ROLES)
    back = pd.DataFrame([(b, "owned_by", a) for a, b in pairs], columns=ROLES)
    parts = {"train": pd.concat([forward, back[:30]]), "valid": back[30:35], "test": back[35:]}
    baseline = train(write(parts)).result["baseline"]
    assert (baseline["name"], baseline["test"]["mrr"]) == ("rules", 1)
