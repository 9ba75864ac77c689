#pragma once

#include <filesystem>
#include <future>

#include "worker/run_record.h"
#include "worker/train_options.h"

namespace shardline {

// Saves a run's checkpoints, one at a time, and deletes its old ones. For trainer 0.
class Saver {
 public:
  // The references must outlive it. Each checkpoint has `record` as it is when it is begun.
  Saver(Strategy& strategy, const TrainOptions& options, const RunRecord::Settings& settings,
        const RunRecord& record)
      : strategy_(strategy), options_(options), settings_(settings), record_(record) {}

  // Begins a checkpoint that is written while training goes on.
  absl::Status Start();
  // Completes that one, if its files are ready or if told to wait for them.
  absl::Status Complete(bool wait);

  // Returns when the checkpoint is whole. The best and the last never build on another.
  absl::StatusOr<std::filesystem::path> Save(bool best, bool last);

 private:
  SaveOptions MakeOptions(bool whole) const;
  absl::Status Announce(const std::filesystem::path& path, bool best) const;

  Strategy& strategy_;
  const TrainOptions& options_;
  const RunRecord::Settings& settings_;
  const RunRecord& record_;
  std::future<absl::StatusOr<std::filesystem::path>> pending_;
};

}  // namespace shardline
