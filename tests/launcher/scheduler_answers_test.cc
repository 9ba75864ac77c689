// Answers that the schedulers in `tools/test --cluster` cannot easily be made to give.
#include "absl/strings/str_join.h"
#include "absl/strings/substitute.h"
#include "launcher/k8s/k8s_state.h"
#include "launcher/slurm/slurm_job.h"
#include "tests/matchers.h"

namespace shardline {
namespace {

using Phase = JobState::Phase;
using testing::ElementsAre;
using testing::HasSubstr;

std::string Job(std::string_view role, std::string_view condition) {
  return absl::Substitute(
      R"({"kind": "Job", "metadata": {"name": "$0", "labels": {"shardline/role": "$0"}},
          "status": {"conditions": [{"type": "$1", "status": "True", "message": "$1"}]}})",
      role, condition);
}

std::string Pod(std::string_view role, int index, int failures, std::string_view state) {
  return absl::Substitute(
      R"({"kind": "Pod", "status": {"containerStatuses": [{"state": $3}]},
          "metadata": {"name": "$0-$1-$2", "labels": {"shardline/role": "$0"}, "annotations": {
            "batch.kubernetes.io/job-completion-index": "$1",
            "batch.kubernetes.io/job-index-failure-count": "$2"}}})",
      role, index, failures, state);
}

std::string Ended(int code, int second, std::string_view reason = "Error") {
  return absl::Substitute(
      R"({"terminated": {"exitCode": $0, "finishedAt": "2030-01-01T00:00:0$1Z", "reason": "$2"}})",
      code, second, reason);
}

KubernetesState Parse(const std::vector<std::string>& items) {
  return KubernetesState::Parse(absl::StrCat(R"({"items": [)", absl::StrJoin(items, ","), "]}"))
      .value();
}

TEST(KubernetesState, TheCauseIsTheFirstFailureThatWasNotTriedAgain) {
  const KubernetesState state =
      Parse({Job("pserver", "Failed"), Job("trainer", "FailureTarget"),
             Pod("pserver", 0, 0, Ended(1, 5)), Pod("trainer", 0, 1, Ended(143, 6)),
             Pod("trainer", 0, 0, Ended(9, 1)), Pod("trainer", 1, 0, Ended(137, 5, "OOMKilled"))});
  EXPECT_EQ(state.job.phase, Phase::kFailed);
  EXPECT_EQ(state.job.exit_code, 137);
  EXPECT_THAT(state.job.detail, HasSubstr("trainer 1 exited with code 137, out of memory"));
  EXPECT_THAT(state.pods.at("trainer.0"), ElementsAre("trainer-0-0", "trainer-0-1"));
  EXPECT_THAT(state.unfinished, ElementsAre("trainer"));
}

TEST(KubernetesState, AJobWhoseImageIsMissingIsQueuedAndSaysSo) {
  const KubernetesState state = Parse(
      {Job("trainer", ""), Pod("trainer", 0, 0, R"({"waiting": {"reason": "ImagePullBackOff"}})")});
  EXPECT_EQ(state.job.phase, Phase::kQueued);
  EXPECT_EQ(state.job.detail, "trainer.0 waits: ImagePullBackOff");
}

TEST(KubernetesState, AFailedJobWhosePodsAreGoneIsStillAFailure) {
  EXPECT_EQ(Parse({Job("trainer", "Failed")}).job.exit_code, 1);
  EXPECT_FALSE(KubernetesState::Parse("<html>").ok());
}

TEST(SlurmJob, AHeterogeneousJobLastsAsLongAsItsLastPart) {
  const SlurmJob job = SlurmJob::Parse(R"(JobId=5 HetJobId=5 JobName=a-1
   JobState=FAILED Reason=None Dependency=(null)
   Requeue=1 Restarts=0 ExitCode=0:9
   WorkDir=/a JobState=RUNNING ExitCode=0:0

JobId=6 HetJobId=5 JobName=a-1
   JobState=COMPLETING Reason=None Dependency=(null)
   PreemptEligibleTime=2030-01-01T00:00:00 PreemptTime=2030-01-01T00:00:09
)")
                           .value();
  EXPECT_EQ(std::tie(job.name, job.state, job.reason, job.exit_code, job.preempted),
            std::make_tuple("a-1", "COMPLETING", "", 137, true));
  EXPECT_FALSE(SlurmJob::Parse("No jobs in the system").ok());
}

}  // namespace
}  // namespace shardline
