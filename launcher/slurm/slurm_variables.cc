#include "launcher/slurm/slurm_variables.h"

#include <algorithm>
#include <array>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "launcher/slurm/slurm_script.h"

namespace shardline {
namespace {

void ErasePrefixes(Environment& environment, std::initializer_list<std::string_view> prefixes) {
  std::erase_if(environment, [&](const auto& entry) {
    return std::ranges::any_of(
        prefixes, [&](std::string_view prefix) { return entry.first.starts_with(prefix); });
  });
}

// The options whose variable is not SBATCH_ and their long name.
constexpr auto kOtherNames = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"--time", "TIMELIMIT"},
    {"-t", "TIMELIMIT"},
    {"-p", "PARTITION"},
    {"-A", "ACCOUNT"},
    {"-q", "QOS"},
    {"-C", "CONSTRAINT"},
    {"-M", "CLUSTERS"},
    {"-m", "DISTRIBUTION"},
    {"-G", "GPUS"},
    {"-e", "ERROR"},
    {"--mem", "MEM_PER_NODE"},
    {"--switches", "REQ_SWITCH"},
    {"--bb", "BURST_BUFFER"},
});

// Without SBATCH_.
std::string VariableOf(std::string_view option) {
  const std::string_view name =
      option.substr(0, option.starts_with("--") ? option.find_first_of("= ") : 2);
  for (const auto& [other, variable] : kOtherNames) {
    if (other == name) return std::string(variable);
  }
  return absl::AsciiStrToUpper(
      absl::StrReplaceAll(name.substr(std::min<size_t>(2, name.size())), {{"-", "_"}}));
}

}  // namespace

Environment SubmissionEnvironment(const JobSpec& job) {
  Environment environment = job.inherited;
  for (const char* name : {"SBATCH_WAIT", "SBATCH_ARRAY_INX", "SBATCH_NO_REQUEUE"})
    environment.erase(name);
  for (const SlurmComponent& component : SlurmComponents(job)) {
    for (const std::string& option : SlurmOptions(job, component)) {
      const std::string variable = VariableOf(option);
      environment.erase("SBATCH_" + variable);
      // There are several ways to ask for these, which exclude each other.
      if (variable.starts_with("MEM_PER_")) ErasePrefixes(environment, {"SBATCH_MEM_PER_"});
      if (variable.starts_with("GPUS") || variable == "GRES")
        ErasePrefixes(environment, {"SBATCH_GPUS", "SBATCH_GRES", "SBATCH_TRES_PER_"});
    }
  }
  return environment;
}

// By prefix, as each has a twin for every part of a heterogeneous job.
Environment ProbeEnvironment(Environment environment) {
  // The launcher writes to a step and reads from it.
  ErasePrefixes(environment,
                {"SLURM_LABELIO", "SLURM_STDINMODE", "SLURM_STDOUTMODE", "SLURM_STDERRMODE",
                 "SLURM_UNBUFFEREDIO", "SRUN_INPUT", "SRUN_OUTPUT", "SRUN_ERROR"});
  // The first part's memory would be asked of every other, and the last two exclude its flags.
  ErasePrefixes(environment, {"SLURM_MEM_PER_", "SLURM_EXACT", "SLURM_EXCLUSIVE"});
  return environment;
}

Environment StepEnvironment(Environment environment) {
  ErasePrefixes(environment, {"SLURM_CPUS_PER_", "SLURM_GPUS", "SLURM_TRES_", "SLURM_NTASKS_PER_",
                              "SRUN_CPUS_"});
  return ProbeEnvironment(std::move(environment));
}

}  // namespace shardline
