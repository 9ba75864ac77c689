// Submits a job to Kubernetes through kubectl, which knows every cluster's way to log in.
#include <iostream>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "absl/time/time.h"
#include "common/log.h"
#include "launcher/backend.h"
#include "launcher/k8s/k8s_manifests.h"
#include "launcher/k8s/k8s_state.h"
#include "launcher/process/tool.h"

namespace shardline {
namespace {

constexpr const char* kContextNote = "context";
constexpr const char* kNamespaceNote = "namespace";
// For the other Job to hear that one has ended, and to end by itself.
constexpr absl::Duration kFinishTime = absl::Seconds(20);
// The same where a Job would restart a pod after 10 s.
constexpr absl::Duration kFinishTimeIfRefused = absl::Seconds(4);
// Beyond the stop timeout, for pods to be removed.
constexpr absl::Duration kCleanUpTime = absl::Minutes(2);

// How much of a pod's log has been shown. The kubelet can start only at a whole second.
class LogCursor {
 public:
  std::vector<std::string> Flags() const {
    if (last_ == absl::InfinitePast()) return {"--timestamps"};
    return {"--timestamps",
            absl::FormatTime("--since-time=%Y-%m-%dT%H:%M:%SZ", last_, absl::UTCTimeZone())};
  }

  // `text` is what those flags gave.
  void ShowNewLines(std::string_view text) {
    const absl::Time second = absl::FromUnixSeconds(absl::ToUnixSeconds(last_));
    int64_t to_skip = lines_since_;
    for (std::string_view line : absl::StrSplit(text, '\n', absl::SkipEmpty())) {
      const std::pair<std::string_view, std::string_view> parts =
          absl::StrSplit(line, absl::MaxSplits(' ', 1));
      absl::Time time;
      if (!absl::ParseTime(absl::RFC3339_full, parts.first, &time, nullptr)) continue;
      if (time >= second && to_skip-- > 0) continue;
      if (absl::ToUnixSeconds(time) > absl::ToUnixSeconds(last_)) {
        last_ = time;
        lines_since_ = 0;
      }
      lines_since_ += absl::ToUnixSeconds(time) == absl::ToUnixSeconds(last_);
      std::cout << parts.second << '\n';
    }
    std::cout.flush();
  }

 private:
  // Within the latest second that has been seen, and how many lines of that second have been.
  absl::Time last_ = absl::InfinitePast();
  int64_t lines_since_ = 0;
};

class KubernetesControl : public JobControl {
 public:
  using JobControl::JobControl;

  absl::StatusOr<JobState> State() override {
    ASSIGN_OR_RETURN(const std::string list,
                     Kubectl({"get", "jobs,pods", Selector(), "--output=json"}));
    ASSIGN_OR_RETURN(last_, KubernetesState::Parse(list, LeadingRole(record().trainers)));
    return last_->job;
  }

  // The claim stays, as the checkpoints are on it.
  absl::Status Stop() override {
    const absl::Duration timeout = record().stop_timeout + kCleanUpTime;
    // Pods may need each other's names while they save.
    RETURN_IF_ERROR(
        Kubectl({"delete", "jobs", Selector(), "--cascade=foreground", "--wait=false"}).status());
    ASSIGN_OR_RETURN(const bool gone, PollUntil(timeout, [&]() -> absl::StatusOr<bool> {
                       ASSIGN_OR_RETURN(const std::string names,
                                        Kubectl({"get", "jobs,pods", Selector(), "--output=name"}));
                       return names.empty();
                     }));
    if (!gone) return Failure("the job's pods have not gone within ", timeout);
    last_.reset();
    return Kubectl({"delete", "services,secrets", Selector()}).status();
  }

  absl::Status ShowLog(const std::string& process) override {
    if (!last_) RETURN_IF_ERROR(State().status());
    if (!last_->pods.contains(process)) {
      return absl::NotFoundError(absl::StrCat("no pod has a log for ", process));
    }
    for (const std::string& pod : last_->pods.at(process)) {
      std::vector<std::string> arguments = cursors_[pod].Flags();
      arguments.insert(arguments.begin(), {"logs", pod});
      ASSIGN_OR_RETURN(const std::string text, Kubectl(arguments));
      cursors_[pod].ShowNewLines(text);
    }
    return absl::OkStatus();
  }

  // Suspending a Job removes the pods that still run, and keeps the logs of the others.
  absl::Status Finish() override {
    const absl::Duration patience = last_ && last_->refused ? kFinishTimeIfRefused : kFinishTime;
    RETURN_IF_ERROR(PollUntil(patience, [&]() -> absl::StatusOr<bool> {
                      RETURN_IF_ERROR(State().status());
                      return last_->unfinished.empty();
                    }).status());
    for (const std::string& name : last_->unfinished) {
      LogWarning("suspending ", name, ", which has outlived the rest of the job");
      RETURN_IF_ERROR(
          Kubectl({"patch", "job", name, R"(--patch={"spec":{"suspend":true}})"}).status());
    }
    return absl::OkStatus();
  }

 private:
  std::string Selector() const { return absl::StrCat("--selector=", kJobLabel, "=", record().id); }

  // In the cluster and namespace of the job, whichever are current by now.
  absl::StatusOr<std::string> Kubectl(std::vector<std::string> arguments) const {
    arguments.insert(arguments.begin(), {"kubectl", "--context=" + record().note(kContextNote),
                                         "--namespace=" + record().note(kNamespaceNote)});
    return RunTool({.command = arguments});
  }

  std::optional<KubernetesState> last_;
  std::map<std::string, LogCursor> cursors_;
};

std::unique_ptr<JobControl> Attach(const JobRecord& record) {
  return std::make_unique<KubernetesControl>(record);
}

absl::StatusOr<int> Launch(const JobSpec& job, const Signals& signals) {
  ASSIGN_OR_RETURN(const std::string manifests, KubernetesManifests(job, /*show_secrets=*/true));
  // Tried out first, so that a refusal leaves nothing behind. Not with `apply`, which would copy
  // the secrets into an annotation.
  std::vector<std::string> create = {"kubectl", "create", "--filename=-", "--validate=strict"};
  std::vector<std::string> trial = create;
  trial.insert(trial.end(),
               {"--dry-run=server", R"(--output=jsonpath={.metadata.namespace}{"\n"})"});
  ASSIGN_OR_RETURN(const std::string namespaces, RunTool({.command = trial, .input = manifests}));

  ASSIGN_OR_RETURN(const Timeouts timeouts, job.ReadTimeouts());
  JobRecord record = JobRecord::Of(job, timeouts);
  // Within a pod there is no context.
  std::string context = RunTool({.command = {"kubectl", "config", "current-context"}}).value_or("");
  absl::StripAsciiWhitespace(&context);
  record.notes = {{kContextNote, context},
                  {kNamespaceNote, namespaces.substr(0, namespaces.find('\n'))}};
  record.Save();
  RETURN_IF_ERROR(
      WithContext(RunTool({.command = create, .input = manifests, .show_warnings = true}).status(),
                  absl::StrCat("`shardline launch stop ", job.id, "` deletes what was created")));
  LogInfo("submitted ", job.Size(), " as job ", job.id, " in namespace ",
          record.note(kNamespaceNote));
  return Attend(job, *Attach(record), signals);
}

}  // namespace

const Backend kKubernetesBackend = {KubernetesManifests, Launch, Attach};

}  // namespace shardline
