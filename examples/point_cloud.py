"""Labels each point of a cloud, with a small U-Net of sparse convolutions.

    shardline launch --servers 0 --trainers 2 -- python point_cloud.py [FILE ...]

The files are labelled clouds, and a fifth of them is held out. With none it learns generated rooms.
"""

import argparse
from typing import TypeAlias

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

import shardline
from shardline import sparse

# Positions and labels. A negative label is ignored.
Cloud: TypeAlias = tuple[Tensor, Tensor]


class UNet(torch.nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()

        def block(layer: torch.nn.Module, channels: int) -> torch.nn.Module:
            return torch.nn.Sequential(layer, sparse.BatchNorm(channels, relu=True))

        self.stem = block(sparse.Conv(1, 16, 3), 16)
        self.coarse = torch.nn.Sequential(
            block(sparse.Conv(16, 32, 2, stride=2), 32),
            block(sparse.Conv(32, 32, 3), 32),
            block(sparse.ConvTranspose(32, 16, 2, stride=2), 16),
        )
        self.head = sparse.Conv(32, classes, 1, bias=True)

    def forward(self, coordinates: Tensor) -> Tensor:
        fine = self.stem(sparse.SparseTensor(torch.ones(len(coordinates), 1), coordinates))
        logits: Tensor = self.head(sparse.cat(self.coarse(fine), fine)).features
        return logits


class Voxelized(Dataset[Cloud]):
    def __init__(self, clouds: list[Cloud], voxel_size: float) -> None:
        self.clouds = clouds
        self.voxel_size = voxel_size

    def __len__(self) -> int:
        return len(self.clouds)

    def __getitem__(self, index: int) -> Cloud:
        positions, labels = self.clouds[index]
        voxels = shardline.ops.quantize(positions, self.voxel_size)
        return voxels.cells, labels[voxels.first_point]


def collate(samples: list[Cloud]) -> Cloud:
    cells, labels = zip(*samples, strict=True)
    return sparse.collate(cells), torch.cat(labels).clamp(min=-1)


def read_cloud(path: str) -> Cloud:
    cloud = shardline.io.read_point_cloud(path)
    if cloud.labels is None:
        raise ValueError(f"{path} has no labels")
    return torch.from_numpy(cloud.positions), torch.from_numpy(cloud.labels).long()


def generate_room() -> Cloud:
    """A floor and two walls. A point's label is the axis that its plane faces."""
    labels = torch.randint(3, (3000,))
    positions = 2 * torch.rand(len(labels), 3)
    return positions.scatter(1, labels[:, None], 0) + torch.randn(3), labels


def main() -> None:
    parser = argparse.ArgumentParser(description="Labels point clouds.")
    parser.add_argument("files", nargs="*")
    parser.add_argument("--voxel_size", type=float, default=0.1)
    parser.add_argument("--epochs", type=int, default=8)
    flags = parser.parse_args()
    if len(flags.files) == 1:
        parser.error("give at least two files, so that one can be held out")

    worker = shardline.init()
    torch.manual_seed(0)
    clouds = [read_cloud(path) for path in flags.files] or [generate_room() for _ in range(25)]
    split = len(clouds) * 4 // 5
    own = Voxelized(clouds[worker.rank : split : worker.trainers], flags.voxel_size)
    batches = DataLoader(own, 2, num_workers=1, collate_fn=collate, persistent_workers=True)

    model = UNet(classes=1 + max(int(labels.max()) for _, labels in clouds))
    optimizer = worker.distribute(model, shardline.optim.Adam(lr=0.01))
    for _ in range(flags.epochs):
        for coordinates, labels in batches:
            loss = torch.nn.functional.cross_entropy(model(coordinates), labels, ignore_index=-1)
            torch.autograd.backward(loss)
            optimizer.step(weight=int((labels >= 0).sum()))
        optimizer.join()

    test = Voxelized(clouds[split:], flags.voxel_size)
    coordinates, labels = collate([test[i] for i in range(len(test))])
    with torch.no_grad():
        right = model.eval()(coordinates).argmax(1) == labels
    if worker.rank == 0:
        print("data:", "files" if flags.files else "generated")
        print(f"test_accuracy: {right[labels >= 0].float().mean():.4f}")


if __name__ == "__main__":
    main()
