// A file of checksummed records that only grows. docs/recovery.md has the format.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "common/file.h"
#include "common/mutex.h"

namespace shardline {

// Thread-safe. After one failure every call fails, so no record follows a broken one.
class RecordWriter {
 public:
  static absl::StatusOr<std::shared_ptr<RecordWriter>> Create(const std::filesystem::path& path);

  // Adds one record, made of `head` and `rest`, which from then on survives this process. Returns
  // the file's new size.
  absl::StatusOr<int64_t> Append(std::string_view head,
                                 std::span<const std::string_view> rest = {});

  // Waits until the first `size` bytes are on storage. Callers that wait together share one sync.
  absl::Status Sync(int64_t size);

 private:
  OutputFile file_;
  Mutex sync_mutex_ ABSL_ACQUIRED_BEFORE(mutex_);
  int64_t synced_ ABSL_GUARDED_BY(sync_mutex_) = 0;
  Mutex mutex_;
  int64_t size_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);
};

// Visits each record. One that the writer did not finish is passed over; damage is an error.
absl::Status ReadRecords(const std::filesystem::path& path,
                         absl::FunctionRef<absl::Status(std::string_view)> visit);

}  // namespace shardline
