"""Short jobs from transformers, timm, PEFT and Lightning, on random weights and data.

Each takes the size of its batch and `watch`, which it calls with its model. run.py runs one.
"""

import os
import random

import torch

DEVICE = os.environ.get("JOB_DEVICE", "cuda")
STEPS, LENGTH, WORDS = 4, 256, 8000


def llama(**changes):
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = dict(hidden_size=512, intermediate_size=1408, num_hidden_layers=6, vocab_size=WORDS)
    return LlamaForCausalLM(LlamaConfig(num_attention_heads=8, **sizes | changes))


def bert(**changes):
    from transformers import BertConfig, BertForMaskedLM

    sizes = dict(hidden_size=384, intermediate_size=1536, num_hidden_layers=4, vocab_size=WORDS)
    return BertForMaskedLM(BertConfig(num_attention_heads=12, **sizes | changes))


def vision(name, **changes):
    import timm

    return timm.create_model(name, num_classes=100, **changes)


def texts(count):
    return [{"input_ids": row, "labels": row} for row in torch.randint(1, WORDS, (count, LENGTH))]


def text_loss(model, batch, length=LENGTH):
    tokens = torch.randint(1, WORDS, (batch, length)).to(DEVICE)
    return model(input_ids=tokens, labels=tokens).loss


def image_loss(model, batch):
    images = torch.randn(batch, 3, 224, 224, device=DEVICE)
    labels = torch.randint(100, (batch,), device=DEVICE)
    return torch.nn.functional.cross_entropy(model(images), labels)


def train(optimizer, compute_loss, steps=STEPS):
    for _ in range(steps):
        compute_loss().backward()
        optimizer.step()
        optimizer.zero_grad()


def run_trainer(model, batch, accumulation=1, **options):
    from transformers import Trainer, TrainingArguments

    arguments = TrainingArguments(
        "output",
        per_device_train_batch_size=batch,
        gradient_accumulation_steps=accumulation,
        max_steps=STEPS,
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
        use_cpu=DEVICE == "cpu",
        **options,
    )
    Trainer(model, arguments, train_dataset=texts(batch * accumulation * STEPS)).train()


def run_lightning(model, compute_loss, make_optimizer, **options):
    import lightning

    class Task(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = model

        def training_step(self, _):
            return compute_loss()

        def configure_optimizers(self):
            return make_optimizer([each for each in self.parameters() if each.requires_grad])

    trainer = lightning.Trainer(DEVICE, devices=1, max_steps=STEPS, barebones=True, **options)
    trainer.fit(Task(), torch.utils.data.DataLoader(range(100)))


def join_group(backend, size):
    """The backend "fake" stands for the other ranks, and moves no data."""
    from torch.testing._internal.distributed.fake_pg import FakeStore

    if not torch.distributed.is_initialized():
        store = FakeStore() if backend == "fake" else torch.distributed.HashStore()
        torch.distributed.init_process_group(backend, store=store, rank=0, world_size=size)


def trainer(batch, watch):
    """Autocast, gradient accumulation and a fused optimizer."""
    run_trainer(watch(llama(use_cache=False)), batch, 2, bf16=True, optim="adamw_torch_fused")


def checkpointing(batch, watch):
    """Activation checkpointing and a foreach optimizer."""
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(n_embd=512, n_layer=6, n_head=8, vocab_size=WORDS, use_cache=False)
    model = watch(GPT2LMHeadModel(config).to(DEVICE).train())
    model.gradient_checkpointing_enable()
    train(torch.optim.AdamW(model.parameters(), foreach=True), lambda: text_loss(model, batch))


def lora(batch, watch):
    """Frozen weights in bfloat16, with adapters in float32."""
    from peft import LoraConfig, get_peft_model

    frozen = llama().to(DEVICE, torch.bfloat16)
    model = watch(get_peft_model(frozen, LoraConfig(r=16, target_modules="all-linear")).train())
    adapters = [each for each in model.parameters() if each.requires_grad]
    train(torch.optim.AdamW(adapters), lambda: text_loss(model, batch))


def resnet(batch, watch):
    """Convolutions, batch norm's buffers, a gradient scaler and SGD's momentum."""
    model = watch(vision("resnet50").to(DEVICE, memory_format=torch.channels_last))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    scaler = torch.amp.GradScaler(DEVICE, init_scale=1)
    for _ in range(STEPS):
        optimizer.zero_grad()
        with torch.autocast(DEVICE):
            loss = image_loss(model, batch)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()


def ddp(batch, watch, **options):
    """DDP's buckets, beside the gradients."""
    join_group("nccl" if DEVICE == "cuda" else "gloo", 1)
    model = watch(vision("vit_small_patch16_224", depth=6).to(DEVICE))
    wrapped = torch.nn.parallel.DistributedDataParallel(model, **options)
    train(torch.optim.Adam(model.parameters()), lambda: image_loss(wrapped, batch))


def ddp_views(batch, watch):
    """DDP's buckets, which are the gradients."""
    ddp(batch, watch, gradient_as_bucket_view=True)


def fsdp(batch, watch):
    """FSDP2, as the first of four ranks."""
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

    join_group("fake", 4)
    mesh = torch.distributed.init_device_mesh(DEVICE, (4,))
    model = watch(llama(use_cache=False))
    for part in [*model.model.layers, model]:
        fully_shard(part, mesh=mesh, mp_policy=MixedPrecisionPolicy(torch.bfloat16))
    train(torch.optim.AdamW(model.parameters()), lambda: text_loss(model, batch))


def compiled(batch, watch):
    """torch.compile."""
    model = watch(vision("vit_base_patch16_224", depth=1).to(DEVICE))
    fast = torch.compile(model)
    train(torch.optim.AdamW(model.parameters(), fused=True), lambda: image_loss(fast, batch))


def lightning_bert(batch, watch):
    """Lightning, which runs the whole step inside the optimizer's."""
    model = watch(bert().train())
    run_lightning(model, lambda: text_loss(model, batch), torch.optim.AdamW, precision="bf16-mixed")


def generation(batch, watch):
    """No training: a key-value cache that grows by a token at a time."""
    model = watch(llama().to(DEVICE).eval())
    for _ in range(2):
        prompt = torch.randint(3, WORDS, (batch, LENGTH)).to(DEVICE)
        model.generate(prompt, min_new_tokens=6, max_new_tokens=6, do_sample=False)


def lengths(longest, watch):
    """Four sequences whose length varies from step to step, and attention that is its square."""
    model = watch(bert(attn_implementation="eager", max_position_embeddings=4096).to(DEVICE))
    shares = random.Random(0).sample([0.4, 0.55, 0.7, 0.85, 0.9, 1], 6)
    sizes = iter(round(longest * share) for share in shares)
    train(torch.optim.AdamW(model.parameters()), lambda: text_loss(model, 4, next(sizes)), 6)


def t5(batch, watch):
    """An encoder and a decoder, under an optimizer that isn't PyTorch's."""
    from transformers import T5Config, T5ForConditionalGeneration

    config = T5Config(vocab_size=WORDS, num_layers=3, d_ff=1024, decoder_start_token_id=0)
    run_trainer(watch(T5ForConditionalGeneration(config)), batch, optim="adafactor")


def convnext(batch, watch):
    """Lightning with float16, gradient accumulation, a frozen stage and timm's optimizer."""
    from timm.optim import Lamb

    model = watch(vision("convnext_nano"))
    model.stages[2].requires_grad_(False)
    options = dict(precision="16-mixed", accumulate_grad_batches=2)
    run_lightning(model, lambda: image_loss(model, batch), Lamb, **options)
