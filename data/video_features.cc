#include "data/video_features.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/str_join.h"
#include "common/status.h"
#include "data/npy.h"
#include "data/number.h"
#include "data/text_table.h"

namespace shardline {
namespace {

namespace fs = std::filesystem;

absl::StatusOr<NpyArray> OpenArray(const fs::path& path, int channels) {
  ASSIGN_OR_RETURN(NpyArray array, NpyArray::Read(path));
  const std::vector<int64_t>& shape = array.shape();
  if (shape.size() == 2 && shape[0] > 0 && shape[1] == channels) return array;
  return BadInput(path.string(), " is [", absl::StrJoin(shape, ", "),
                  "], but --feat_dim asks for [steps, ", channels, "]");
}

absl::StatusOr<TextTable> OpenTable(const fs::path& path, int channels) {
  ASSIGN_OR_RETURN(TextTable table, TextTable::Read(path));
  const int columns = table.columns() - table.FirstColumn();
  if (columns == channels) return table;
  return BadInput(path.string(), " has ", columns, " columns, but --feat_dim is ", channels);
}

absl::StatusOr<std::vector<float>> ReadRows(const fs::path& path, int channels) {
  if (path.extension() == ".npy") {
    ASSIGN_OR_RETURN(const NpyArray array, OpenArray(path, channels));
    return array.As<float>();
  }
  ASSIGN_OR_RETURN(const TextTable table, OpenTable(path, channels));
  std::vector<float> values;
  RETURN_IF_ERROR(table.ForEachRow([&](TextTable::Cells cells) -> absl::Status {
    for (std::string_view cell : cells.last(channels)) {
      ASSIGN_OR_RETURN(const double value, table.Number(cell));
      RETURN_IF_ERROR(AppendFloat32(value, values));
    }
    return absl::OkStatus();
  }));
  if (values.empty()) return BadInput(path.string(), " has no rows");
  // pandas calls unnamed columns 0, 1, 2 and so on, and a header of numbers looks like a row.
  bool counts = channels > 2 && table.header().empty() && std::ssize(values) > channels;
  for (int c = 0; counts && c < channels; ++c) counts = values[c] == static_cast<float>(c);
  if (counts) values.erase(values.begin(), values.begin() + channels);
  return values;
}

std::vector<float> Resample(const std::vector<float>& values, int64_t steps, int64_t channels) {
  const int64_t rows = std::ssize(values) / channels;
  const double spacing = static_cast<double>(rows) / steps;
  const double reach = std::max(spacing, 1.0);
  std::vector<float> result(steps * channels);
  for (int64_t step = 0; step < steps; ++step) {
    const double centre = (step + 0.5) * spacing - 0.5;
    const int64_t first = std::max<int64_t>(std::ceil(centre - reach), 0);
    const int64_t last = std::min<int64_t>(std::floor(centre + reach), rows - 1);
    const auto weight = [&](int64_t row) { return 1 - std::abs(row - centre) / reach; };
    double total = 0;
    for (int64_t row = first; row <= last; ++row) total += weight(row);
    for (int64_t row = first; row <= last; ++row) {
      const auto share = static_cast<float>(weight(row) / total);
      for (int64_t c = 0; c < channels; ++c)
        result[step * channels + c] += share * values[row * channels + c];
    }
  }
  return result;
}

}  // namespace

absl::StatusOr<std::vector<float>> ReadVideoFeatures(const fs::path& path, int steps,
                                                     int channels) {
  ASSIGN_OR_RETURN(std::vector<float> values, ReadRows(path, channels));
  if (std::ssize(values) == int64_t{steps} * channels) return values;
  return Resample(values, steps, channels);
}

absl::Status CheckVideoFeatures(const fs::path& path, int channels) {
  return path.extension() == ".npy" ? OpenArray(path, channels).status()
                                    : OpenTable(path, channels).status();
}

}  // namespace shardline
