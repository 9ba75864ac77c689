#include "cli/voxel_files.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "absl/strings/match.h"
#include "data/npy_writer.h"
#include "data/points/ply_writer.h"

namespace shardline::cli {
namespace {

namespace fs = std::filesystem;

bool IsPly(const fs::path& path) {
  return absl::EqualsIgnoreCase(path.extension().string(), ".ply");
}

// The reverse of PointCloud::Matrix.
template <typename T>
PointCloud CloudLike(const PointCloud& source, std::span<const T> matrix) {
  PointCloud cloud{.double_precision = source.double_precision};
  for (const auto& attribute : source.attributes) cloud.attributes.push_back({attribute.name});
  for (auto next = matrix.begin(); next != matrix.end();) {
    for (int axis = 0; axis < 3; ++axis) cloud.positions.push_back(*next++);
    for (auto& attribute : cloud.attributes) attribute.values.push_back(*next++);
    for (int i = 0; i < 3 && !source.colors.empty(); ++i)
      cloud.colors.push_back(std::lround(*next++));
  }
  return cloud;
}

template <typename T>
std::vector<double> StoredMeans(const Voxels<T>& voxels, int64_t max_points, int64_t columns) {
  std::vector<double> means(voxels.size() * columns);
  for (int64_t voxel = 0; voxel < voxels.size(); ++voxel) {
    const int32_t count = voxels.counts[voxel];
    for (int64_t i = 0; i < count * columns; ++i) {
      means[voxel * columns + i % columns] +=
          double{voxels.values[voxel * max_points * columns + i]} / count;
    }
  }
  return means;
}

}  // namespace

absl::Status CheckVoxelFileName(const fs::path& path) {
  if (!IsPly(path) && !absl::EqualsIgnoreCase(path.extension().string(), ".npz")) {
    return BadInput("--output must end in .npz or .ply, unlike ", path.string());
  }
  return CreateFolder(path.has_parent_path() ? path.parent_path() : ".");
}

template <typename T>
absl::Status WriteVoxels(const PointCloud& source, const Voxels<T>& voxels, VoxelLayout layout,
                         const fs::path& path) {
  const auto [max_points, rows] = layout;
  const int64_t columns = std::ssize(source.ColumnNames());
  if (IsPly(path)) {
    return WritePly(max_points == 0
                        ? CloudLike(source, voxels.values)
                        : CloudLike<double>(source, StoredMeans(voxels, max_points, columns)),
                    path);
  }
  if (rows * max_points > kMaxVoxelValues / columns) {
    return BadInput("--pad would make more than 2^31 values; lower --max_voxels");
  }
  NamedArrays arrays = {{"coordinates", ArrayView::Of(voxels.cells)},
                        {"num_points_per_voxel", ArrayView::Of(voxels.counts)}};
  std::vector<T> mask(voxels.size() * max_points);
  if (max_points == 0) {
    arrays.emplace_back("voxels", ArrayView::Of(voxels.values, {rows, columns}));
  } else {
    for (int64_t v = 0; v < voxels.size(); ++v)
      std::fill_n(&mask[v * max_points], voxels.counts[v], 1);
    arrays.emplace_back("voxels", ArrayView::Of(voxels.values, {rows, max_points, columns}));
    arrays.emplace_back("voxel_point_mask", ArrayView::Of<T>(mask, {rows, max_points, 1}));
  }
  for (auto& [name, array] : arrays) array.shape[0] = rows;
  const int64_t count = voxels.size();
  const std::vector<int64_t> ids(voxels.voxel_of_point.begin(), voxels.voxel_of_point.end());
  arrays.emplace_back("voxel_num", ArrayView::Of<int64_t>({&count, 1}, {}));
  arrays.emplace_back("point_to_voxel", ArrayView::Of<int64_t>(ids));
  return WriteNpz(arrays, path);
}

template <typename T>
absl::Status WriteQuantized(const PointCloud& source, const Quantized& voxels,
                            std::span<const T> rows, std::span<const int32_t> labels,
                            const fs::path& path) {
  if (IsPly(path)) {
    PointCloud cloud = CloudLike(source, rows);
    cloud.labels.assign(labels.begin(), labels.end());
    return WritePly(cloud, path);
  }
  NamedArrays arrays = {{"coordinates", ArrayView::Of(voxels.cells)},
                        {"features", ArrayView::Of(rows, {std::ssize(voxels.cells),
                                                          std::ssize(source.ColumnNames())})},
                        {"unique_map", ArrayView::Of(voxels.first_point)},
                        {"inverse_map", ArrayView::Of(voxels.voxel_of_point)}};
  if (!source.labels.empty()) arrays.emplace_back("labels", ArrayView::Of(labels));
  return WriteNpz(arrays, path);
}

template absl::Status WriteVoxels(const PointCloud&, const Voxels<float>&, VoxelLayout,
                                  const fs::path&);
template absl::Status WriteVoxels(const PointCloud&, const Voxels<double>&, VoxelLayout,
                                  const fs::path&);
template absl::Status WriteQuantized(const PointCloud&, const Quantized&, std::span<const float>,
                                     std::span<const int32_t>, const fs::path&);
template absl::Status WriteQuantized(const PointCloud&, const Quantized&, std::span<const double>,
                                     std::span<const int32_t>, const fs::path&);

}  // namespace shardline::cli
