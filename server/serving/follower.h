#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <utility>

#include "common/mutex.h"
#include "proto/lookup.pb.h"
#include "proto/status.pb.h"
#include "server/serving/served_table.h"

namespace shardline {

// A pserver's part of one checkpoint's sparse tables.
struct ServedCheckpoint {
  lookup::Version version;
  std::map<std::string, std::shared_ptr<const ServedTable>> tables;
};

// Keeps in memory the checkpoint that a path stands for, which may be another one at any time. Only
// one thread may call Poll. The rest is thread-safe.
class Follower {
 public:
  Follower(std::filesystem::path path, ShardPlace place) : path_(std::move(path)), place_(place) {}

  // Takes up the checkpoint if it is new. One that cannot be read is reported, and tried again now
  // and then, as it may be arriving from elsewhere.
  void Poll();

  // Null until there is one. It never changes, so a lookup sees one version throughout.
  std::shared_ptr<const ServedCheckpoint> current() const;
  proto::ShardStatus::Serving status() const;
  ShardPlace place() const { return place_; }

 private:
  // A checkpoint's folder and the time of its manifest, as a name may be used again.
  using Identity = std::pair<std::filesystem::path, std::filesystem::file_time_type>;

  absl::Status Take(const std::filesystem::path& folder);
  void FallBack();
  void Compact();
  void Publish(ServedCheckpoint next);

  const std::filesystem::path path_;
  const ShardPlace place_;
  // The last that was tried, and if that failed, when to try it again.
  Identity tried_;
  Deadline retry_at_ = Deadline::max();
  absl::Duration pause_;

  mutable Mutex mutex_;
  std::shared_ptr<const ServedCheckpoint> current_ ABSL_GUARDED_BY(mutex_);
  proto::ShardStatus::Serving status_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace shardline
