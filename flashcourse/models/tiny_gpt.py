"""A GPT that is small enough to train in Triton's interpreter."""

import torch
from torch import Tensor, nn

from flashcourse.activations import gpt2_tokens
from flashcourse.models.gpt2 import Attention

LAYERS, HEADS, HEAD_DIM, CONTEXT, BATCH = 2, 2, 16, 64, 2
_MODEL_DIM = HEADS * HEAD_DIM


class _Layer(nn.Module):
    def __init__(self, attention: Attention) -> None:
        super().__init__()
        self.attention = attention
        self.qkv = nn.Sequential(nn.LayerNorm(_MODEL_DIM), nn.Linear(_MODEL_DIM, 3 * _MODEL_DIM))
        self.out = nn.Linear(_MODEL_DIM, _MODEL_DIM)
        self.mlp = nn.Sequential(
            nn.LayerNorm(_MODEL_DIM),
            nn.Linear(_MODEL_DIM, 4 * _MODEL_DIM),
            nn.GELU(),
            nn.Linear(4 * _MODEL_DIM, _MODEL_DIM),
        )

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(x).unflatten(2, (3, HEADS, HEAD_DIM)).permute(2, 0, 3, 1, 4)
        x = x + self.out(self.attention(q, k, v).transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class _Model(nn.Module):
    def __init__(self, attention: Attention, letters: int) -> None:
        super().__init__()
        self.letters = nn.Embedding(letters, _MODEL_DIM)
        self.positions = nn.Parameter(torch.zeros(CONTEXT, _MODEL_DIM))
        layers = (_Layer(attention) for _ in range(LAYERS))
        self.body = nn.Sequential(*layers, nn.LayerNorm(_MODEL_DIM), nn.Linear(_MODEL_DIM, letters))

    def forward(self, text: Tensor) -> Tensor:
        return self.body(self.letters(text) + self.positions)


def losses(attention: Attention, steps: int, device: str = "cpu") -> list[float]:
    """Learn to predict the next letter of a short text. Weights and batches are the same each time."""
    codes = torch.tensor(list("".join(gpt2_tokens()).encode()))
    alphabet, text = codes.unique(return_inverse=True)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        model = _Model(attention, len(alphabet)).to(device)
        starts = torch.randint(len(text) - CONTEXT, (steps, BATCH, 1))
    optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
    history = []
    for batch in text[starts + torch.arange(CONTEXT + 1)].to(device):
        loss = nn.functional.cross_entropy(model(batch[:, :-1]).mT, batch[:, 1:])
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        history.append(loss.item())
    return history
