"""Clusters points by k-means. Broadcasting makes a temporary 64 times the size of the distances.

    mempool run python examples/spike.py && mempool spikes

Without a GPU, add --host to `mempool run`. torch.cdist would avoid the temporary.
"""

import torch

POINTS, DIMENSIONS, CLUSTERS, ROUNDS = 8192, 64, 64, 12


def nearest(points: torch.Tensor, centres: torch.Tensor) -> torch.Tensor:
    distances: torch.Tensor = (points[:, None] - centres).norm(dim=2)  # the spike
    return distances.argmin(dim=1)


def main() -> None:
    torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
    points = torch.randn(POINTS, DIMENSIONS)
    centres = points[:CLUSTERS].clone()
    for _ in range(ROUNDS):
        members = torch.nn.functional.one_hot(nearest(points, centres), CLUSTERS).float()
        counts = members.sum(dim=0).clamp(min=1)
        centres = (members.T @ points) / counts[:, None]
    print(f"largest cluster: {counts.max().item():.0f} points")


if __name__ == "__main__":
    main()
