"""The serving engine of notebook 14, on the plain attention and the small random model."""

import pytest
import torch

from flashcourse.models import engine, paged_attention
from flashcourse.models.engine import Chunk, Request
from flashcourse.models.tiny_llama import TinyLlama


@pytest.fixture(scope="module")
def model():
    return TinyLlama("cpu")


def some_requests():
    return [Request([5, 6, 7], 6), Request(list(range(11)), 1), Request([9, 8], 3, arrives=4)]


def test_decoding_comes_first_and_prompts_share_the_rest():
    requests = [
        Request([0] * 10, 1, cached=6),
        Request([0] * 9, 1),
        Request([0] * 21, 5, cached=20, logits=[None]),
        Request([0], 1, arrives=1),
    ]
    expected = [Chunk(2, 20, 21, True), Chunk(0, 6, 10, False), Chunk(1, 0, 3, False)]
    assert engine.schedule(requests, 0, 8) == expected


@pytest.mark.parametrize(("budget", "page"), [(1, 1), (4, 4), (100, 16)])
def test_any_budget_and_page_size_give_the_logits_of_the_stock_model(model, budget, page):
    requests = some_requests()
    steps = engine.serve(model.forward, paged_attention.attention, requests, budget, page=page)
    assert max(sum(chunk.stop - chunk.start for chunk in step) for step in steps) <= budget
    assert all(chunk.request != 2 for step in steps[:4] for chunk in step)
    for request in requests:
        stock = model.stock(torch.tensor(request.tokens[:-1]))[-request.wanted :]
        torch.testing.assert_close(torch.stack(request.logits), stock, atol=1e-4, rtol=0)


def test_a_finished_request_passes_its_pages_on(model):
    tables = []

    def watched(*batch):
        tables.append(batch[3].tolist())
        return paged_attention.attention(*batch)

    requests = [Request([1, 2], 1), Request([3], 1, arrives=3)]
    steps = engine.serve(model.forward, watched, requests, 8)
    assert [len(step) for step in steps] == [1, 0, 0, 1]
    assert tables[0] == tables[-1]


@pytest.mark.parametrize(
    ("request_", "budget"), [(Request([], 1), 4), (Request([1], 0), 4), (Request([1], 1), 0)]
)
def test_what_could_never_finish_is_refused(model, request_, budget):
    with pytest.raises(ValueError, match="needs a prompt"):
        engine.serve(model.forward, paged_attention.attention, [request_], budget)
