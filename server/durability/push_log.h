// The files of a journal that hold pushes. They are numbered, and a new one, called a segment,
// begins with each process and at each checkpoint.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>

#include "absl/functional/function_ref.h"
#include "server/durability/record_file.h"
#include "server/table/incoming_push.h"

namespace shardline {

struct LogSegment {
  // Creates the one after the last in `folder`.
  static absl::StatusOr<LogSegment> Begin(const std::filesystem::path& folder);

  // Returns the size for `file->Sync`.
  absl::StatusOr<int64_t> Append(const IncomingPush& push) const;

  int64_t number = 0;
  std::shared_ptr<RecordWriter> file;
};

// Visits the pushes of segment `first` and all later ones.
absl::Status ReplayPushes(
    const std::filesystem::path& folder, int64_t first,
    absl::FunctionRef<absl::Status(const proto::PushHeader&, const Buffer& payload)> visit);

void DeleteSegmentsBefore(const std::filesystem::path& folder, int64_t number);

}  // namespace shardline
