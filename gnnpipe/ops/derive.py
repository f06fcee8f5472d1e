"""CPU kernels that transpose and normalise a block. `CSR` and `Adjacency` have the portable forms.

A mini-batch needs them anew in every step, where each takes torch dozens of small operations.
An empty `weight` stands for ones. Unsigned indexes spare numba its check for negative ones.
"""

import numpy as np

from gnnpipe.hints import Array
from gnnpipe.ops.jit import kernel


@kernel
def group_by(keys: Array, count: int) -> tuple[Array, Array]:
    """A stable counting sort: `order[ptr[k]:ptr[k + 1]]` are the positions that hold key k."""
    ptr = np.zeros(count + 2, np.int32)
    for key in keys:
        ptr[np.uint64(key + 2)] += 1
    for key in range(count):
        ptr[key + 2] += ptr[key + 1]
    order = np.empty(len(keys), np.int32)
    for position, key in enumerate(keys):
        free = np.uint64(key + 1)
        order[np.uint32(ptr[free])] = position
        ptr[free] += 1
    return ptr[:-1], order


@kernel
def relabel(known: Array, keys: Array, key_range: int) -> tuple[Array, Array]:
    """Map keys to consecutive ids: their index in `known`, or the next free id for a new key.

    Returns each key's id, and the index in `keys` of each new key's first occurrence.
    """
    # A table with a slot for every key is fastest, unless clearing it takes longer than hashing.
    most = len(known) + len(keys)
    is_direct, bits = key_range <= 32 * most, 1
    while 1 << bits < 2 * most:
        bits += 1
    table = np.zeros(key_range if is_direct else 1 << bits, np.int32)
    numbers, added, count = np.empty(most, np.int32), np.empty(most, np.int32), 0
    numbered = np.empty(0 if is_direct else most, keys.dtype)
    for at in range(most):
        key = known[at] if at < len(known) else keys[at - len(known)]
        slot = np.uint64(key)
        if not is_direct:
            slot = slot * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(64 - bits)
            while table[slot] and numbered[table[slot] - 1] != key:
                slot = (slot + np.uint64(1)) & np.uint64(len(table) - 1)
            numbered[count] = key
        if at < len(known) or not table[slot]:
            added[count] = at - len(known)
            count += 1
            table[slot] = count
        numbers[at] = table[slot] - 1
    return numbers[len(known) :], added[len(known) : count]


@kernel
def transposed(ptr: Array, col: Array, num_cols: int) -> tuple[Array, Array, Array]:
    column_ptr, order = group_by(col, num_cols)
    row_of, row = np.empty(len(col), np.int32), np.empty(len(col), np.int32)
    for i in range(len(ptr) - 1):
        for e in range(ptr[i], ptr[i + 1]):
            row_of[e] = i
    for e in range(len(col)):
        row[e] = row_of[order[e]]
    return column_ptr, row, order


@kernel
def averaging(ptr: Array, weight: Array) -> Array:
    shares = np.empty(ptr[-1], np.float32)
    for i in range(len(ptr) - 1):
        total = np.float32(0 if len(weight) else ptr[i + 1] - ptr[i])
        for e in range(ptr[i], ptr[i + 1] if len(weight) else 0):
            total += weight[e]
        scale = np.float32(1) / total if total != 0 else np.float32(1)
        for e in range(ptr[i], ptr[i + 1]):
            shares[e] = weight[e] * scale if len(weight) else scale
    return shares


@kernel
def without_loops(ptr: Array, col: Array, weight: Array) -> tuple[Array, Array]:
    """Return the weights with zero on self-loops, and each row's loop weight (one if none)."""
    others, loops = np.empty(len(col), np.float32), np.empty(len(ptr) - 1, np.float32)
    for i in range(len(loops)):
        loop = np.float32(-np.inf)
        for e in range(np.uint64(ptr[i]), np.uint64(ptr[i + 1])):
            others[e] = weight[e] if len(weight) else 1
            if col[e] == i:
                loop, others[e] = max(loop, others[e]), 0
        loops[i] = 1 if loop == -np.inf else loop
    return others, loops


@kernel
def normalized(ptr: Array, col: Array, weight: Array, degree: Array) -> tuple[Array, Array]:
    """Return GCN's weights and diagonal. An empty `degree` is taken from the block."""
    values, diagonal = without_loops(ptr, col, weight)
    scale = np.empty(max(len(degree), len(diagonal)), np.float32)
    for i in range(len(scale)):
        total = degree[i] if len(degree) else diagonal[i]
        if not len(degree):
            for e in range(np.uint64(ptr[i]), np.uint64(ptr[i + 1])):
                total += values[e]
        scale[i] = 1 / np.sqrt(total) if total > 0 else 0
    for i in range(len(diagonal)):
        own = scale[i]
        diagonal[i] *= own * own
        for e in range(np.uint64(ptr[i]), np.uint64(ptr[i + 1])):
            values[e] *= own * scale[np.uint32(col[e])]
    return values, diagonal


@kernel
def looped(ptr: Array, col: Array, weight: Array) -> tuple[Array, Array, Array]:
    others, loops = without_loops(ptr, col, weight)
    new_ptr, new_col = np.zeros(len(ptr), np.int32), np.empty(len(col) + len(loops), np.int32)
    values = np.empty(len(new_col), np.float32)
    for i in range(len(loops)):
        for e in range(ptr[i], ptr[i + 1]):
            new_col[e + i], values[e + i] = col[e], others[e]
        new_col[ptr[i + 1] + i], values[ptr[i + 1] + i] = i, loops[i]
        new_ptr[i + 1] = ptr[i + 1] + i + 1
    return new_ptr, new_col, values
