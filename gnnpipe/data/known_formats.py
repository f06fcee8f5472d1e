"""File formats that hold graphs but are no tables, each with the way to bring it in."""

import gzip
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gnnpipe.errors import UserError

_HEAD_BYTES = 1 << 16
_AS_FILE = "Read it with dataset=file dataset.path=FILE, unpacked and named *{}."
_BY_NETWORKX = (
    "Load it with networkx.{}, save it with networkx.write_graphml, "
    "and read that with dataset=file."
)
_EXPORT = "Export it from {} as GraphML for dataset=file, or as CSV for dataset=table."
_AS_TABLES = "Load it with {}, and save its edges and nodes as CSV or Parquet for dataset=table."


@dataclass(frozen=True)
class _Format:
    """A file has this format if it has one of the suffixes, or if its bytes begin with `start`."""

    name: str
    advice: str
    suffixes: tuple[str, ...] = ()
    start: bytes | None = None


# Suffixes that plain tables also go by, such as .net, .mat and .json, count for nothing.
_FORMATS = (
    _Format(
        "a GraphML file", _AS_FILE.format(".graphml"), (".graphml",), rb"(<[?!][^>]*>\s*)*<graphml"
    ),
    _Format("a GEXF file", _AS_FILE.format(".gexf"), (".gexf",), rb"(<[?!][^>]*>\s*)*<gexf"),
    _Format("a GML file", _AS_FILE.format(".gml"), (".gml",), rb"graph\s*\["),
    _Format("a Matrix Market file", _AS_FILE.format(".mtx"), start=rb"%%?MatrixMarket"),
    _Format("a NumPy archive", _AS_FILE.format(".npz"), (".npz",)),
    _Format("a NumPy array", _AS_TABLES.format("numpy.load"), (".npy",)),
    _Format(
        "a Pajek file",
        _BY_NETWORKX.format("read_pajek"),
        (".paj", ".pajek"),
        rb"(%[^\n]*\n\s*)*\*(vertices|network)\s",
    ),
    _Format(
        "a Graphviz DOT file",
        _BY_NETWORKX.format("nx_pydot.read_dot"),
        (".dot", ".gv"),
        rb'(strict\s+)?(di)?graph\s*("[^"\n]*"|\w+)?\s*\{',
    ),
    _Format("a GDF file", _EXPORT.format("Gephi"), (".gdf",), rb"(node|edge)def>"),
    _Format("a UCINET DL file", _EXPORT.format("Gephi"), start=rb"dl[\s,]+n\s*="),
    _Format("a Netdraw VNA file", _EXPORT.format("Gephi"), (".vna",)),
    _Format("a Tulip file", _EXPORT.format("Gephi"), (".tlp",)),
    _Format("a Gephi project", _EXPORT.format("Gephi"), (".gephi",)),
    _Format("a Trivial Graph Format file", _EXPORT.format("yEd"), (".tgf",)),
    _Format("a Cytoscape file", _EXPORT.format("Cytoscape"), (".cys", ".cx", ".cx2", ".xgmml")),
    _Format(
        "a Cytoscape JSON file",
        _BY_NETWORKX.format("cytoscape_graph"),
        (".cyjs",),
        rb'\{.*"elements"\s*:\s*\{\s*"(nodes|edges)"',
    ),
    _Format(
        "a node-link JSON file",
        _BY_NETWORKX.format("node_link_graph"),
        # A second record on a new line would make it JSON Lines.
        start=rb'\{(?!.*\}\r?\n\{)(?=.*"(nodes|links|edges)"\s*:\s*\[\s*\{)',
    ),
    _Format(
        "a NetworkX edge list with dictionaries of attributes",
        _BY_NETWORKX.format("read_edgelist"),
        start=rb"[^\s,;]+ [^\s,;]+ \{'",
    ),
    _Format("a graph6 file", _BY_NETWORKX.format("read_graph6"), (".g6", ".graph6")),
    _Format("a sparse6 file", _BY_NETWORKX.format("read_sparse6"), (".s6", ".sparse6")),
    _Format("a LEDA file", _BY_NETWORKX.format("read_leda"), start=rb"LEDA\.GRAPH"),
    _Format("an adjacency list", _BY_NETWORKX.format("read_adjlist"), (".adjlist",)),
    _Format("an LGL file", _AS_TABLES.format("igraph"), (".lgl",)),
    _Format("a METIS file", _AS_TABLES.format("NetworKit"), (".metis",)),
    _Format(
        "a DIMACS file",
        "Keep only its lines that begin with 'e' or 'a', and set dataset.src=1 dataset.dst=2.",
        start=rb"(c[^\n]*\n\s*)*p (edge|col|sp|max|min) +\d+ +\d+\s",
    ),
    _Format("a graph-tool file", _EXPORT.format("graph-tool"), (".gt",)),
    _Format("an RDF file", _AS_TABLES.format("rdflib"), (".rdf", ".ttl", ".nt", ".n3", ".owl")),
    _Format(
        "a MATLAB file",
        "Load it with scipy.io.loadmat, save its matrix with scipy.io.mmwrite, and read that with "
        "dataset=file.",
        start=rb"MATLAB \d\.\d MAT-file",
    ),
    _Format("an R data file", _AS_TABLES.format("R"), (".rds", ".rda", ".rdata")),
    _Format("an HDF5 file", _AS_TABLES.format("h5py"), start=rb"\x89HDF"),
    _Format("an Arrow file", _AS_TABLES.format("pandas.read_feather"), start=rb"ARROW1\x00"),
    _Format(
        "a Python pickle, which can run code",
        "If you trust it, load it yourself and pass its data to gnnpipe.train(dataset=...).",
        (".pt", ".pth", ".pkl", ".pickle", ".gpickle"),
    ),
    _Format("an SDF file of molecules", "Read it with dataset=molecules.", (".sdf",)),
    _Format(
        "an archive of a kind that is not read",
        "Unpack it, and name the table in it.",
        (".tar", ".tgz", ".bz2", ".xz", ".zst", ".7z", ".rar", ".zip"),
    ),
)


def format_suffix(path: Path) -> str:
    """Return a file's suffix in lower case, looking past a final .gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def refuse_known_format(path: Path, title: str | None = None) -> None:
    """Raise an error that names the file's format and how to bring it in, if it is a known one.

    Call it on a file that is about to be read as a table, or that no other reader takes.
    """
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rb") as file:
            head = file.read(_HEAD_BYTES).removeprefix(b"\xef\xbb\xbf").lstrip()
    except (OSError, EOFError) as error:
        raise UserError(f"Cannot read {title or path.name}: {error}") from error
    for known in _FORMATS:
        begins = known.start and re.match(known.start, head, re.IGNORECASE | re.DOTALL)
        if begins or format_suffix(path) in known.suffixes:
            raise UserError(f"{title or path.name} is {known.name}. {known.advice}")
