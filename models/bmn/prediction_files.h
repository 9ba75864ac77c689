// The files of `predict`, all below one folder.
#pragma once

#include <filesystem>
#include <span>
#include <string_view>

#include "absl/status/status.h"
#include "data/activitynet.h"
#include "models/bmn/proposals.h"

namespace shardline::bmn {

// Writes BMN_results/NAME.csv with the `candidates`, and timelines/NAME.png with the best
// `proposals`.
absl::Status WritePredictions(const Video& video, std::span<const Proposal> candidates,
                              std::span<const Proposal> proposals,
                              const std::filesystem::path& folder);

// Writes bmn_results_SUBSET.json from the candidates that any trainers have written.
absl::Status WriteResultFile(std::span<const Video> videos, std::string_view subset,
                             const SoftNms& nms, const std::filesystem::path& folder);

}  // namespace shardline::bmn
