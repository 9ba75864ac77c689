#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <future>
#include <memory>
#include <utility>
#include <vector>

#include "common/thread_pool.h"
#include "shardline/torch/model.h"

namespace shardline {

// The batches of one step: several with gradient accumulation, and none if there are no samples.
struct StepBatches {
  std::vector<std::unique_ptr<Model::Batch>> batches;
  // Of each batch.
  std::vector<int64_t> sizes;
  // The key of the step's randomness.
  uint64_t key = 0;
};

// Loads batches on other threads, a few steps ahead of their use, and hands them over in order.
class BatchLoader {
 public:
  struct Request {
    std::vector<int64_t> samples;
    uint64_t key = 0;
  };

  struct Settings {
    Split split = Split::kTrain;
    int64_t begin = 0;
    int64_t end = 0;
    // A request for more samples is cut into several batches.
    int64_t batch_size = 0;
    int threads = 0;
  };

  // Loads `request(i)` for each i in [begin, end). `request` runs on the loading threads.
  BatchLoader(const Model& model, const Settings& settings, std::function<Request(int64_t)> request)
      : model_(model),
        settings_(settings),
        next_(settings.begin),
        request_(std::move(request)),
        pool_(settings.threads) {}

  bool done() const { return next_ >= settings_.end && loading_.empty(); }
  // Not when done().
  absl::StatusOr<StepBatches> Next();

 private:
  absl::StatusOr<StepBatches> Load(const Request& request) const;

  const Model& model_;
  const Settings settings_;
  int64_t next_;
  const std::function<Request(int64_t)> request_;
  std::deque<std::future<absl::StatusOr<StepBatches>>> loading_;
  ThreadPool pool_;
};

}  // namespace shardline
