"""Molecules from SMILES and SDF files, through RDKit."""

import gzip
from array import array
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from gnnpipe.data.dataset import Dataset, make_graph
from gnnpipe.errors import UserError
from gnnpipe.graph import offsets
from gnnpipe.hints import Array

# H, B, C, N, O, F, Na, Si, P, S, Cl, Se, Br, I
_ELEMENTS = (1, 5, 6, 7, 8, 9, 11, 14, 15, 16, 17, 34, 35, 53)
# Each property is one-hot over these values, with one more column for any other.
_ATOM = {
    "GetAtomicNum": _ELEMENTS,
    "GetDegree": range(5),
    "GetFormalCharge": (-1, 0, 1),
    "GetTotalNumHs": range(4),
    "GetHybridization": (2, 3, 4),
    "GetChiralTag": (0, 1, 2),
    "GetIsAromatic": (1,),
    "IsInRing": (1,),
}
_BOND = {
    "GetBondType": (1, 2, 3, 12),
    "GetStereo": (0, 2, 3),
    "GetIsConjugated": (1,),
    "IsInRing": (1,),
}
# Saved models read these by position, so the list must not change. All are quick to compute.
DESCRIPTORS = (
    "amw",
    "CrippenClogP",
    "CrippenMR",
    "tpsa",
    "labuteASA",
    "FractionCSP3",
    "hallKierAlpha",
    "chi0v",
    "chi1v",
    "kappa1",
    "lipinskiHBA",
    "lipinskiHBD",
    "NumHeavyAtoms",
    "NumHeteroatoms",
    "NumRotatableBonds",
    "NumAmideBonds",
    "NumRings",
    "NumAromaticRings",
    "NumSaturatedRings",
    "NumHeterocycles",
    "NumAromaticHeterocycles",
    "NumSpiroAtoms",
    "NumBridgeheadAtoms",
    "NumAtomStereoCenters",
)


def from_smiles(smiles: Sequence[str], with_scaffolds: bool = True) -> tuple[Dataset, Array]:
    """The valid molecules, perhaps with a `scaffold` column, and which of `smiles` they are."""
    _require_rdkit()
    from rdkit import Chem, rdBase
    from rdkit.Chem.Scaffolds.MurckoScaffold import MurckoScaffoldSmiles

    valid, sizes, scaffolds, canonical = [], [], [], []
    of_atom = [getattr(Chem.Atom, name) for name in _ATOM]
    of_bond = [getattr(Chem.Bond, name) for name in ("GetBeginAtomIdx", "GetEndAtomIdx", *_BOND)]
    atoms, bonds = [array("q") for _ in of_atom], [array("q") for _ in of_bond]
    with rdBase.BlockLogs():
        for index, text in enumerate(smiles):
            molecule = Chem.MolFromSmiles(text.strip())
            if molecule is None or molecule.GetNumAtoms() == 0:
                continue
            valid.append(index)
            sizes.append((molecule.GetNumAtoms(), molecule.GetNumBonds()))
            canonical.append(Chem.MolToSmiles(molecule))
            scaffolds += [MurckoScaffoldSmiles(mol=molecule)] if with_scaffolds else []
            # RDKit's own iterators are written in Python, and slow.
            for getters, values, by_index, count in (
                (of_atom, atoms, molecule.GetAtomWithIdx, sizes[-1][0]),
                (of_bond, bonds, molecule.GetBondWithIdx, sizes[-1][1]),
            ):
                parts = list(map(by_index, range(count)))
                for get, column in zip(getters, values, strict=True):
                    column.extend(map(get, parts))
    if not valid:
        raise UserError("None of the rows holds a valid SMILES. Is it the right column?")

    atom_counts, bond_counts = np.array(sizes).T
    node_ptr, bond_table = offsets(atom_counts), np.array(bonds).T
    edges = bond_table[:, :2] + node_ptr[:-1].repeat(bond_counts)[:, None]
    x, edge_x = _one_hot(np.array(atoms).T, _ATOM), _one_hot(bond_table[:, 2:], _BOND)
    graph = make_graph(node_ptr, edges, directed=False, x=x, edge_x=edge_x)
    columns = {"scaffold": np.array(scaffolds, object)} if with_scaffolds else {}
    graph = replace(graph, smiles=np.array(canonical, object))
    return Dataset(graph, columns=columns, ties=graph.smiles), np.array(valid)


def describe(smiles: Sequence[str]) -> Array:
    """Return [molecules, `DESCRIPTORS`], with zero for a value that RDKit cannot compute."""
    _require_rdkit()
    from rdkit import Chem, rdBase
    from rdkit.Chem.rdMolDescriptors import Properties

    properties = Properties(list(DESCRIPTORS))
    table = np.zeros((len(smiles), len(DESCRIPTORS)))
    with rdBase.BlockLogs():
        for row, text in enumerate(smiles):
            # RDKit cannot read back a few of the SMILES that it writes.
            if (molecule := Chem.MolFromSmiles(text)) is not None:
                table[row] = list(properties.ComputeProperties(molecule))
    return np.nan_to_num(table, posinf=0, neginf=0)


def is_sdf(path: object) -> bool:
    return isinstance(path, Path) and path.name.lower().removesuffix(".gz").endswith(
        (".sdf", ".sd")
    )


def read_sdf(path: Path) -> list[dict[str, str]]:
    """Return each molecule's SMILES, its title as `molecule_id`, and its data fields."""
    _require_rdkit()
    from rdkit import Chem, rdBase

    if not path.is_file():
        raise UserError(f"There is no file {path} (given for the molecules).")
    records = []
    with (
        gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file,
        rdBase.BlockLogs(),
    ):
        for molecule in Chem.ForwardSDMolSupplier(file):
            if molecule is None:
                # It keeps its row, and is reported with the invalid SMILES.
                records.append({"smiles": "invalid"})
                continue
            names = [name for name in molecule.GetPropNames() if name.lower() != "smiles"]
            name = molecule.GetProp("_Name").strip()
            title = {"molecule_id": name} if name else {}
            fields = {name: molecule.GetProp(name) for name in names}
            records.append({"smiles": Chem.MolToSmiles(molecule)} | title | fields)
    if not records:
        raise UserError(f"The SDF file {path.name} holds no molecule.")
    return records


def _require_rdkit() -> None:
    if find_spec("rdkit") is None:
        raise UserError("Molecules need RDKit. Install it with: pip install rdkit")


def _one_hot(table: Array, properties: dict[str, Any]) -> Array:
    blocks = []
    for column, values in zip(table.T, properties.values(), strict=True):
        known = column[:, None] == np.array(values)
        blocks += [known, ~known.any(axis=1, keepdims=True)]
    return np.hstack(blocks)
