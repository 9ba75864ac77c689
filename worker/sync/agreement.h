#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "worker/client/client.h"
#include "worker/sync/model_view.h"

namespace shardline {

// Checks that all trainers built a model of the same `layout` and have the same `facts`, such as
// "seed 3"; if not, each gets an error with the first difference. Returns every trainer's
// `batch_size`, in which they may differ. `data` is a fingerprint of theirs, if there is one.
absl::StatusOr<std::vector<int64_t>> CheckAgreement(Client& client, const WeightLayout& layout,
                                                    std::vector<std::string> facts,
                                                    int64_t batch_size = 0,
                                                    std::string_view data = "");

}  // namespace shardline
