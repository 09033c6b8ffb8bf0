"""Ways to spell q @ k.T: what goes above the function, and the expression."""

PRODUCTS = {
    "operator": ("", "q @ k.T"),
    "dot": ("", "np.dot(q, k.T)"),
    "dot_method": ("", "q.dot(k.T)"),
    "dot_into_a_buffer": ("", "np.dot(q, k.T, np.empty((len(q), len(k))))"),
    "imported_dot": ("from numpy import dot", "dot(q, k.T)"),
    "einsum": ("", "np.einsum('id,jd->ij', q, k)"),
    "optimized_einsum": ("", "np.einsum('id,jd->ij', q, k, optimize=True)"),
    "einsum_by_numbers": ("", "np.einsum(q, [0, 2], k, [1, 2], [0, 1])"),
    "matmul_into_a_buffer": ("", "np.matmul(q, k.T, out=np.empty((len(q), len(k))))"),
    "tensordot": ("", "np.tensordot(q, k, (1, 1))"),
    "inner": ("", "np.inner(q, k)"),
    "vecdot": ("", "np.vecdot(q[:, None], k)"),
    "multi_dot": ("", "np.linalg.multi_dot([q, k.T])"),
    "broadcast": ("", "(q[:, None] * k).sum(-1)"),
    "outer_products": ("", "sum(np.multiply.outer(a, b) for a, b in zip(q.T, k.T))"),
    "copies": ("", "np.ascontiguousarray(np.asarray(q)).astype(float) @ np.array(k.tolist()).copy().T"),
    "padded": ("", "np.pad(q, ((0, 0), (0, 1))) @ np.pad(k, ((0, 0), (0, 1))).T"),
    "in_place": (
        "def product(q, k):\n    w = np.empty((len(q), *k.shape))\n    w[:] = k\n    w *= q[:, None]\n    return w.sum(-1)",
        "product(q, k)",
    ),
    "reduce": ("import functools, operator", "functools.reduce(operator.matmul, [q, k.T])"),
    "scalars": ("", "[[sum(x * y for x, y in zip(a, b)) for b in k] for a in q]"),
    "idle_alias": ("unused = np.multiply.outer", "q @ k.T"),
    "matrix_class": ("", "np.asarray(np.matrix(q) * np.matrix(k.T))"),
}  # fmt: skip
# Without flags, these cannot be followed.
UNSEEN = {
    "bound_early": ("outer = np.multiply.outer", "outer(q, k).trace(axis1=1, axis2=3)"),
    "bound_in_a_helper": (
        "def product(q, k, outer=np.multiply.outer):\n    return outer(q, k).trace(axis1=1, axis2=3)",
        "(lambda: product(q, k))()",
    ),
    "unbound_dot": ("dot = np.ndarray.dot", "dot(q, k.T)"),
    "prod": ("", "np.stack(np.broadcast_arrays(q[:, None], k)).prod(0).sum(-1)"),
    "objects": ("", "(q.astype(object) @ k.T.astype(object)).astype(float)"),
}
