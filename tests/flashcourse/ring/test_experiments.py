"""The measurements behind notebook 08's plots."""

import pytest
import torch

from flashcourse.ring import experiments, ranks, shards
from tests.support import course

WORKSPACE_BYTES = 2**25


@pytest.mark.slow
def test_a_pass_is_counted_once_and_without_a_librarys_workspace():
    ring, merge = map(course.reference, ("ring_attention", "merge_outputs"))
    workspace = []

    def with_a_workspace(*args, **kwargs):
        """Stands in for cuBLAS, which takes its own from torch's allocator at the first product."""
        if not workspace:
            workspace.append(torch.empty(WORKSPACE_BYTES, dtype=torch.uint8))
        return ring(*args, **kwargs)

    layouts = [shards.contiguous(64, 2)] * 2
    first, second = experiments.passes(with_a_workspace, merge, layouts, ranks.on_cpu(2))
    shard_bytes = 2 * experiments.HEADS * 32 * experiments.HEAD_DIM * 4
    for usage in (*first, *second):
        assert 2 * shard_bytes < usage.peak_bytes < WORKSPACE_BYTES
        assert (usage.sent_bytes, len(usage.scores)) == (shard_bytes, 2)
