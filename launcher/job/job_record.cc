#include "launcher/job/job_record.h"

#include <algorithm>
#include <functional>
#include <system_error>

#include "absl/strings/escaping.h"
#include "absl/time/clock.h"
#include "common/log.h"
#include "launcher/job/versioned_json.h"

namespace shardline {
namespace {

namespace fs = std::filesystem;

constexpr int kFormatVersion = 1;

absl::StatusOr<fs::path> RecordFolder() {
  const Environment environment = CurrentEnvironment();
  const Variable base = Variables(environment).Peek({"XDG_STATE_HOME", "HOME"});
  if (!base.set()) return BadInput("neither XDG_STATE_HOME nor HOME is set");
  return fs::path(base.value) / (base.name == "HOME" ? ".local/state" : "") / "shardline/jobs";
}

// Names and paths are any bytes, and JSON holds only UTF-8, so they are stored with C's escapes.
std::string Unescaped(const std::string& text) {
  std::string bytes;
  return absl::CUnescape(text, &bytes) ? bytes : text;
}

absl::StatusOr<JobRecord> Read(const fs::path& path) {
  return ReadVersionedJson<JobRecord>(path, kFormatVersion, [](const nlohmann::json& json) {
    return JobRecord{.id = json.at("id"),
                     .name = Unescaped(json.at("name")),
                     .backend = json.at("backend"),
                     .launched = absl::FromUnixMillis(json.at("launched_ms")),
                     .servers = json.at("servers"),
                     .trainers = json.at("trainers"),
                     .log_dir = Unescaped(json.at("log_dir")),
                     .stop_timeout = absl::Seconds(json.at("stop_seconds").get<double>()),
                     .notes = json.at("notes")};
  });
}

absl::Status Write(const JobRecord& record) {
  ASSIGN_OR_RETURN(const fs::path folder, RecordFolder());
  RETURN_IF_ERROR(CreateFolder(folder));
  return WriteVersionedJson(folder / (record.id + ".json"), kFormatVersion,
                            {{"id", record.id},
                             {"name", absl::CEscape(record.name)},
                             {"backend", record.backend},
                             {"launched_ms", absl::ToUnixMillis(record.launched)},
                             {"servers", record.servers},
                             {"trainers", record.trainers},
                             {"log_dir", absl::CEscape(record.log_dir.string())},
                             {"stop_seconds", absl::ToDoubleSeconds(record.stop_timeout)},
                             {"notes", record.notes}});
}

}  // namespace

JobRecord JobRecord::Of(const JobSpec& job, const Timeouts& timeouts) {
  return {.id = job.id,
          .name = job.name,
          .backend = job.backend,
          .launched = absl::Now(),
          .servers = job.servers,
          .trainers = job.trainers,
          .log_dir = fs::absolute(job.log_dir),
          .stop_timeout = timeouts.stop};
}

std::vector<JobRecord> JobRecord::List() {
  std::vector<JobRecord> records;
  std::error_code absent;
  for (const auto& entry : fs::directory_iterator(RecordFolder().value_or(""), absent)) {
    if (entry.path().extension() != ".json") continue;
    if (absl::StatusOr<JobRecord> record = Read(entry.path()); record.ok()) {
      records.push_back(*std::move(record));
    }
  }
  std::ranges::sort(records, std::greater(), &JobRecord::launched);
  return records;
}

absl::StatusOr<JobRecord> JobRecord::WithId(std::string_view id) {
  ASSIGN_OR_RETURN(const fs::path folder, RecordFolder());
  const fs::path path = folder / absl::StrCat(id, ".json");
  if (path.parent_path() == folder && IsFile(path)) return Read(path);
  return absl::NotFoundError(absl::StrCat("there is no job '", id, "' in ", folder.string()));
}

absl::StatusOr<JobRecord> JobRecord::Find(std::string_view job) {
  absl::StatusOr<JobRecord> exact = WithId(job);
  if (!absl::IsNotFound(exact.status())) return exact;
  for (const JobRecord& record : List()) {
    if (!job.empty() && (record.name == job || record.note(kSlurmJobNote) == job)) return record;
  }
  return BadInput(exact.status().message(), "; `shardline launch status` lists them");
}

void JobRecord::Save() const {
  const absl::Status saved = Write(*this);
  if (!saved.ok()) LogWarning(saved.message(), "; `launch status` will not find this job");
}

void JobRecord::Delete() const {
  const absl::StatusOr<fs::path> folder = RecordFolder();
  std::error_code absent;
  if (folder.ok()) fs::remove(*folder / fs::path(id + ".json").filename(), absent);
}

std::string JobRecord::note(const std::string& key) const {
  return notes.contains(key) ? notes.at(key) : "";
}

}  // namespace shardline
