#include "worker/run_identity.h"

#include <google/protobuf/util/message_differencer.h>

#include <algorithm>
#include <fstream>
#include <functional>

#include "checkpoint/checkpoint.h"
#include "common/random.h"
#include "rpc/shard.h"

namespace shardline::internal {
namespace {

constexpr const char* kRun = "run.id";
constexpr const char* kCommand = "run.command";

// How the run of `newer` differs from that of `older`, or nothing.
std::string Difference(const Checkpoint& older, const Checkpoint& newer) {
  const std::string command = older.setting(kCommand);
  if (!command.empty() && command != newer.setting(kCommand)) return "another command line";
  for (const proto::SavedTable& table : newer.manifest().tables()) {
    const auto same = [&](const proto::SavedTable& other) {
      return google::protobuf::util::MessageDifferencer::Equals(table.spec(), other.spec());
    };
    if (!table.spec().trainer_state() && std::ranges::none_of(older.manifest().tables(), same)) {
      return absl::StrCat("other settings for ", table.spec().name());
    }
  }
  return "";
}

}  // namespace

std::vector<std::string> OwnArguments() {
  std::ifstream file("/proc/self/cmdline");
  std::vector<std::string> arguments;
  std::string word;
  std::getline(file, word, '\0');
  while (std::getline(file, word, '\0')) arguments.push_back(word);
  return arguments;
}

uint64_t FingerprintOfCommand(const std::vector<std::string>& words) {
  uint64_t key = 0;
  for (const std::string& word : words) key = Key(key, Fingerprint(word));
  return key | 1;
}

void RunIdentity::NoteLoaded(const std::filesystem::path& checkpoint) {
  if (const absl::StatusOr<Checkpoint> opened = Checkpoint::Open(checkpoint); opened.ok())
    loaded_.insert(opened->setting(kRun));
}

SaveOptions RunIdentity::OptionsFor(const Cluster& cluster, uint64_t run, bool reuse) const {
  SaveOptions options{
      .settings = {{kRun, CheckpointId(run)}, {kCommand, CheckpointId(cluster.command)}},
      .job = cluster.job};
  if (!reuse) options.check_latest = std::bind_front(&RunIdentity::CheckMayBeLatest, this);
  return options;
}

absl::Status RunIdentity::CheckMayBeLatest(const std::filesystem::path& path) const {
  const absl::StatusOr<Checkpoint> latest = Checkpoint::Open(path.parent_path() / kLatest);
  if (!latest.ok() || loaded_.contains(latest->setting(kRun))) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Checkpoint saved, Checkpoint::Open(path));
  const std::string difference =
      latest->setting(kRun) == saved.setting(kRun) ? "" : Difference(*latest, saved);
  if (difference.empty()) return absl::OkStatus();
  return BadInput("saved ", path.string(), ", but not as `latest`, which is that of a run with ",
                  difference, "; save into another folder, or pass reuse=True");
}

}  // namespace shardline::internal
