"""Fine-tunes a language model with gradient accumulation, for swap_long.py. Speaks as
torch_worker.py does."""

import gc
import os
import random
import time
from dataclasses import dataclass
from typing import Any

import torch
import torch._dynamo  # or the optimizer imports it, during the worker's turn
import train
import transformers
from swap_worker import serve

MICRO_BATCHES = 8
VOCABULARY = 32000
STATE = ("exp_avg", "exp_avg_sq")


@dataclass
class Job:
    model: Any  # its class, named here so that it is imported before the worker's turn
    config: Any
    lengths: range  # of a micro-batch of three sequences
    fused: bool = True
    ddp: bool = False


LLAMA = transformers.LlamaConfig(
    vocab_size=VOCABULARY,
    hidden_size=2048,
    intermediate_size=8192,
    num_hidden_layers=16,
    num_attention_heads=32,
    num_key_value_heads=8,
    use_cache=False,
)
GPT2 = transformers.GPT2Config(n_embd=1600, n_layer=48, n_head=25, use_cache=False)
JOBS = {
    "Llama": Job(transformers.LlamaForCausalLM, LLAMA, range(2048, 2049)),
    "Llama, DDP": Job(transformers.LlamaForCausalLM, LLAMA, range(2048, 2049), ddp=True),
    "GPT-2, varying": Job(transformers.GPT2LMHeadModel, GPT2, range(512, 1025, 8), fused=False),
}


class Worker:
    def __init__(self) -> None:
        self.pinned: list[dict[str, torch.Tensor]] = []  # for each parameter, if offloading by hand

    def pin(self, name: str) -> None:
        with torch.device("meta"):
            shapes = [weights.shape for weights in JOBS[name].model(JOBS[name].config).parameters()]
        self.pinned = [{key: torch.empty(s, pin_memory=True) for key in STATE} for s in shapes]

    def prepare(self, name: str) -> None:
        torch.utils.deterministic.fill_uninitialized_memory = False
        train.make_deterministic()
        self.job, self.lengths = JOBS[name], random.Random(0)
        with torch.device("cuda"):
            self.model = self.job.model(self.job.config)
        if self.job.ddp:
            os.environ["NCCL_DEBUG_FILE"] = "/dev/stderr"  # stdout is for our answers
            os.environ["NCCL_SOCKET_IFNAME"] = "lo"
            store = torch.distributed.HashStore()
            torch.distributed.init_process_group("nccl", store=store, rank=0, world_size=1)
            self.model = torch.nn.parallel.DistributedDataParallel(
                self.model, gradient_as_bucket_view=True
            )
        fused = self.job.fused or None
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=1e-5, fused=fused)

    def release(self) -> None:
        del self.model, self.optimizer
        gc.collect()
        torch.cuda.empty_cache()

    def offload(self) -> None:
        for state, pinned in zip(self.optimizer.state.values(), self.pinned, strict=True):
            state.update({key: pinned[key].copy_(state[key], non_blocking=True) for key in STATE})

    def reload(self) -> None:
        for state in self.optimizer.state.values():
            state.update({key: state[key].to("cuda", non_blocking=True) for key in STATE})

    def step(self) -> dict[str, float]:
        start = time.perf_counter()
        for _ in range(MICRO_BATCHES):
            shape = 3, self.lengths.choice(self.job.lengths)
            tokens = torch.randint(VOCABULARY, shape, device="cuda")
            with torch.autocast("cuda", torch.bfloat16):
                loss = self.model(input_ids=tokens, labels=tokens).loss
            loss.backward()
        if self.pinned:
            self.reload()
        self.optimizer.step()
        self.optimizer.zero_grad()
        if self.pinned:
            self.offload()
        return {
            "loss": loss.item(),
            "seconds": time.perf_counter() - start,
            "peak_bytes": torch.cuda.max_memory_allocated(),
        }


if __name__ == "__main__":
    serve(Worker())
