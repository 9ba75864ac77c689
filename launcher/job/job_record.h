#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "launcher/job/job.h"

namespace shardline {

// What a later command needs to find a job. Records are files in the user's state folder, and hold
// no secrets.
struct JobRecord {
  static JobRecord Of(const JobSpec& job, const Timeouts& timeouts);

  // Newest first. Those that cannot be read are passed over.
  static std::vector<JobRecord> List();
  static absl::StatusOr<JobRecord> WithId(std::string_view id);
  // By id, or else the newest that has that name or Slurm job number.
  static absl::StatusOr<JobRecord> Find(std::string_view job);

  // Only warns if it cannot, as the job can do without.
  void Save() const;
  void Delete() const;

  // Empty if the back end has not noted `key`.
  std::string note(const std::string& key) const;

  std::string id;
  std::string name;
  std::string backend;
  absl::Time launched;
  int servers = 0;
  int trainers = 0;
  std::filesystem::path log_dir;
  absl::Duration stop_timeout;
  // The back end's own.
  std::map<std::string, std::string> notes;
};

inline constexpr const char* kSlurmJobNote = "slurm_job";

}  // namespace shardline
