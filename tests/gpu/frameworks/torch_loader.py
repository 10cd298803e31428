from convnet import make_batches, make_convnet, train_and_print
from torch.utils.data import DataLoader, TensorDataset
from train import make_deterministic

make_deterministic()
model = make_convnet()
loader = DataLoader(
    TensorDataset(*make_batches([128])[0]),
    batch_size=32,
    shuffle=True,
    num_workers=2,
    pin_memory=True,
    multiprocessing_context="fork",
)
for _ in range(2):  # each epoch forks new workers
    train_and_print(model, loader)
