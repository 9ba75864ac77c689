// Sets of sites, and the kernel maps between them. Each device has its own kind of both.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "ops/kernels/view.h"
#include "ops/sparse/site.h"

namespace shardline {

// One direction of a kernel map: at each offset, which rows feed which. No row is on either side of
// an offset twice.
struct Routes {
  Routes(int64_t from_rows, int64_t to_rows, int32_t volume)
      : from_rows(from_rows), to_rows(to_rows), volume(volume) {}
  virtual ~Routes() = default;

  int64_t from_rows;
  int64_t to_rows;
  int32_t volume;
};

// Both directions are kept, so that either pass can give each row that it writes to one thread.
struct KernelMap {
  KernelMap Transposed() const { return {backward, forward}; }

  std::shared_ptr<const Routes> forward;
  std::shared_ptr<const Routes> backward;
};

// What only a GPU's convolutions in 16 or 32 bits take.
struct ConvolutionOptions {
  // Float32 factors may be rounded to 10 bits of mantissa, so that the tensor cores can take them.
  bool tf32 = false;
  // The weight is [out_channels, offsets, in_channels], as spconv's is.
  bool outputs_first = false;
};

// Distinct sites in a fixed order, at most kMaxRows.
class SiteSet {
 public:
  using Result = absl::StatusOr<std::unique_ptr<const SiteSet>>;

  virtual ~SiteSet() = default;

  // In the memory of its device.
  virtual std::span<const Site> sites() const = 0;
  int64_t size() const { return std::ssize(sites()); }

  // What `rule` gives for each site in turn and each offset in turn, without the repeats.
  virtual Result Derive(const SiteRule& rule) const = 0;

  // At offset k, site u of `outputs`, which is on the same device, reads Shift(u, scale,
  // offsets[k]).
  virtual KernelMap MapTo(const SiteSet& outputs, Triple scale, const Offsets& offsets) const = 0;

 protected:
  // If so, the pairs of an offset are those of its opposite, reversed.
  bool IsMirrored(const SiteSet& outputs, Triple scale, const Offsets& offsets) const {
    return this == &outputs && scale == Triple{1, 1, 1} && offsets.symmetric();
  }
};

// What becomes of a site that is given more than once.
enum class Repeats { kRefuse, kMerge };

// The distinct ones of some given sites, in the order that they first appear.
struct MergedSites {
  std::unique_ptr<const SiteSet> set;
  // Vectors of int32: the row of each given site, and the first given site of each row.
  View row_of_given;
  View first_given;
};

}  // namespace shardline
