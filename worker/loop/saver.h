#pragma once

#include <filesystem>
#include <future>

#include "common/descriptor.h"
#include "worker/loop/run_record.h"
#include "worker/loop/train_options.h"
#include "worker/sync/bridge.h"

namespace shardline {

// Saves a run's checkpoints, one at a time, and deletes its old ones. For trainer 0.
class Saver {
 public:
  // The references must outlive it. Each checkpoint has `record` as it is when it is begun.
  Saver(Bridge& bridge, const TrainOptions& options, const RunRecord::Settings& settings,
        const RunRecord& record)
      : bridge_(bridge), options_(options), settings_(settings), record_(record) {}
  ~Saver();

  // Fails now if there is nowhere to save, or if another run is saving there. Otherwise it keeps
  // other runs out for as long as it lives, and deletes what killed ones have left half done. An
  // earlier process of this run may not have ended yet if this one is `restarted`.
  absl::Status Claim(bool restarted);

  // Begins a checkpoint that is written while training goes on.
  absl::Status Start();
  // Completes that one, if its files are ready or if told to wait for them.
  absl::Status Complete(bool wait);

  // Returns when the checkpoint is whole. The best and the last never build on another.
  absl::StatusOr<std::filesystem::path> Save(bool best, bool last);

 private:
  SaveOptions MakeOptions(bool whole) const;
  absl::Status Announce(const std::filesystem::path& path, bool best) const;

  Bridge& bridge_;
  const TrainOptions& options_;
  const RunRecord::Settings& settings_;
  const RunRecord& record_;
  std::future<absl::StatusOr<std::filesystem::path>> pending_;
  Descriptor lock_;
};

}  // namespace shardline
