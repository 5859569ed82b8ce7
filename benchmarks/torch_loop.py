"""A tuned PyTorch loop: channels-last, fused Adam, and float batches ready on the device."""

from collections.abc import Iterator

import torch
from torch import nn

from benchmarks import race, torch_model

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def tune() -> None:
    """Matches XLA's arithmetic: no subnormal numbers on a CPU, and TF32 products on a GPU."""
    torch.set_flush_denormal(True)
    torch.backends.cudnn.benchmark = True
    if DEVICE.type == "cuda":
        torch.set_float32_matmul_precision("high")


def steps(encoder: str, num_steps: int, batch_size: int = 64) -> Iterator[race.Sample]:
    """Times `num_steps` Adam steps in each round."""
    tune()
    torch.manual_seed(0)
    model = nn.Sequential(torch_model.Network(encoder), nn.Linear(512, 10))
    model.to(DEVICE, memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(model.parameters(), 1e-3, fused=True)
    images = torch.randn(70, batch_size, 32, 32, 3, device=DEVICE).permute(0, 1, 4, 2, 3)
    labels = torch.randint(10, (70, batch_size), device=DEVICE)

    def train(count: int) -> None:
        for step in range(count):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(images[step % 70]), labels[step % 70])
            loss.backward()
            optimizer.step()
        loss.item()

    first = race.seconds(lambda: train(2))
    while True:
        step = race.seconds(lambda: train(num_steps)) / num_steps
        sample = {"step_ms": 1e3 * step, "start_s": max(first - 2 * step, 0)}
        sample["on_gpu"] = DEVICE.type == "cuda"
        if DEVICE.type == "cuda":
            sample["device_mb"] = torch.cuda.max_memory_allocated() / 1e6
        yield sample
