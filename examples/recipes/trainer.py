"""A Trainer job from transformers, on random weights and tokens: trainer.py [BATCH]."""

import sys

import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

config = LlamaConfig(
    hidden_size=768, intermediate_size=2048, num_hidden_layers=8, num_attention_heads=12
)
config.use_cache = False
arguments = TrainingArguments(
    per_device_train_batch_size=int(sys.argv[1]) if sys.argv[1:] else 4,
    gradient_accumulation_steps=2,
    bf16=True,
    max_steps=6,
    save_strategy="no",
)
texts = [{"input_ids": row, "labels": row} for row in torch.randint(config.vocab_size, (999, 512))]
trainer = Trainer(LlamaForCausalLM(config), arguments, train_dataset=texts)
trainer.train()
