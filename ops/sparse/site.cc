#include "ops/sparse/site.h"

#include "absl/strings/str_join.h"
#include "common/status.h"

namespace shardline {

std::string ToText(std::span<const int32_t> values) {
  return absl::StrCat("(", absl::StrJoin(values, ", "), ")");
}

absl::Status OutOfRange(const Site& site) {
  return BadInput("site ", ToText(site), " is out of range: coordinates must be within 2^30 of 0");
}

absl::Status TooManySites() { return BadInput("a sparse tensor has at most 2^30 sites"); }

absl::Status Lattice::Refuse(const Site& site) const {
  const std::string name = "site " + ToText(site);
  if (site[0] < 0) return BadInput(name, " has a negative sample number");
  if (!IsAligned(site)) return BadInput(name, " is not a multiple of the stride ", ToText(stride));
  if (!IsInside(site)) return BadInput(name, " is outside the grid of ", ToText(shape));
  if (!InRange(site)) return OutOfRange(site);
  return BadInput(name, " occurs twice; quantize the points first");
}

}  // namespace shardline
