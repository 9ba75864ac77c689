"""From points to voxels, and back."""

from collections.abc import Sequence

import torch
from torch import Tensor

from shardline import ops


class PointToVoxel:
    """`ops.voxelize` with spconv's arguments. It runs on the points' device, not on `device`."""

    def __init__(
        self,
        vsize_xyz: Sequence[float],
        coors_range_xyz: Sequence[float],
        num_point_features: int,
        max_num_voxels: int,
        max_num_points_per_voxel: int,
        device: torch.device | None = None,
    ) -> None:
        self._size, self._range = list(map(float, vsize_xyz)), list(map(float, coors_range_xyz))
        if (len(self._size), len(self._range)) != (3, 6):
            raise ValueError(
                f"expected 3 voxel sizes and 6 bounds, got {vsize_xyz} and {coors_range_xyz}"
            )
        self.num_point_features, self.device = num_point_features, device
        self.max_num_voxels, self.max_num_points_per_voxel = (
            max_num_voxels,
            max_num_points_per_voxel,
        )
        # By z, y and x.
        self.grid_size = [
            round((self._range[axis + 3] - self._range[axis]) / self._size[axis])
            for axis in (2, 1, 0)
        ]

    def __call__(
        self, pc: Tensor, clear_voxels: bool = True, empty_mean: bool = False
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Each voxel's points, its cell as z, y and x, and its number of points."""
        return self.generate_voxel_with_id(pc, clear_voxels, empty_mean)[:3]

    def generate_voxel_with_id(
        self, pc: Tensor, clear_voxels: bool = True, empty_mean: bool = False
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Those three, and each point's voxel or -1.

        A voxel's spare slots have zeros, or with `empty_mean` the mean of its points.
        """
        if pc.shape[1:] != (self.num_point_features,):
            raise ValueError(
                f"expected points of [rows, {self.num_point_features}], got {list(pc.shape)}"
            )
        values, cells, counts, of_point = ops.voxelize(
            pc, self._size, self._range, self.max_num_points_per_voxel, self.max_num_voxels
        )
        if empty_mean:
            filled = (
                torch.arange(values.shape[1], device=values.device)[:, None] < counts[:, None, None]
            )
            values = values.where(filled, values.sum(1, keepdim=True) / counts[:, None, None])
        return values, cells, counts, of_point.long()


def gather_features_by_pc_voxel_id(
    seg_res_features: Tensor, pc_voxel_id: Tensor, invalid_value: float = 0
) -> Tensor:
    """For each point its voxel's row, or `invalid_value` if it has no voxel."""
    invalid = seg_res_features.new_full((1, *seg_res_features.shape[1:]), invalid_value)
    rows = pc_voxel_id.to(seg_res_features.device) + 1
    return torch.cat([invalid, seg_res_features]).index_select(0, rows)
