"""What the cells of a table mean: amounts, labels, lists, text, weights and known non-links."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.feature_extraction.text import TfidfVectorizer

import gnnpipe
from gnnpipe.errors import UserError
from gnnpipe.lazy import as_dense
from tests.support import first_batch, pair_set, pipeline, prepare, setup

COUNT = 120
RING = pd.DataFrame({"source": range(COUNT), "target": np.roll(range(COUNT), 1)})
WORDS = [f"{stem}{k}" for stem in ("cat", "dog") for k in range(20)]


def load(*overrides, **columns):
    pd.DataFrame({"id": range(COUNT), "label": ["a", "b"] * (COUNT // 2)} | columns).to_csv(
        "n.csv", index=False
    )
    RING.to_csv("e.csv", index=False)
    return pipeline(
        "dataset=table", "dataset.edges=e.csv", "dataset.nodes=n.csv", *overrides
    ).load()


def cycled(*values):
    return np.resize(np.array(values, object), COUNT)


def sentences(labels, seed=0):
    rng = np.random.default_rng(seed)
    return [
        " ".join(rng.choice(WORDS[20 * label :][:20], 6)) + f", u{k}x."
        for k, label in enumerate(labels)
    ]


def accuracy(*overrides, **options):
    fixed = "trainer.epochs=40", "split.ratios=[0.6,0.1,0.3]", "baseline=false"
    return gnnpipe.train(*fixed, *overrides, quiet=True, **options).result["test"]["accuracy"]


def test_amounts_as_accountants_write_them():
    dataset = load(
        balance=cycled(
            "-$5.00", "(5.00)", "$-5.00", "($1,005.25)", "¥7", "\u22123 €", "12-", "$(2)"
        )
    )
    assert dataset.graph.x[:8, 0].tolist() == [-5, -5, -5, -1005.25, 7, -3, -12, -2]


@pytest.mark.parametrize("column", ["label", "dose"])
def test_a_bound_among_amounts_is_named(column):
    values = [">1000" if k % 4 == 3 else str(7 * k) for k in range(COUNT)]
    with pytest.raises(UserError, match=rf"row 4, column '{column}' \('>1000'\) is no number"):
        load(**{column: values})
    labels = load("dataset.missing=['>1000']", label=values).labels
    np.testing.assert_array_equal(labels[:4], [0, 7, 14, np.nan])


def test_a_few_bounds_and_codes_are_classes():
    assert set(load(label=cycled("1", "2", "3", ">3")).labels) == {"1", "2", "3", ">3"}
    assert len(set(load(label=cycled(*map(str, range(240, 260)), "V10", "E8", "V2")).labels)) == 23


@pytest.mark.parametrize("name", ["dose", "sample"])
def test_a_number_beyond_float32_is_named(name):
    with pytest.raises(UserError, match=rf"row 2, column '{name}'"):
        load(*["dataset.sample_weight=sample"] * (name == "sample"), **{name: cycled(1, 1e39, 2)})


@pytest.mark.parametrize(
    ("values", "kept"),
    [
        (("a", "b", "unknown", "Unlabeled", "-", "\\N", "<NA>", "?"), 2),
        (("1", "2", "unknown"), 2),
        ((0, 1, 2, -1), 3),
        ((3, 5, -999), 2),
        ((-1, 1), 2),
        ((0, 1, -1, -2), 4),
        (("none", "low", "high"), 3),
    ],
)
def test_the_usual_marks_for_no_label(values, kept):
    labelled = load(label=cycled(*values)).labelled
    assert labelled[labelled < len(values)].tolist() == list(range(kept))


@pytest.mark.parametrize("values", [(0, 1, -1), ("a", "b", "None")])
def test_a_mark_that_may_be_a_class_is_asked_about(values):
    with pytest.raises(UserError, match=rf"dataset.missing=\[{values[2]}\]"):
        load(label=cycled(*values))
    for marks, count in ((values[2], 80), ("", COUNT)):
        assert len(load(f"dataset.missing=[{marks}]", label=cycled(*values)).labelled) == count


@pytest.mark.parametrize("form", ["frame", "lists in csv", "arrays in csv"])
def test_lists_are_vectors_or_tags(form):
    vectors = np.random.default_rng(0).normal(size=(COUNT, 3)).round(3)
    cells = list(vectors) if form == "arrays in csv" else vectors.tolist()
    tags = [["x", "Y z"], ["x"], []] * (COUNT // 3)
    columns = {"embedding": [*cells[:-1], None], "tags": tags}
    if form == "frame":
        nodes = pd.DataFrame({"id": range(COUNT), "label": cycled("a", "b")} | columns)
        line = pipeline("dataset=table", "dataset.edges=e", "dataset.nodes=n")
        dataset = line.load({"edges": RING, "nodes": nodes})
    else:
        dataset = load(**columns)
    _, prepared = prepare(dataset, "augment=[]")
    assert [(c.kind, c.categories) for c in prepared.schema.node_columns] == [
        ("vector", ("0", "1", "2")),
        ("tags", ("x", "y z")),
    ]
    x = as_dense(prepared.views["train"][0].graph.x)
    np.testing.assert_allclose(x[:, :3], [*vectors[:-1], [0, 0, 0]], atol=1e-6)
    assert x[:3, 3:].tolist() == [[1, 1], [1, 0], [0, 0]]


def test_a_vector_of_another_length_is_named():
    with pytest.raises(UserError, match="row 2, column 'v' has 3 numbers, and most rows have 2"):
        load(v=[[0.5, 1.5], [1.0, 2.5, 3.0], *[[0.1, 0.2]] * (COUNT - 2)])


@pytest.mark.parametrize("options", [[], ["dataset.features=[note]"], ["dataset.text=note"]])
def test_text_is_tf_idf_of_the_training_rows(options):
    texts = np.array(sentences(np.arange(COUNT) % 2))
    _, prepared = prepare(load(*options, note=texts), "augment=[]")
    oracle = TfidfVectorizer(min_df=2, sublinear_tf=True).fit(texts[prepared.fold.examples.train])
    x = prepared.views["test"][0].graph.x
    assert prepared.schema.node_columns[0].categories == tuple(oracle.get_feature_names_out())
    np.testing.assert_allclose(x.toarray(), oracle.transform(texts).toarray(), atol=1e-5)


@pytest.mark.parametrize("task", ["node", "edge", "graph"])
def test_text_is_learned_from_in_each_table(task):
    labels = np.random.default_rng(0).integers(2, size=COUNT)
    own = {"note": sentences(labels), "label": labels}
    dataset = {
        "node": {"edges": RING, "nodes": pd.DataFrame({"id": range(COUNT)} | own)},
        "edge": {"edges": RING.assign(**own)},
        "graph": {
            "edges": RING.assign(graph=range(COUNT)),
            "graphs": pd.DataFrame({"graph": range(COUNT)} | own),
        },
    }[task]
    assert accuracy("encoder=sage", task=task, dataset=dataset) > 0.8


def test_a_text_model_embeds_text_once(capsys):
    models = pytest.importorskip("sentence_transformers")
    name = "sentence-transformers/all-MiniLM-L6-v2"
    texts = [
        f"The {animal} sleeps for {k} hours"
        for k in range(COUNT // 2)
        for animal in ("cat", "truck")
    ]
    _, prepared = prepare(load(f"dataset.text_model={name}", note=[*texts[:-1], ""]), "augment=[]")
    expected = models.SentenceTransformer(name).encode(texts)
    expected[-1] = 0
    np.testing.assert_allclose(prepared.views["test"][0].graph.x, expected, atol=1e-4)
    assert "Embedding 119 texts" in capsys.readouterr().out

    dataset = {"edges": "e.csv", "nodes": "n.csv", "text_model": name}
    run = gnnpipe.train("trainer.epochs=30", dataset=dataset)
    assert set(gnnpipe.load(run.run_dir).predict().part) == {"train", "val", "test"}
    assert "Embedding" not in capsys.readouterr().out
    with pytest.raises(UserError, match="no column is free text"):
        load(f"dataset.text_model={name}")


def test_a_graph_tables_columns_are_features():
    rng = np.random.default_rng(0)
    graphs = pd.DataFrame(
        {"graph": range(COUNT), "heat": rng.normal(300, 20, COUNT), "lab": cycled("x", "y")}
    )
    graphs["label"] = graphs.heat + rng.normal(0, 3, COUNT) > 300
    dataset = {"edges": RING.assign(graph=range(COUNT)), "graphs": graphs}
    assert accuracy(task="graph", dataset=dataset) > 0.8


def test_an_sdf_file_gives_what_its_smiles_would():
    chem = pytest.importorskip("rdkit.Chem")
    table = pd.DataFrame(
        {"smiles": ["C" * k + "O" for k in range(30, 0, -1)], "y": np.arange(30) / 4, "ph": 7.5}
    )
    with chem.SDWriter("m.sdf") as writer:
        for number, row in enumerate(table.itertuples()):
            molecule = chem.MolFromSmiles(row.smiles)
            for key, value in {"_Name": f"m{number}", "y": row.y, "ph": row.ph}.items():
                molecule.SetProp(key, str(value))
            writer.write(molecule)
    found = []
    for path in ("m.sdf", table):
        dataset = {"name": "molecules", "path": path, "label": "y", "features": ["ph"]}
        run = gnnpipe.train(experiment="smoke", task="graph", dataset=dataset)
        found.append(gnnpipe.load(run.run_dir).predict(dataset={"path": path}))
    assert run.model.own is not None
    assert found[0].molecule_id.tolist() == [f"m{k}" for k in range(30)]
    pd.testing.assert_frame_equal(found[0].drop(columns="molecule_id"), found[1])


@pytest.mark.parametrize("objective", ["classification", "regression", "multilabel"])
def test_a_sample_weight_counts_as_that_many_rows(objective):
    counts = np.arange(COUNT) % 3
    dataset = load(
        "dataset.sample_weight=n", n=counts, size=np.linspace(0, 1, COUNT), label=cycled(0, 1)
    )
    assert [column.name for column in dataset.node_columns] == ["size"]
    learner, loaders = setup(dataset, "augment=[]", f"objective={objective}", "encoder.dropout=0")
    batch = first_batch(loaders["train"])
    repeated = torch.arange(len(batch.target)).repeat_interleave(
        torch.tensor(counts[loaders["train"].views[0].examples.ids])
    )
    expected = learner.objective.loss(learner.model(batch)[0][repeated], batch.target[repeated])
    torch.testing.assert_close(learner.step(batch, None), expected.detach())


@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize("known", [10, COUNT])
def test_known_non_links_are_negatives_and_no_edges(timed, known):
    others = RING.assign(target=(RING.source + 17) % COUNT, label=0)[:known]
    asked = pd.DataFrame({"source": [3], "target": [60], "label": [None]})
    table = pd.concat([RING.assign(label=1), others, asked], ignore_index=True)
    if timed:
        table["time"] = np.random.default_rng(0).permutation(len(table))
    run = gnnpipe.train(experiment="smoke", task="link", dataset=table)
    found = gnnpipe.load(run.run_dir).predict(dataset=table)
    assert run.result["data"]["edges"] == COUNT
    pd.testing.assert_series_equal(found.label[: len(table)], table.label.astype("Int64"))
    assert found.part[len(table) - 1] == "none"
    negatives = pair_set(found.query("label == 0 and part == 'test'")[["source", "target"]])
    assert negatives
    assert (negatives <= pair_set(others[["source", "target"]])) == (known == COUNT)
    with pytest.raises(UserError, match="is neither 1"):
        gnnpipe.train(task="link", dataset={"edges": RING.assign(stars=3), "label": "stars"})
