#include "data/points/ply_writer.h"

#include <string>

#include "common/file.h"
#include "common/status.h"

namespace shardline {

absl::Status WritePly(const PointCloud& cloud, const std::filesystem::path& path) {
  std::string bytes =
      absl::StrCat("ply\nformat binary_little_endian 1.0\nelement vertex ", cloud.size(), "\n");
  const auto declare = [&](std::string_view type, std::string_view name) {
    absl::StrAppend(&bytes, "property ", type, " ", name, "\n");
  };
  for (const char* axis : {"x", "y", "z"})
    declare(cloud.double_precision ? "double" : "float", axis);
  for (const PointCloud::Attribute& attribute : cloud.attributes) declare("float", attribute.name);
  if (!cloud.colors.empty()) {
    for (const char* channel : {"red", "green", "blue"}) declare("uchar", channel);
  }
  if (!cloud.labels.empty()) declare("int", "label");
  bytes += "end_header\n";

  const auto put = [&](auto value) { bytes += AsBytes(std::span(&value, 1)); };
  for (int64_t point = 0; point < cloud.size(); ++point) {
    for (double position : std::span(cloud.positions).subspan(3 * point, 3)) {
      cloud.double_precision ? put(position) : put(static_cast<float>(position));
    }
    for (const PointCloud::Attribute& attribute : cloud.attributes) put(attribute.values[point]);
    if (!cloud.colors.empty()) bytes += AsBytes(std::span(cloud.colors).subspan(3 * point, 3));
    if (!cloud.labels.empty()) put(cloud.labels[point]);
  }
  return ReplaceFile(path, bytes);
}

}  // namespace shardline
