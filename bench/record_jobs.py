"""Records the allocations of real models with varying shapes, as jobs for `make bench`.

    python3 bench/record_jobs.py FOLDER [JOB...]

Needs a GPU, PyTorch, transformers, torchvision and torch-geometric. The weights are random and the
shapes are seeded, so nothing is downloaded. Each job becomes FOLDER/JOB.csv.xz.
"""

import argparse
import lzma
import random
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

VOCABULARY = 30_000


def train(model: Any, steps: int, loss_of_batch: Callable[[], Any]) -> None:
    import torch

    optimizer = torch.optim.AdamW(model.train().parameters())
    for _ in range(steps):
        with torch.autocast("cuda", torch.bfloat16):
            loss = loss_of_batch()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()


def tokens(batch: int, length: int) -> Any:
    import torch

    return torch.randint(2, VOCABULARY, (batch, length))


def bert_varlen() -> None:
    """Fine-tuning, with each batch padded to its own longest text."""
    import transformers

    model = transformers.BertForSequenceClassification(transformers.BertConfig())
    labels = tokens(32, 1) % 2
    train(model, 20, lambda: model(tokens(32, random.randint(24, 512)), labels=labels).loss)


def t5_translate() -> None:
    """An encoder and a decoder, in batches of about equal numbers of tokens."""
    import transformers

    config = transformers.T5Config(decoder_start_token_id=0)
    model = transformers.T5ForConditionalGeneration(config)

    def loss() -> Any:
        source, target = random.randint(16, 400), random.randint(16, 200)
        batch = 12_000 // (source + target)
        return model(tokens(batch, source), labels=tokens(batch, target)).loss

    train(model, 14, loss)


def llama_serve() -> None:
    """Generation for requests of varying batch and prompt, with a growing key-value cache."""
    import transformers

    config = transformers.LlamaConfig(
        hidden_size=1024, intermediate_size=2816, num_hidden_layers=8, num_attention_heads=16
    )
    model = transformers.LlamaForCausalLM(config).half().eval()
    for _ in range(8):
        prompts = tokens(random.randint(1, 48), random.randint(20, 900))
        model.generate(prompts, min_new_tokens=16, max_new_tokens=16, pad_token_id=0)


def convnext_multiscale() -> None:
    """Training at a new resolution in every step."""
    import torch
    import torchvision

    model = torchvision.models.convnext_tiny()

    def loss() -> Any:
        side = 32 * random.randint(4, 11)
        return model(torch.randn(48, 3, side, side)).logsumexp(1).mean()

    train(model, 18, loss)


def maskrcnn_detect() -> None:
    """Inference on images of varying shape and number."""
    import torch
    import torchvision

    model = torchvision.models.detection.maskrcnn_resnet50_fpn(weights_backbone=None).eval()
    with torch.inference_mode():
        for _ in range(10):
            sides = [random.sample(range(300, 1200), 2) for _ in range(random.randint(1, 4))]
            model([torch.rand(3, *side) for side in sides])


def gat_graphs() -> None:
    """A graph attention network, trained on sampled subgraphs."""
    import torch
    from torch_geometric.nn import GAT

    model = GAT(128, 256, num_layers=4, out_channels=40, heads=4)

    def loss() -> Any:
        nodes = random.randint(2_000, 60_000)
        edges = torch.randint(nodes, (2, nodes * random.randint(4, 16)))
        return model(torch.randn(nodes, 128), edges).logsumexp(1).mean()

    train(model, 60, loss)


JOBS = {
    job.__name__: job
    for job in (
        bert_varlen,
        t5_translate,
        llama_serve,
        convnext_multiscale,
        maskrcnn_detect,
        gat_graphs,
    )
}


def record(name: str, folder: Path) -> None:
    import torch

    random.seed(name)
    torch.manual_seed(0)
    torch.cuda.memory._record_memory_history(context=None, max_entries=10**7)
    with torch.device("cuda"):
        JOBS[name]()
    ids: dict[int, int] = {}
    with lzma.open(folder / f"{name}.csv.xz", "wt", preset=1) as file:
        print("op,id,bytes", file=file)
        for serial, event in enumerate(torch.cuda.memory._snapshot()["device_traces"][0]):
            if event["action"] == "alloc":
                ids[event["addr"]] = serial
                print("alloc", serial, event["size"], sep=",", file=file)
            elif event["action"] == "free_completed":
                print("free", ids.pop(event["addr"]), event["size"], sep=",", file=file)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("jobs", nargs="*", help=f"any of {', '.join(JOBS)} (default: all)")
    args = parser.parse_args()
    if unknown := set(args.jobs) - set(JOBS):
        parser.error(f"{min(unknown)} is not a job; use {', '.join(JOBS)}")
    args.folder.mkdir(parents=True, exist_ok=True)
    if len(args.jobs) == 1:
        record(args.jobs[0], args.folder)
        return 0
    children = [
        subprocess.Popen([sys.executable, __file__, args.folder, name])
        for name in args.jobs or JOBS
    ]
    return max(abs(child.wait()) for child in children)


if __name__ == "__main__":
    sys.exit(main())
