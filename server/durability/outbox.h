#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "common/mutex.h"
#include "proto/replication.pb.h"
#include "server/coordination/waiter.h"
#include "server/table/incoming_push.h"

namespace shardline {

// The notes that still hold, by key.
using Notes = std::map<std::string, proto::Note>;

// Adds a note, or with an empty one erases that of its key.
void Keep(const proto::Note& note, Notes& notes);

// All that a pserver would need to take another's place.
struct Share {
  Notes notes;
  TableList tables;
  // The last push of each trainer.
  std::vector<int64_t> steps;
  // How many changes it has had.
  int64_t position = 0;
};

// The changes to a pserver's share, from when they are made until the next pserver holds them too.
// No answer may leave the pserver before that. Until it is opened, as in a job without replicas, it
// keeps nothing and holds up nobody. Thread-safe.
class Outbox {
 public:
  // Goes on from the notes and the position of `share`. `holder` names the next pserver.
  void Open(const Share& share, std::string holder, absl::Duration timeout);
  bool is_open() const { return open_; }

  // Changes to the tables must be added in the order in which they are applied.
  void Add(const proto::Note& note);
  void Add(const IncomingPush& push);
  void Add(const proto::Change::Eviction& eviction);
  // The tables have been replaced, so the next pserver needs the whole share again.
  void AddWhole();

  int64_t position();
  // Answers when the next pserver holds the changes up to `position`, and has promised lately
  // enough that no other process has taken this one's place.
  Poll Confirm(int64_t position, const Waiter& waiter);
  bool backed_up();
  // These are for RowsReply.era, which is to be read after Confirm, and for RowsRequest.era.
  uint64_t era();
  bool Knows(uint64_t era);

  // Makes waiting and later calls of Confirm return `cause`.
  void Abort(const absl::Status& cause);

  // The rest are for the connection to the next pserver.
  void BeginEra();
  // Whether it has all changes after `position`.
  bool HasAfter(int64_t position);
  // Waits until then for the change after `position`. It is `begin` where AddWhole was called.
  std::optional<proto::Change> Next(int64_t position, Deadline deadline);
  Notes notes();
  // The notes and the position, as of one moment. It also ends the promise.
  Share BeginWhole();
  void NoteHeld(int64_t position, Deadline promised_until);

 private:
  void Append(proto::Change change) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void AppendNote(const proto::Note& note) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  std::atomic<bool> open_ = false;
  Monitor mutex_;
  std::string holder_ ABSL_GUARDED_BY(mutex_);
  absl::Duration timeout_ ABSL_GUARDED_BY(mutex_);
  Notes notes_ ABSL_GUARDED_BY(mutex_);
  // The changes after `held_`.
  std::deque<proto::Change> changes_ ABSL_GUARDED_BY(mutex_);
  int64_t held_ ABSL_GUARDED_BY(mutex_) = 0;
  Deadline promised_until_ ABSL_GUARDED_BY(mutex_);
  // By position.
  Waiters waiters_ ABSL_GUARDED_BY(mutex_);
  std::set<uint64_t> eras_ ABSL_GUARDED_BY(mutex_);
  // The last that the next pserver holds.
  uint64_t era_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace shardline
