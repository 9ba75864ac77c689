#include "launcher/slurm/slurm_allocation.h"

#include <algorithm>
#include <csignal>
#include <functional>
#include <map>
#include <sstream>

#include "absl/strings/match.h"
#include "common/file.h"
#include "common/log.h"
#include "launcher/process/plan.h"
#include "launcher/process/supervisor.h"
#include "launcher/process/tool.h"
#include "launcher/slurm/slurm_job.h"
#include "launcher/slurm/slurm_script.h"
#include "launcher/slurm/slurm_variables.h"

namespace shardline {
namespace {

// Each task gives its number, its node and three ports that are free there. The ports are below
// those that the kernel hands out, no two tasks try the same one, and jobs begin far apart.
constexpr const char* kProbe = R"sh(
port=$((20000 + SLURM_JOB_ID * 257 % 8000 + SLURM_PROCID))
free=()
while ((${#free[@]} < 3)); do
  grep -qs ":$(printf %04X $port) " /proc/net/tcp /proc/net/tcp6 || free+=("$port")
  port=$((port + SLURM_STEP_NUM_TASKS))
done
echo "$SLURM_PROCID $SLURMD_NODENAME ${free[*]}"
)sh";

struct Task {
  std::string node;
  int port = 0;
  int second_port = 0;
  int closed_port = 0;
  int component = 0;
};

class Allocation {
 public:
  explicit Allocation(const JobSpec& job)
      : job_(job),
        components_(SlurmComponents(job)),
        environment_(StepEnvironment(job.inherited)) {}

  // The plan must not outlive this object.
  absl::StatusOr<Plan> MakePlan() {
    for (int component = 0; component < std::ssize(components_); ++component) {
      RETURN_IF_ERROR(Probe(component, tasks_));
    }
    addresses_ = NodeAddresses();
    std::vector<Task> tasks = tasks_;
    tasks.erase(tasks.begin() + job_.servers, tasks.begin() + job_.servers + components_[0].spares);
    // Trainers that share a node get neighbouring ranks.
    std::ranges::stable_sort(tasks.begin() + job_.servers, tasks.end(), {}, &Task::node);
    std::vector<Place> places;
    for (const Task& task : tasks) {
      places.push_back(
          {.port = task.port,
           .master_port = task.second_port,
           .closed_port = components_[task.component].outlives_nodes ? task.closed_port : 0});
      PutOn(task, places.back());
    }
    ASSIGN_OR_RETURN(Plan plan, Plan::Create(job_, places));
    plan.carrier_environment = environment_;
    plan.replace_host = std::bind_front(&Allocation::ReplaceNode, this);
    return plan;
  }

 private:
  // Puts `place` on the node of `task`, at the ports that it has. No other task has those.
  void PutOn(const Task& task, Place& place) const {
    const auto address = addresses_.find(task.node);
    place.host = task.node;
    place.address = address == addresses_.end() ? task.node : address->second;
    place.carrier = Carrier(task);
  }

  // Takes the node of the same component that keeps most copies apart, and of those the emptiest.
  bool ReplaceNode(const std::string& lost, std::vector<Place>& places) {
    const auto own = std::ranges::find(tasks_, lost, &Task::node);
    if (own == tasks_.end() || !components_[own->component].outlives_nodes) return false;
    std::map<std::pair<int, int64_t>, std::vector<Place>> choices;
    for (const Task& task : tasks_) {
      if (task.component != own->component || task.node == lost) continue;
      std::vector<Place> moved = places;
      for (Place& place : moved) {
        if (place.host == lost) PutOn(task, place);
      }
      choices.try_emplace({CountCopiesTogether(moved, job_.servers),
                           std::ranges::count(places, task.node, &Place::host)},
                          moved);
    }
    if (choices.empty()) return false;
    places = choices.begin()->second;
    std::erase_if(tasks_, [&](const Task& task) { return task.node == lost; });
    return true;
  }

  std::vector<std::string> Srun(int component, std::vector<std::string> arguments) const {
    if (components_.size() > 1) {
      arguments.insert(arguments.begin(), absl::StrCat("--het-group=", component));
    }
    arguments.insert(arguments.begin(), {"srun", "--export=ALL", "--mpi=none"});
    return arguments;
  }

  // Slurm deals the tasks out in turn, which spreads the first ones, the pservers, over the nodes.
  absl::Status Probe(int component, std::vector<Task>& tasks) const {
    const int count = components_[component].tasks;
    ASSIGN_OR_RETURN(const Timeouts timeouts, job_.ReadTimeouts());
    ASSIGN_OR_RETURN(
        const std::string answer,
        RunTool({.command = Srun(component,
                                 {absl::StrCat("--ntasks=", count),
                                  absl::StrCat("--cpus-per-task=",
                                               std::max(components_[component].resources.cpus, 1)),
                                  "--distribution=cyclic", "--mem=0", "bash", "-c", kProbe}),
                 .environment = ProbeEnvironment(job_.inherited),
                 .timeout = timeouts.start}));
    std::map<int, Task> by_number;
    std::istringstream lines(answer);
    for (std::string line; std::getline(lines, line);) {
      int number = 0;
      Task task{.component = component};
      if (std::istringstream(line) >> number >> task.node >> task.port >> task.second_port >>
          task.closed_port)
        by_number[number] = task;
    }
    if (std::ssize(by_number) != count) {
      return Failure("srun was to start ", count, " tasks, and they said: ", answer);
    }
    for (const auto& [number, task] : by_number) tasks.push_back(task);
    return absl::OkStatus();
  }

  // Empty where a cluster keeps that to itself; a node's name is nearly always its host's.
  static std::map<std::string, std::string> NodeAddresses() {
    std::istringstream words(
        RunTool({.command = {"sinfo", "--all", "--noheader", "--Node", "--format=%N %o"}})
            .value_or(""));
    std::map<std::string, std::string> addresses;
    for (std::string node; words >> node;) words >> addresses[node];
    return addresses;
  }

  // Steps overlap, as one that asked for exactly its share could wait for ever where Slurm rounds
  // shares up to whole cores. Each sees all of the job's GPUs on its node, as NCCL likes to.
  std::vector<std::string> Carrier(const Task& task) const {
    std::vector<std::string> command =
        Srun(task.component, {"--nodes=1", "--ntasks=1", "--nodelist=" + task.node, "--overlap",
                              "--whole", "--mem=0", "--quiet"});
    const auto neighbours = std::ranges::count_if(tasks_, [&](const Task& other) {
      return other.node == task.node && other.component == task.component;
    });
    if (const int gpus = components_[task.component].resources.gpus; gpus > 0) {
      command.push_back(absl::StrCat("--gpus=", gpus * neighbours));
    }
    command.emplace_back("bash");
    return command;
  }

  const JobSpec& job_;
  const std::vector<SlurmComponent> components_;
  const Environment environment_;
  // Those on nodes that are not lost, with the spares.
  std::vector<Task> tasks_;
  std::map<std::string, std::string> addresses_;
};

// In a time of grace Slurm sends SIGTERM to the steps alone. They save and end well, and if this
// script did too, the job would count as complete.
absl::Status RequeueIfPreempted(const JobSpec& job, const std::string& number, JobState& state) {
  ASSIGN_OR_RETURN(const std::optional<SlurmJob> slurm, SlurmJob::Ask(number));
  if (!slurm || !slurm->preempted) return absl::OkStatus();
  state.EndAsStopped(SIGTERM, "it was pre-empted");
  RETURN_IF_ERROR(state.Write(JobState::FileOf(job.log_dir, job.id)));
  // In any other state Slurm has decided already, or someone has cancelled it.
  if (slurm->state != "RUNNING") return absl::OkStatus();
  LogInfo("the job has been pre-empted; requeueing it");
  return RunTool({.command = {"scontrol", "requeue", number}}).status();
}

}  // namespace

absl::StatusOr<int> RunInSlurmAllocation(const JobSpec& job, const Signals& signals) {
  const Variables variables(job.inherited);
  const Variable number = variables.Peek({"SLURM_JOB_ID"});
  if (!number.set()) return number.Error("--in_allocation is for a batch script or salloc");
  RETURN_IF_ERROR(CreateFolder(job.log_dir));
  Allocation allocation(job);
  ASSIGN_OR_RETURN(Plan plan, allocation.MakePlan());
  const Variable requeues = variables.Peek({"SLURM_RESTART_COUNT"}).Or("0");
  ASSIGN_OR_RETURN(plan.earlier_runs, requeues.Integer(requeues.value, "a count", 0, 1 << 20));
  ASSIGN_OR_RETURN(JobState state, Supervise(job, plan, signals));
  const absl::Status requeued = RequeueIfPreempted(job, std::string(number.value), state);
  if (!requeued.ok()) LogWarning(requeued.message());
  return state.exit_code;
}

}  // namespace shardline
