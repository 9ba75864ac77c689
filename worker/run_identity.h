#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <vector>

#include "worker/client/client.h"

namespace shardline::internal {

// This process's, without the program, which may be found by another path.
std::vector<std::string> OwnArguments();
// For Cluster::command.
uint64_t FingerprintOfCommand(const std::vector<std::string>& words);

// Keeps a program from taking over a folder in which a different run has saved.
class RunIdentity {
 public:
  // The run now goes on from this checkpoint, and so may follow it as `latest`.
  void NoteLoaded(const std::filesystem::path& checkpoint);

  // For a checkpoint of `run`. Unless `reuse`, it does not replace as `latest` that of a run with
  // other tables or another command line. The result must not outlive this object.
  SaveOptions OptionsFor(const Cluster& cluster, uint64_t run, bool reuse) const;

 private:
  absl::Status CheckMayBeLatest(const std::filesystem::path& path) const;

  // Of the runs whose checkpoints have been loaded.
  std::set<std::string> loaded_;
};

}  // namespace shardline::internal
