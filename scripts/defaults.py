"""Score the default settings, or `tune`, on public data. docs/results.md has the tables.

python scripts/defaults.py FOLDER_OF_TABLES [NAME...] [--runs N | --tune SECONDS]
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Iterator

import gnnpipe
from gnnpipe.runs.search.tune import tune

RUNS = 3
MORE_RUNS = {"chameleon_filtered": 10, "cora_text": 5, "cora_text, mlp": 5}
# The others use the first of their published splits in every run.
EACH_PUBLISHED_SPLIT = ("chameleon_filtered",)


def _table(edges: str, nodes: str = "", more: str = "") -> str:
    return (
        f"dataset=table dataset.edges=@{edges} " + f"dataset.nodes=@{nodes} " * bool(nodes) + more
    )


_TWITCH = "twitch_engb/ENGB_edges.csv", "twitch_engb/ENGB_target.csv"
_WIKI = "wikipedia_chameleon/chameleon_edges.csv", "wikipedia_chameleon/chameleon_target.csv"
_MOVIES = "movielens_latest_small/ratings.csv", "movielens_latest_small/movies.csv"
_TEXT = _table("cora_text/citations.csv", "cora_text/papers.csv.gz", "dataset.label=topic")
_BATCHING = {"": "", ", sampled": "augment=[auto,neighbor_sampling] trainer.batch_size=1024"}
_MOLECULES = "dataset=molecules split.by=column split.column=split dataset.path=@"
_DIRECTED = "dataset.directed=true"
_NAMED = {
    "node": "cora citeseer minesweeper tolokers cornell5"
    " airports_brazil airports_usa email_eu_core",
    "link": "cora citeseer email_eu_core",
    "graph": "esol bbbp tox21 mutag proteins enzymes nci1 imdb_binary exp dd",
}
CASES = {
    "node": {
        "lastfm_asia": _table(
            "lastfm_asia/lastfm_asia_edges.csv", "lastfm_asia/lastfm_asia_target.csv"
        ),
        "twitch_engb": _table(*_TWITCH, "dataset.label=mature"),
        "twitch_engb, words": _table(
            *_TWITCH, "dataset.label=mature dataset.node_features=@twitch_engb/ENGB.json"
        ),
        "wikipedia_chameleon": _table(*_WIKI),
        "football": "dataset=file dataset.path=@graph_formats/football.gml dataset.label=value",
        **{
            name: f"dataset=file dataset.path=@../other/heterophilous_npz/{name}.npz"
            for name in ("actor", "chameleon_filtered", "texas")
        },
        "cora_text": _TEXT,
        "cora_text, mlp": f"{_TEXT} encoder=mlp",
        **{
            f"amazon_photo, {encoder}{suffix}": f"dataset=amazon_photo encoder={encoder} {batching}"
            for encoder in ("gcn", "sage", "gat", "gatv2", "gin")
            for suffix, batching in _BATCHING.items()
        },
    },
    "edge": {
        "bitcoin_otc signs": "dataset=bitcoin_otc dataset.sign=true split.by=random",
        "bitcoin_otc ratings": "dataset=bitcoin_otc objective=regression split.by=random",
        "bitcoin_otc signs, by time": "dataset=bitcoin_otc dataset.sign=true",
        "bitcoin_otc ratings, by time": "dataset=bitcoin_otc objective=regression",
        "movielens": _table(*_MOVIES, "dataset.bipartite=true dataset.ignore=[timestamp]"),
        "umls": _table("umls/train.txt", more=f"dataset.label=1 {_DIRECTED}"),
        "epinions_signed": _table("epinions_signed/soc-sign-epinions.txt.gz", more=_DIRECTED),
    },
    "link": {
        "facebook_combined": _table("facebook_combined/facebook_combined.txt"),
        "openflights": _table(
            "openflights/routes.dat",
            more=f"dataset.src=2 dataset.dst=4 dataset.features=[] {_DIRECTED}",
        ),
        "game_of_thrones": _table("game_of_thrones/asoiaf-all-edges.csv"),
        "netscience": "dataset=file dataset.path=@graph_formats/netscience.mtx",
        "movielens, recommending": _table(
            _MOVIES[0], more="dataset.bipartite=true dataset.ignore=[timestamp]"
        ),
        "collegemsg, by time": _table(
            "collegemsg/CollegeMsg.txt.gz",
            more=f"dataset.time=2 split.ratios=[0.7,0.15,0.15] metric=ap {_DIRECTED}",
        ),
    },
    "graph": {
        "zinc12k_near": f"{_MOLECULES}zinc12k_near/zinc12k_near.csv.gz metric=mae",
        "peptides_func": f"{_MOLECULES}peptides_func/peptides_func.csv.gz metric=ap "
        f"dataset.label=[{','.join(f'function_{k}' for k in range(10))}]",
        **{
            f"{name}, by scaffold": f"dataset={name} split.by=scaffold"
            for name in ("esol", "bbbp", "tox21")
        },
    },
}


# No rule of the defaults may be chosen by its scores on these.
SET_ASIDE = {
    "node": "twitch_engb actor cornell5 airports_usa football email_eu_core",
    "edge": "epinions_signed umls",
    "link": "openflights netscience citeseer",
    "graph": "bbbp enzymes dd",
}


def default_row(name: str, arguments: list[str], runs: int) -> list[str]:
    """Each run has a seed of its own and, unless the split is published or by time, a split too."""
    results, start = [], time.process_time()
    for seed in range(runs):
        with tempfile.TemporaryDirectory() as run_dir:
            options = {"seed": seed, "split": {"seed": seed}, "run_dir": run_dir}
            options |= {"fold": seed} if name in EACH_PUBLISHED_SPLIT else {}
            results.append(gnnpipe.train(*arguments, **options).result)
    metric, seconds = results[0]["metric"], (time.process_time() - start) / runs
    cells = [
        _mean_and_deviation([scores[metric] for scores in column])
        for column in (
            [result["val"] for result in results],
            [result["test"] for result in results],
            [result.get("gnn", result)["test"] for result in results],
            [result["baseline"]["test"] for result in results],
        )
    ]
    return [f"`{metric}`", str(runs), *cells, f"{seconds:.0f} s"]


def tuned_row(arguments: list[str], seconds: float) -> list[str]:
    """Return the test score and wall time of the trees, the default and a search, on one split."""
    with tempfile.TemporaryDirectory() as folder:
        default = gnnpipe.train(*arguments, run_dir=f"{folder}/default").result
        search = tune([*arguments, f"seconds={seconds}", f"run_dir={folder}/tuned"])
        tuned = gnnpipe.load(search).result
    metric = default["metric"]
    trees = [row for row in tuned["fits"][0]["leaderboard"] if row["model"].endswith("trees")]
    cells = [f"`{metric}`"]
    for result, taken in (
        (default["baseline"], trees[0]["seconds"] if trees else None),
        (default, default["seconds"]["total"]),
        (tuned, tuned["seconds"]["total"]),
    ):
        cells += [f"{result['test'][metric]:.3f}", "" if taken is None else f"{taken:.0f} s"]
    return cells


def _mean_and_deviation(scores: list[float]) -> str:
    digits = 3 if scores[0] < 100 else 0
    deviation = f" ± {statistics.stdev(scores):.{digits}f}" if len(scores) > 1 else ""
    return f"{statistics.fmean(scores):.{digits}f}{deviation}"


def cases(set_aside: bool) -> Iterator[tuple[str, str, str]]:
    """Yield the task, name and arguments of the cases that are set aside, or of the others."""
    for task, lines in CASES.items():
        named = {name: f"dataset={name}" for name in _NAMED.get(task, "").split()}
        for name, line in (lines | named).items():
            if (name.partition(",")[0] in SET_ASIDE[task].split()) == set_aside:
                yield task, name, line


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", help="the folder of the tables")
    parser.add_argument("names", nargs="*", help="only these rows: NAME, TASK or TASK:NAME")
    parser.add_argument("--runs", type=int, help="runs for each row")
    parser.add_argument("--tune", type=float, metavar="SECONDS", help="compare with a search")
    given = parser.parse_args()
    columns = ["Runs", "Validation", "Test", "GNN alone", "Baseline", "CPU time"]
    if given.tune:
        columns = ["Baseline", "Trees' time", "Default", "Time", "Tuned", "Time"]
    for title, set_aside in (("Sets that shaped the rules", False), ("Sets held aside", True)):
        print(f"\n{title}\n\n| Task | Data | Metric | {' | '.join(columns)} |")
        print("|---" * (3 + len(columns)) + "|")
        for task, name, line in cases(set_aside):
            if given.names and not {name, task, f"{task}:{name}"} & set(given.names):
                continue
            arguments = [word.replace("@", f"{given.tables}/") for word in line.split()]
            arguments += [f"task={task}", "quiet=true"]
            if given.tune:
                cells = tuned_row(arguments, given.tune)
            else:
                cells = default_row(name, arguments, given.runs or MORE_RUNS.get(name, RUNS))
            print(f"| {' | '.join([task, name, *cells])} |", flush=True)


if __name__ == "__main__":
    main()
