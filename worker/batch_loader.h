#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <future>
#include <memory>
#include <utility>
#include <vector>

#include "common/thread_pool.h"
#include "worker/model.h"

namespace shardline {

// Loads batches on other threads, a few ahead of their use, and hands them over in order.
class BatchLoader {
 public:
  struct Request {
    std::vector<int64_t> samples;
    uint64_t key = 0;
  };

  // Loads `request(i)` for each i in [begin, end). `request` runs on the caller's thread.
  BatchLoader(const Model& model, Split split, int64_t begin, int64_t end,
              std::function<Request(int64_t)> request, int threads)
      : model_(model),
        split_(split),
        next_(begin),
        end_(end),
        request_(std::move(request)),
        ahead_(threads),
        pool_(threads) {}

  // Null after the last batch.
  absl::StatusOr<std::unique_ptr<Model::Batch>> Next() {
    while (next_ < end_ && loading_.size() <= ahead_) {
      loading_.push_back(pool_.Submit([this, request = request_(next_++)] {
        return model_.Load(split_, request.samples, request.key);
      }));
    }
    if (loading_.empty()) return nullptr;
    auto batch = std::move(loading_.front());
    loading_.pop_front();
    return batch.get();
  }

 private:
  const Model& model_;
  const Split split_;
  int64_t next_;
  const int64_t end_;
  const std::function<Request(int64_t)> request_;
  const size_t ahead_;
  std::deque<std::future<absl::StatusOr<std::unique_ptr<Model::Batch>>>> loading_;
  ThreadPool pool_;
};

}  // namespace shardline
