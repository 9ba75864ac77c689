#include "launcher/job/job_state.h"

#include <algorithm>
#include <array>
#include <utility>

#include "launcher/job/job.h"
#include "launcher/job/versioned_json.h"

namespace shardline {
namespace {

constexpr int kFormatVersion = 1;
constexpr std::array<std::string_view, 5> kPhaseNames = {"queued", "running", "succeeded", "failed",
                                                         "stopped"};

absl::StatusOr<JobState> FromJson(const nlohmann::json& json) {
  const std::string phase = json.at("state");
  const auto found = std::ranges::find(kPhaseNames, phase);
  if (found == kPhaseNames.end()) return BadInput("no job has the state '", phase, "'");
  JobState state{.phase = static_cast<JobState::Phase>(found - kPhaseNames.begin()),
                 .exit_code = json.value("exit_code", 0),
                 .detail = json.at("detail")};
  for (const nlohmann::json& process : json.at("processes")) {
    state.processes.push_back(
        {process.at("name"), process.at("host"), process.at("state"), process.at("restarts")});
  }
  return state;
}

}  // namespace

std::string_view PhaseName(JobState::Phase phase) { return kPhaseNames[static_cast<int>(phase)]; }

std::filesystem::path JobState::FileOf(const std::filesystem::path& log_dir, std::string_view id) {
  return log_dir / absl::StrCat(id, ".json");
}

absl::StatusOr<JobState> JobState::Read(const std::filesystem::path& path) {
  return ReadVersionedJson<JobState>(path, kFormatVersion, FromJson);
}

absl::Status JobState::Write(const std::filesystem::path& path) const {
  return WriteVersionedJson(path, kFormatVersion, ToJson());
}

nlohmann::ordered_json JobState::ToJson() const {
  nlohmann::ordered_json json = {{"state", PhaseName(phase)}, {"detail", detail}};
  if (ended()) json["exit_code"] = exit_code;
  json["processes"] = nlohmann::ordered_json::array();
  for (const Process& process : processes) {
    json["processes"].push_back({{"name", process.name},
                                 {"host", process.host},
                                 {"state", process.state},
                                 {"restarts", process.restarts}});
  }
  return json;
}

void JobState::End(int code, std::string cause) {
  phase = code == 0 ? Phase::kSucceeded : Phase::kFailed;
  exit_code = code;
  detail = std::move(cause);
}

void JobState::EndAsStopped(int signal, std::string cause) {
  End(kExitBySignal + signal, std::move(cause));
  phase = Phase::kStopped;
}

}  // namespace shardline
