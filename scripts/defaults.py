"""Score the default settings on public data. docs/results.md has the table.

python scripts/defaults.py FOLDER_OF_TABLES [NAME...]
"""

import statistics
import sys
import tempfile

import gnnpipe

RUNS = 3


def _table(edges: str, nodes: str = "", more: str = "") -> str:
    return (
        f"dataset=table dataset.edges=@{edges} " + f"dataset.nodes=@{nodes} " * bool(nodes) + more
    )


_TWITCH = "twitch_engb/ENGB_edges.csv", "twitch_engb/ENGB_target.csv"
_WIKI = "wikipedia_chameleon/chameleon_edges.csv", "wikipedia_chameleon/chameleon_target.csv"
_MOVIES = "movielens_latest_small/ratings.csv", "movielens_latest_small/movies.csv"
_DIRECTED = "dataset.directed=true"
_NAMED = {
    "node": "cora citeseer amazon_photo minesweeper tolokers cornell5"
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
    },
    "graph": {},
}


def row(task: str, name: str, arguments: list[str]) -> str:
    """Each run has a seed of its own and, unless the split is published or by time, a split too."""
    results = []
    for seed in range(RUNS):
        with tempfile.TemporaryDirectory() as run_dir:
            options = {"task": task, "seed": seed, "split": {"seed": seed}, "run_dir": run_dir}
            results.append(gnnpipe.train(*arguments, **options, quiet=True).result)
    metric = results[0]["metric"]
    cells = [
        f"{statistics.fmean(scores):.{digits}f} ± {statistics.stdev(scores):.{digits}f}"
        for digits in [3 if results[0]["test"][metric] < 100 else 0]
        for scores in (
            [r["test"][metric] for r in results],
            [r["baseline"]["test"][metric] for r in results],
        )
    ]
    return f"| {task} | {name} | `{metric}` | {' | '.join(cells)} |"


def main(tables: str, *names: str) -> None:
    print("| Task | Data | Metric | gnnpipe | Baseline |\n|---|---|---|---|---|")
    for task, cases in CASES.items():
        named = {name: f"dataset={name}" for name in _NAMED.get(task, "").split()}
        for name, line in (cases | named).items():
            if not names or {name, task} & set(names):
                print(
                    row(task, name, [w.replace("@", f"{tables}/") for w in line.split()]),
                    flush=True,
                )


if __name__ == "__main__":
    main(*sys.argv[1:])
