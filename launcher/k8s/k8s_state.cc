#include "launcher/k8s/k8s_state.h"

#include <algorithm>
#include <csignal>
#include <optional>
#include <tuple>

#include "absl/strings/numbers.h"
#include "common/status.h"
#include "launcher/job/job.h"
#include "launcher/k8s/k8s_manifests.h"
#include "nlohmann/json.hpp"

namespace shardline {
namespace {

using Json = nlohmann::json;

// The value at a JSON pointer, or an empty one.
template <typename T = std::string>
T At(const Json& object, const char* pointer) {
  return object.value(Json::json_pointer(pointer), T());
}

std::string RoleOf(const Json& object) { return object.at("metadata").at("labels").at(kRoleLabel); }

int Annotation(const Json& pod, const char* name) {
  const Json annotations = pod.at("metadata").value("annotations", Json::object());
  int number = 0;
  return absl::SimpleAtoi(annotations.value(name, ""), &number) ? number : 0;
}

// Null unless the condition has this status.
Json Condition(const Json& object, std::string_view type, std::string_view status = "True") {
  for (const Json& condition : At<Json>(object, "/status/conditions")) {
    if (At(condition, "/type") == type && At(condition, "/status") == status) return condition;
  }
  return nullptr;
}

struct Pod {
  explicit Pod(const Json& json)
      : name(At(json, "/metadata/name")),
        role(RoleOf(json)),
        index(Annotation(json, kIndexAnnotation)),
        restarts(Annotation(json, kFailuresAnnotation)),
        node(At(json, "/spec/nodeName")),
        deleted(json.at("metadata").contains("deletionTimestamp")) {
    const Json state = At<Json>(json, "/status/containerStatuses/0/state");
    const Json unscheduled = Condition(json, "PodScheduled", "False");
    started = state.contains("running") || state.contains("terminated");
    if (state.contains("terminated")) {
      exit_code = At<int>(state, "/terminated/exitCode");
      finished_at = At(state, "/terminated/finishedAt");
      words = absl::StrCat("exited with code ", *exit_code);
      if (At(state, "/terminated/reason") == "OOMKilled") words += ", out of memory";
    } else if (state.contains("waiting")) {
      words = absl::StrCat("waits: ", At(state, "/waiting/reason"));
    } else if (!unscheduled.is_null()) {
      words = absl::StrCat("waits: ", At(unscheduled, "/message"));
    } else {
      words = started ? "running" : "waits for a node";
    }
  }

  std::string key() const { return absl::StrCat(role, ".", index); }

  std::string name;
  std::string role;
  int index;
  int restarts;
  std::string node;
  bool deleted;
  bool started = false;
  std::optional<int> exit_code;
  // In a form that sorts by time.
  std::string finished_at;
  std::string words;
};

// Times are in whole seconds, and 1 is the code of those that only heard of a failure.
void EndAsFailed(std::vector<Pod> latest, const std::string& fallback, JobState& state) {
  std::erase_if(latest,
                [](const Pod& pod) { return pod.deleted || pod.exit_code.value_or(0) == 0; });
  if (latest.empty()) return state.End(1, fallback);
  const Pod& first = *std::ranges::min_element(
      latest, {}, [](const Pod& pod) { return std::tuple(pod.finished_at, pod.exit_code == 1); });
  state.End(*first.exit_code, absl::StrCat(first.role, " ", first.index, " ", first.words,
                                           "; its pod is ", first.name));
}

KubernetesState Read(const Json& items, Role lead) {
  KubernetesState state;
  std::vector<Pod> pods;
  std::optional<std::string> failure;
  bool has_lead = false;
  bool trained = false;
  for (const Json& item : items) {
    if (item.at("kind") == "Pod") {
      pods.emplace_back(item);
      continue;
    }
    const Json failed = Condition(item, "Failed");
    const bool complete = !Condition(item, "Complete").is_null();
    const bool leads = RoleOf(item) == RoleName(lead);
    has_lead |= leads && !item.at("metadata").contains("deletionTimestamp");
    trained |= leads && complete;
    if (!failed.is_null()) failure = At(failed, "/message");
    if (failed.is_null() && !complete) state.unfinished.push_back(At(item, "/metadata/name"));
  }

  std::ranges::sort(pods, {},
                    [](const Pod& pod) { return std::tie(pod.role, pod.index, pod.restarts); });
  std::vector<Pod> latest;
  for (const Pod& pod : pods) {
    if (!latest.empty() && latest.back().key() == pod.key()) latest.pop_back();
    latest.push_back(pod);
    if (pod.started) state.pods[pod.key()].push_back(pod.name);
  }
  JobState& job = state.job;
  for (const Pod& pod : latest) {
    job.processes.push_back({pod.key(), pod.node, pod.words, pod.restarts});
    if (job.detail.empty() && !pod.started) job.detail = absl::StrCat(pod.key(), " ", pod.words);
  }
  // It would only be refused again.
  const auto refused = std::ranges::find_if(
      pods, [](const Pod& pod) { return !pod.deleted && pod.exit_code == ExitCode(BadInput()); });
  state.refused = refused != pods.end() && !trained;
  if (state.refused) {
    EndAsFailed({*refused}, "", job);
  } else if (failure) {
    EndAsFailed(latest, *failure, job);
  } else if (trained) {
    job.End(0);
  } else if (!has_lead && pods.empty()) {
    job.EndAsStopped(SIGTERM, "its objects have been deleted");
  } else if (!state.pods.empty()) {
    job.phase = JobState::Phase::kRunning;
  } else if (pods.empty()) {
    job.detail = "it has no pods yet; if that lasts, `kubectl describe jobs` says why";
  }
  return state;
}

}  // namespace

absl::StatusOr<KubernetesState> KubernetesState::Parse(std::string_view list, Role lead) {
  try {
    return Read(Json::parse(list).at("items"), lead);
  } catch (const Json::exception& error) {
    return Failure("cannot understand kubectl's list of Jobs and pods: ", error.what());
  }
}

}  // namespace shardline
