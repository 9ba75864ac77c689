#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "common/mutex.h"
#include "proto/journal.pb.h"
#include "server/durability/outbox.h"
#include "server/durability/push_log.h"

namespace shardline {

proto::Note NewNote(std::string_view key);

// Tells the user what a pserver gives up by going on without a journal.
void WarnOfNoJournal(const absl::Status& cause);

// What a pserver writes down so that a new process can take its place: notes on its members, tables
// and last checkpoint, and pushes since that checkpoint. Until it is opened it writes nothing.
//
// With the push log it has every push, syncs what it writes, and reports a failure to write.
// Without, it has only first values, and on a failure deletes itself with a warning. With
// replicas it stays closed, and notes and pushes go to its outbox instead. Thread-safe.
class Journal {
 public:
  // For a push that has been recorded: the files to sync, each with the size that it had then.
  using Receipt = std::vector<std::pair<std::shared_ptr<RecordWriter>, int64_t>>;

  static constexpr std::string_view kLockFile = "lock";

  static bool ExistsIn(const std::filesystem::path& folder);
  // In the order of their keys.
  static absl::StatusOr<std::vector<proto::Note>> ReadNotes(const std::filesystem::path& folder);

  // Begins with `notes` and a new segment, in a folder that exists.
  absl::Status Open(const std::filesystem::path& folder, bool log_pushes,
                    const std::vector<proto::Note>& notes);
  // Writes nothing more.
  void Close();
  // For a failure to write into its folder. A journal without the log is given up, and the job goes
  // on.
  absl::Status NoteFailure(const absl::Status& cause);
  // Empties `folder`, but for its lock, so that if this is cut short no journal is found there.
  static void Clear(const std::filesystem::path& folder);

  absl::Status Write(const proto::Note& note);
  // Leaves the wait for storage to the next push.
  absl::Status WriteLazily(const proto::Note& note);

  // Call before a push is applied, and Sync before it is acknowledged.
  absl::StatusOr<Receipt> Record(const IncomingPush& push);
  static absl::Status Sync(const Receipt& receipt);

  // Returns the number of the segment that later pushes go into.
  absl::StatusOr<int64_t> BeginSegment();
  // Deletes the segments before that one, and the journal's own checkpoints but for `base`.
  void TrimTo(int64_t segment, const std::filesystem::path& base);

  // Empty unless it is open.
  std::filesystem::path folder();
  bool logs_pushes();
  Outbox& outbox() { return outbox_; }

 private:
  absl::Status Append(const proto::Note& note, bool sync) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status RewriteNotes() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status NextSegment() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Returns what the outcome of a write means to the caller.
  absl::Status Tolerate(const absl::Status& outcome) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Outbox outbox_;
  Mutex mutex_;
  bool open_ ABSL_GUARDED_BY(mutex_) = false;
  std::filesystem::path folder_ ABSL_GUARDED_BY(mutex_);
  bool log_pushes_ ABSL_GUARDED_BY(mutex_) = false;
  // Those that still hold, serialised, by key.
  std::map<std::string, std::string> notes_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<RecordWriter> notes_file_ ABSL_GUARDED_BY(mutex_);
  int64_t notes_size_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t rewrite_at_ ABSL_GUARDED_BY(mutex_) = 0;
  LogSegment segment_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace shardline
