// site_set.h on a device.
#pragma once

#include <cstdint>
#include <span>

#include "ops/cuda/stream.h"
#include "ops/sparse/site_set.h"

namespace shardline::cuda {

// As shardline::MergeSites. `stream` must outlive the result. This and SiteSet::Derive wait once.
absl::StatusOr<MergedSites> MergeSites(const Stream& stream, std::span<const Site> sites,
                                       const Lattice& lattice, Repeats repeats);

}  // namespace shardline::cuda
