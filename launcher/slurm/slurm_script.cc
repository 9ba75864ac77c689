#include "launcher/slurm/slurm_script.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_replace.h"
#include "common/status.h"
#include "launcher/process/process.h"
#include "launcher/process/shell.h"

namespace shardline {
namespace {

constexpr std::string_view kExplanation = R"(
# Finds a node, an address and a free port for each process, and runs it there with srun.
# On pre-emption it waits for the job's checkpoint, and requeues the job.
)";

// sbatch splits a directive into words itself, by rules of its own.
absl::StatusOr<std::string> Directive(const std::string& option) {
  if (!option.starts_with('-') || std::ranges::any_of(option, absl::ascii_iscntrl)) {
    return BadInput("an option for sbatch is one line such as --qos=low, not '",
                    absl::CEscape(option), "'");
  }
  if (option.find_first_of(" \"'#\\") == option.npos) return absl::StrCat("#SBATCH ", option, "\n");
  return absl::StrCat("#SBATCH \"", absl::StrReplaceAll(option, {{"\\", "\\\\"}, {"\"", "\\\""}}),
                      "\"\n");
}

// Those that give the same job within its allocation.
std::vector<std::string> LaunchFlags(const JobSpec& job) {
  std::vector<std::string> flags = {"--backend=slurm", "--in_allocation"};
  const auto add = [&](std::string_view name, const absl::AlphaNum& value, bool wanted = true) {
    if (wanted) flags.push_back(absl::StrCat("--", name, "=", value));
  };
  add("id", job.id);
  add("servers", job.servers);
  add("trainers", job.trainers);
  for (Role role : job.roles()) {
    const std::string prefix = role == Role::kPserver ? "server_" : "trainer_";
    const Resources& resources = job.resources(role);
    add(prefix + "cpus", resources.cpus, resources.cpus > 0);
    add(prefix + "memory", absl::StrCat(resources.memory_mb, "M"), resources.memory_mb > 0);
    add(prefix + "gpus", resources.gpus, resources.gpus > 0);
  }
  add("max_restarts", job.max_restarts, job.max_restarts > 0 || job.replicas > 1);
  add("replicas", job.replicas, job.replicas > 1);
  add("spares", job.slurm.spares, job.slurm.spares > 0);
  add("tls", "true", job.tls);
  add("workdir", job.workdir, !job.workdir.empty());
  add("output", job.output, !job.output.empty());
  add("log_dir", std::filesystem::absolute(job.log_dir).string());
  for (const auto& [name, value] : job.variables) {
    add("env", job.IsSecret(name) ? name : absl::StrCat(name, "=", value));
  }
  return flags;
}

}  // namespace

std::vector<SlurmComponent> SlurmComponents(const JobSpec& job) {
  if (job.trainers == 0) return {{job.servers, job.server}};
  std::vector<SlurmComponent> components = {{job.servers, job.server}, {job.trainers, job.trainer}};
  if (job.servers == 0 || job.server == job.trainer)
    components = {{job.servers + job.trainers, job.trainer}};
  if (job.replicas == 1) return components;
  components[0].spares = job.slurm.spares;
  components[0].tasks += job.slurm.spares;
  components[0].least_nodes = job.servers + job.slurm.spares;
  // The GPUs of the other nodes are all in use.
  for (SlurmComponent& component : components)
    component.outlives_nodes = component.resources.gpus == 0;
  return components;
}

std::vector<std::string> SlurmOptions(const JobSpec& job, const SlurmComponent& component) {
  const auto& [cpus, memory_mb, gpus] = component.resources;
  const int cores = std::max(cpus, 1);
  std::vector<std::string> options = {absl::StrCat("--ntasks=", component.tasks),
                                      absl::StrCat("--cpus-per-task=", cores), "--requeue"};
  if (memory_mb > 0) {
    options.push_back(absl::StrCat("--mem-per-cpu=", (memory_mb + cores - 1) / cores, "M"));
  }
  if (gpus > 0) options.push_back(absl::StrCat("--gpus-per-task=", gpus));
  if (component.least_nodes > 0)
    options.push_back(absl::StrCat("--nodes=", component.least_nodes, "-", component.tasks));
  if (component.outlives_nodes) options.emplace_back("--no-kill");
  // Of two values sbatch takes the later, and the launcher depends on the last three.
  options.insert(options.end(), job.slurm.options.begin(), job.slurm.options.end());
  options.insert(options.end(), {"--job-name=" + job.id, "--output=/dev/null", "--export=ALL"});
  return options;
}

absl::StatusOr<std::string> SlurmScript(const JobSpec& job) {
  std::string script = "#!/bin/bash\n";
  const std::vector<SlurmComponent> components = SlurmComponents(job);
  for (const SlurmComponent& component : components) {
    if (&component != components.data()) script += "#SBATCH hetjob\n";
    for (const std::string& option : SlurmOptions(job, component)) {
      ASSIGN_OR_RETURN(const std::string line, Directive(option));
      script += line;
    }
  }
  ASSIGN_OR_RETURN(const std::filesystem::path program, OwnProgram());
  // Not with --output, as Slurm gives some characters of a path a meaning.
  const std::filesystem::path logs = std::filesystem::absolute(job.log_dir);
  absl::StrAppend(&script, "\nmkdir -p ", ShellWord(logs.string()), " || exit 2\n");
  absl::StrAppend(&script, "exec >>", ShellWord((logs / (job.id + ".out")).string()), " 2>>",
                  ShellWord((logs / (job.id + ".err")).string()), "\n");
  absl::StrAppend(&script, "cd ", ShellWord(std::filesystem::current_path().string()),
                  " || exit 2\n");
  absl::StrAppend(&script, kExplanation, "exec ", ShellWord(program.string()), " launch \\\n");
  for (const std::string& flag : LaunchFlags(job)) {
    absl::StrAppend(&script, "  ", ShellWord(flag), " \\\n");
  }
  return absl::StrCat(script, "  -- ", ShellWords(job.command), "\n");
}

}  // namespace shardline
