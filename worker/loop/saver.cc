#include "worker/loop/saver.h"

#include <chrono>

#include "common/file.h"
#include "common/log.h"

namespace shardline {

namespace fs = std::filesystem;

constexpr std::string_view kLockFile = ".lock";

Saver::~Saver() {
  if (std::error_code ignored; lock_.valid())
    fs::remove(fs::path(options_.output) / kLockFile, ignored);
}

SaveOptions Saver::MakeOptions(bool whole) const {
  return bridge_.WithModel({.settings = record_.AddedTo(settings_),
                            .increments = whole ? 0 : options_.incremental_saves});
}

absl::Status Saver::Claim(bool restarted) {
  RETURN_IF_ERROR(bridge_.client().CheckCanSave(options_.output));
  absl::StatusOr<Descriptor> lock = LockFile(fs::path(options_.output) / kLockFile);
  if (absl::IsAlreadyExists(lock.status())) {
    return restarted ? absl::OkStatus()
                     : BadInput("another run is saving in ", options_.output,
                                "; give this one another --output");
  }
  ASSIGN_OR_RETURN(lock_, std::move(lock));
  for (const char* prefix : {".draft-", ".deleted-"}) RemoveStartingWith(options_.output, prefix);
  return absl::OkStatus();
}

absl::Status Saver::Start() {
  RETURN_IF_ERROR(Complete(/*wait=*/true));
  RETURN_IF_ERROR(bridge_.Flush());
  pending_ = bridge_.client().SaveAsync(options_.output, MakeOptions(/*whole=*/false));
  return absl::OkStatus();
}

absl::Status Saver::Complete(bool wait) {
  if (!pending_.valid() ||
      (!wait && pending_.wait_for(std::chrono::seconds(0)) != std::future_status::ready)) {
    return absl::OkStatus();
  }
  const absl::StatusOr<fs::path> path = pending_.get();
  // A pserver's restart has interrupted it.
  if (absl::IsFailedPrecondition(path.status())) {
    RETURN_IF_ERROR(bridge_.Flush());
    return Save(/*best=*/false, /*last=*/false).status();
  }
  return path.ok() ? Announce(*path, /*best=*/false) : path.status();
}

absl::StatusOr<fs::path> Saver::Save(bool best, bool last) {
  RETURN_IF_ERROR(Complete(/*wait=*/true));
  ASSIGN_OR_RETURN(fs::path path,
                   bridge_.client().Save(options_.output, MakeOptions(best || last)));
  RETURN_IF_ERROR(Announce(path, best));
  return path;
}

absl::Status Saver::Announce(const fs::path& path, bool best) const {
  if (best) RETURN_IF_ERROR(PointTo(path, kBest));
  // It would pass for this run's.
  const fs::path pointer = path.parent_path() / kBest;
  if (const absl::StatusOr<Checkpoint> other = Checkpoint::Open(pointer);
      other.ok() && RunRecord::IdOf(*other) != record_.id) {
    RETURN_IF_ERROR(RemovePointer(pointer));
  }
  LogInfo("saved ", path.string(), best ? ", the best so far" : "");
  if (options_.keep_checkpoints == 0) return absl::OkStatus();
  const absl::Status deleted =
      record_.DeleteOldCheckpoints(options_.output, options_.keep_checkpoints);
  if (!deleted.ok()) LogWarning(deleted.message());
  return absl::OkStatus();
}

}  // namespace shardline
