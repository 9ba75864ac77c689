#pragma once

#include <filesystem>
#include <span>
#include <string_view>

#include "absl/status/status.h"
#include "data/activitynet.h"
#include "models/bmn/proposals.h"

namespace shardline::bmn {

class PredictionFiles {
 public:
  // An empty `candidate_folder` stands for BMN_results/ in `folder`.
  PredictionFiles(const std::filesystem::path& folder,
                  const std::filesystem::path& candidate_folder)
      : folder_(folder),
        candidate_folder_(candidate_folder.empty() ? folder / "BMN_results" : candidate_folder) {}

  // Writes NAME.csv with the `candidates`, and timelines/NAME.png with the best `proposals`.
  absl::Status WriteVideo(const Video& video, std::span<const Proposal> candidates,
                          std::span<const Proposal> proposals) const;

  // Writes bmn_results_SUBSET.json from the candidates that any trainers have written.
  absl::Status WriteResults(std::span<const Video> videos, std::string_view subset,
                            const SoftNms& nms) const;

 private:
  std::filesystem::path CandidateFile(const Video& video) const {
    return candidate_folder_ / (video.name + ".csv");
  }

  std::filesystem::path folder_;
  std::filesystem::path candidate_folder_;
};

}  // namespace shardline::bmn
