import torch
from convnet import make_batches, make_convnet, train_and_print
from train import make_deterministic

make_deterministic()
model = make_convnet()
train_and_print(model, make_batches([64, 17, 128, 64]))

# Again from an empty cache, on a stream that doesn't wait for the default one.
torch.cuda.synchronize()
torch.cuda.empty_cache()
with torch.cuda.stream(torch.cuda.Stream()):
    train_and_print(model, make_batches([128, 17, 64]))
