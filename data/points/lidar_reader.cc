#include <cmath>
#include <cstring>

#include "absl/strings/match.h"
#include "common/file.h"
#include "common/status.h"
#include "data/points/fields.h"
#include "data/points/formats.h"

namespace shardline {
namespace {

constexpr size_t kKittiBytes = 4 * sizeof(float);
constexpr size_t kNuScenesBytes = 5 * sizeof(float);

// The formats have no header, and one nuScenes sweep in four has a length that KITTI could have
// too. But every fifth number of a KITTI scan is not a laser's number.
bool HasRings(std::string_view bytes) {
  constexpr size_t kFewestToTell = 16;
  if (bytes.size() % kNuScenesBytes != 0 || bytes.size() < kFewestToTell * kNuScenesBytes) {
    return false;
  }
  bool varies = false;
  for (size_t at = kKittiBytes; at < bytes.size(); at += kNuScenesBytes) {
    const double ring = Scalar().Load(&bytes[at]);
    if (ring != std::trunc(ring) || ring < 0 || ring > 127) return false;
    varies |= ring > 0;
  }
  return varies;
}

}  // namespace

absl::StatusOr<PointCloud> ReadLidarBin(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const MappedFile file, MappedFile::Open(path));
  const std::string_view bytes = file.bytes();
  const bool nuscenes = absl::EndsWithIgnoreCase(path.string(), ".pcd.bin") || HasRings(bytes);
  const std::string format = nuscenes ? "nuScenes" : "KITTI";
  const size_t stride = nuscenes ? kNuScenesBytes : kKittiBytes;
  if (bytes.size() % stride != 0) {
    return BadInput(path.string(), " is cut short or is not a ", format, " scan: its ",
                    bytes.size(), " bytes are not a multiple of ", stride);
  }
  std::vector<Field> fields;
  for (const char* name : {"x", "y", "z", "intensity", "ring"}) {
    const size_t offset = fields.size() * sizeof(float);
    if (offset < stride) fields.push_back({name, Scalar(), offset, stride});
  }
  ASSIGN_OR_RETURN(PointCloud cloud, AssembleCloud(fields, bytes, bytes.size() / stride));
  cloud.format = format;
  return cloud;
}

absl::StatusOr<std::vector<int32_t>> ReadKittiLabels(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const MappedFile file, MappedFile::Open(path));
  const std::string_view bytes = file.bytes();
  if (bytes.size() % sizeof(uint32_t) != 0) {
    return BadInput(path.string(), " is cut short: its ", bytes.size(),
                    " bytes are not a multiple of 4");
  }
  std::vector<int32_t> labels(bytes.size() / sizeof(uint32_t));
  for (size_t i = 0; i < labels.size(); ++i) {
    labels[i] = Scalar{Scalar::kUnsigned, 2}.Load(&bytes[i * sizeof(uint32_t)]);
  }
  return labels;
}

}  // namespace shardline
