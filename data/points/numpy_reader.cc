#include <algorithm>
#include <initializer_list>
#include <optional>
#include <string>

#include "absl/strings/str_join.h"
#include "common/status.h"
#include "data/npy.h"
#include "data/points/fields.h"
#include "data/points/formats.h"

namespace shardline {
namespace {

// More columns than this are some other matrix, or points that were saved on their side.
constexpr int64_t kMaxColumns = 64;

std::string ShapeOf(const NpyArray& array) {
  return absl::StrCat("[", absl::StrJoin(array.shape(), ", "), "]");
}

bool IsColumn(const NpyArray& array) {
  return array.shape().size() == 1 || (array.shape().size() == 2 && array.shape()[1] == 1);
}

absl::StatusOr<PointCloud> ToCloud(const NpyArray& array, std::string format) {
  const std::vector<int64_t>& shape = array.shape();
  if (shape.size() != 2 || shape[1] < 3 || shape[1] > kMaxColumns) {
    return BadInput(array.name(), ": expected a row for each point, of 3 to ", kMaxColumns,
                    " columns that begin with x, y and z, but the shape is ", ShapeOf(array));
  }
  ASSIGN_OR_RETURN(const std::vector<double> values, array.As<double>());
  PointCloud cloud{.format = std::move(format), .double_precision = !array.FitsFloat()};
  const int64_t columns = shape[1];
  for (int64_t column = 3; column < columns; ++column) {
    cloud.attributes.push_back({columns == 4 ? "intensity" : absl::StrCat("column_", column)});
  }
  cloud.positions.reserve(3 * shape[0]);
  for (auto row = values.begin(); row != values.end(); row += columns) {
    cloud.positions.insert(cloud.positions.end(), row, row + 3);
    for (int64_t c = 3; c < columns; ++c) cloud.attributes[c - 3].values.push_back(row[c]);
  }
  return cloud;
}

absl::StatusOr<std::vector<int32_t>> LabelsOf(const NpyArray& array) {
  if (!IsColumn(array)) {
    return BadInput(array.name(), ": expected a label for each point, not ", ShapeOf(array));
  }
  ASSIGN_OR_RETURN(const std::vector<double> values, array.As<double>());
  return WithContext(ToLabels(values), array.name());
}

std::optional<std::string> FirstKey(const NpzArchive& archive,
                                    std::initializer_list<const char*> keys) {
  const auto key = std::ranges::find_if(keys, [&](const char* key) { return archive.Has(key); });
  return key == keys.end() ? std::nullopt : std::optional<std::string>(*key);
}

std::optional<std::string> PointsKey(const NpzArchive& archive) {
  const std::vector<std::string> keys = archive.Keys();
  if (keys.size() == 1) return keys[0];
  return FirstKey(archive, {"points", "pc", "xyz", "coord", "coords", "positions", "vertices"});
}

}  // namespace

absl::StatusOr<PointCloud> ReadNpyCloud(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const NpyArray array, NpyArray::Read(path));
  return ToCloud(array, "npy");
}

absl::StatusOr<PointCloud> ReadNpzCloud(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const NpzArchive archive, NpzArchive::Open(path));
  const std::optional<std::string> key = PointsKey(archive);
  if (!key) {
    return BadInput(path.string(), " has no array called points, pc or xyz, only: ",
                    absl::StrJoin(archive.Keys(), ", "));
  }
  ASSIGN_OR_RETURN(const NpyArray points, archive.Get(*key));
  ASSIGN_OR_RETURN(PointCloud cloud, ToCloud(points, "npz"));
  if (const auto name = FirstKey(archive, {"colors", "color", "rgb"})) {
    ASSIGN_OR_RETURN(const NpyArray colors, archive.Get(*name));
    if (colors.shape() != std::vector<int64_t>{cloud.size(), 3}) {
      return BadInput(colors.name(), ": expected [", cloud.size(), ", 3], not ", ShapeOf(colors));
    }
    ASSIGN_OR_RETURN(const std::vector<double> values, colors.As<double>());
    ASSIGN_OR_RETURN(cloud.colors,
                     WithContext(ToColorBytes(values, colors.IsFloat()), colors.name()));
  }
  if (const auto name = FirstKey(archive, {"labels", "label", "segment"})) {
    ASSIGN_OR_RETURN(const NpyArray labels, archive.Get(*name));
    ASSIGN_OR_RETURN(cloud.labels, LabelsOf(labels));
    if (std::ssize(cloud.labels) != cloud.size()) {
      return BadInput(labels.name(), ": ", cloud.labels.size(), " labels for ", cloud.size(),
                      " points");
    }
  }
  return cloud;
}

bool IsNpzCloud(const std::filesystem::path& path) {
  const absl::StatusOr<NpzArchive> archive = NpzArchive::Open(path);
  return archive.ok() && PointsKey(*archive);
}

absl::StatusOr<std::vector<int32_t>> ReadNpyLabels(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const NpyArray array, NpyArray::Read(path));
  return LabelsOf(array);
}

bool IsNpyLabels(const std::filesystem::path& path) {
  const absl::StatusOr<NpyArray> array = NpyArray::Read(path);
  return array.ok() && IsColumn(*array);
}

}  // namespace shardline
