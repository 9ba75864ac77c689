#include "launcher/job/job_options.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "common/limits.h"
#include "common/status.h"
#include "common/text_file.h"

namespace shardline {
namespace {

// Leaves room in a DNS label for the role and the index.
constexpr size_t kMaxIdLength = 40;
constexpr size_t kMaxNameInId = 24;
constexpr int kRestartsWithReplicas = 3;

// In binary units, as for Slurm, however they are spelt.
absl::StatusOr<int64_t> Megabytes(std::string_view flag, std::string_view text) {
  if (text.empty()) return 0;
  const std::string lower = absl::AsciiStrToLower(text);
  std::string_view size = absl::StripSuffix(absl::StripSuffix(lower, "b"), "i");
  const size_t power = size.empty() ? size.npos : std::string_view("mgt").find(size.back());
  double count = 0;
  if (power == size.npos || !absl::SimpleAtod(size.substr(0, size.size() - 1), &count) ||
      !(count > 0 && count < 1e9)) {
    return BadInput(flag, ": expected a size such as 512M or 16G, not '", text, "'");
  }
  return static_cast<int64_t>(std::ceil(std::ldexp(count, 10 * static_cast<int>(power))));
}

// Lower-case letters and digits with single dashes between them, and a letter first.
std::string Slug(std::string_view text, size_t limit) {
  std::string slug;
  for (char c : text) {
    if (slug.empty() ? absl::ascii_isalpha(c) : absl::ascii_isalnum(c)) {
      slug += absl::ascii_tolower(c);
    } else if (!slug.empty() && slug.back() != '-') {
      slug += '-';
    }
  }
  return std::string(absl::StripSuffix(slug.substr(0, limit), "-"));
}

std::string NewId(std::string_view name) {
  const std::string slug = Slug(name, kMaxNameInId);
  return absl::StrFormat("%s-%08x", slug.empty() ? "job" : slug, std::random_device()());
}

bool IsVariableName(std::string_view name) {
  return !name.empty() && !absl::ascii_isdigit(name[0]) &&
         std::ranges::all_of(name, [](char c) { return absl::ascii_isalnum(c) || c == '_'; });
}

// YAML can spell a character that no process can be given.
absl::Status CheckNoNull(std::string_view key, const std::vector<std::string>& texts) {
  const auto has_null = [](const std::string& text) { return absl::StrContains(text, '\0'); };
  return std::ranges::any_of(texts, has_null) ? BadInput(key, " has a null character")
                                              : absl::OkStatus();
}

absl::Status FinishReplicas(const Options& options, JobSpec& job) {
  if (job.replicas == 1)
    return job.slurm.spares > 0 ? BadInput("--spares needs --replicas 2") : absl::OkStatus();
  if (job.servers < 2 || job.trainers == 0)
    return BadInput("--replicas 2 needs trainers, and two pservers or more");
  if (options.SourceOf("max_restarts") == Source::kDefault)
    job.max_restarts = kRestartsWithReplicas;
  return absl::OkStatus();
}

}  // namespace

void JobOptions::AddTo(Options& options) {
  options.Add("backend", &job_.backend, "Where to run the job.")
      .OneOf({"local", "ssh", "slurm", "k8s"});
  options.Add("name", &job_.name, "Any text. `launch status` finds the latest job of a name.");
  options.Add("id", &job_.id, "What `launch status` and schedulers call it. By default a new one.");
  options.Add("command", &job_.command,
              "For a job file: the program and its arguments, as a list.");
  options.Add("servers", &job_.servers, "How many pservers to start.").Range(0, kMaxPservers);
  options.Add("trainers", &job_.trainers, "How many trainers to start. 0 is for `shardline serve`.")
      .Range(0, 1024);
  const auto add_role = [&](const std::string& role, Resources& resources, std::string& memory) {
    options.Add(role + "_cpus", &resources.cpus, "Cores, and so threads, for each " + role + ".")
        .Range(0, 4096);
    options.Add(role + "_memory", &memory, "slurm, k8s: memory for each, such as 16G.");
    options.Add(role + "_gpus", &resources.gpus, "slurm, k8s: GPUs for each.").Range(0, 64);
  };
  add_role("server", job_.server, server_memory_);
  add_role("trainer", job_.trainer, trainer_memory_);
  options.Add("env", &variables_,
              "NAME=VALUE sets a variable, and NAME passes yours on as a secret. May be repeated.");
  options.Add("workdir", &job_.workdir,
              "Where the processes run. By default the current folder, or on k8s the volume.");
  options.Add("output", &job_.output, "The folder for checkpoints: `train`'s default --output.");
  options.Add("log_dir", &log_dir_, "The folder for logs. By default a new one in logs/.");
  options
      .Add("max_restarts", &job_.max_restarts,
           "How often to start a lost process again, or if need be the whole job. With --replicas "
           "2 the default is 3.")
      .Range(0, 1 << 20);
  options
      .Add("replicas", &job_.replicas,
           "With 2, each row is on two hosts, and the job goes on when a host is lost.")
      .Range(1, 2);
  options.Add("tls", &job_.tls,
              "Encrypt the calls to pservers, with a certificate made for the job.");
  AddBackendsTo(options);
}

void JobOptions::AddBackendsTo(Options& options) {
  options
      .Add("port", &job_.port,
           "ssh, k8s, or with no trainers: the port of each host's first pserver, or trainer 0's.")
      .Range(1, 65535);
  options.Add("detach", &job_.detach, "slurm, k8s: print the job's id instead of waiting for it.");
  options
      .Add("queue_hours", &queue_hours_, "slurm, k8s: stop a job that has been queued this long.")
      .Range(0, 24 * 365);

  options.Add("hosts", &hosts_, "ssh: a file with a host on each line.");
  options.Add("ssh_options", &job_.ssh.options, "ssh: an argument for ssh. May be repeated.");

  options.Add("partition", &partition_, "slurm: the partition.");
  options.Add("account", &account_, "slurm: the account to charge.");
  options.Add("time", &time_, "slurm: the time limit, such as 12:00:00.");
  options.Add("sbatch_options", &job_.slurm.options,
              "slurm: any other, as in --sbatch_options=--qos=low. May be repeated.");
  options
      .Add("spares", &job_.slurm.spares,
           "slurm: with --replicas 2, how many more nodes to hold for pservers.")
      .Range(0, 1024);
  options.Add("in_allocation", &job_.slurm.in_allocation,
              "slurm: run the job on the nodes that are allocated, as its batch script does.");

  options.Add("image", &job_.k8s.image, "k8s: the image that has the program.");
  options.Add("namespace", &job_.k8s.name_space, "k8s: the namespace, if not kubectl's.");
  options.Add("volume", &job_.k8s.volume,
              "k8s: the PersistentVolumeClaim to mount at /mnt. By default a new one.");
  options.Add("volume_size", &volume_size_, "k8s: the size of a new claim.");
  options.Add("storage_class", &job_.k8s.storage_class, "k8s: the class of a new claim.");
  options.Add("user", &job_.k8s.user, "k8s: the id of the user and group that the pods run as.")
      .Range(1);
}

absl::Status JobOptions::FinishVariables(JobSpec& job) const {
  RETURN_IF_ERROR(CheckNoNull("env", variables_));
  for (const std::string& setting : variables_) {
    const size_t equals = setting.find('=');
    const std::string name = setting.substr(0, equals);
    if (!IsVariableName(name)) return BadInput("env: '", name, "' is not a name for a variable");
    std::erase(job.secret_variables, name);
    if (equals != setting.npos) {
      if (Credentials::IsVariable(name)) {
        return BadInput("env: set ", name,
                        " in the environment of `launch`, where none can see it");
      }
      job.variables[name] = setting.substr(equals + 1);
    } else if (job.inherited.contains(name)) {
      job.variables[name] = job.inherited.at(name);
      job.secret_variables.push_back(name);
    } else {
      return BadInput("env: ", name, " has no value, and is not set in this environment");
    }
  }
  return absl::OkStatus();
}

absl::Status JobOptions::FinishBackends(JobSpec& job) const {
  if (job.detach && (job.backend == "local" || job.backend == "ssh")) {
    return BadInput("--detach needs a scheduler: a job on --backend ", job.backend,
                    " ends with its launcher, so run that under nohup");
  }
  job.queue_timeout = absl::Hours(queue_hours_);
  if (job.backend == "ssh") {
    if (hosts_.empty()) return BadInput("--backend ssh needs a file of hosts: --hosts FILE");
    ASSIGN_OR_RETURN(const Text text, ReadText(hosts_));
    ASSIGN_OR_RETURN(job.ssh.hosts, ParseHosts(text.view, hosts_));
  }
  for (const auto& [flag, value] :
       {std::pair{"--partition=", partition_}, {"--account=", account_}, {"--time=", time_}}) {
    if (!value.empty()) job.slurm.options.push_back(flag + value);
  }
  ASSIGN_OR_RETURN(job.k8s.volume_mb, Megabytes("volume_size", volume_size_));
  return absl::OkStatus();
}

absl::StatusOr<JobSpec> JobOptions::Finish(const Options& options, std::vector<std::string> command,
                                           const Environment& inherited) const {
  JobSpec job = job_;
  job.inherited = inherited;
  if (job.servers + job.trainers == 0) return BadInput("--trainers 0 needs --servers");
  RETURN_IF_ERROR(FinishReplicas(options, job));
  if (!command.empty()) {
    job.command = std::move(command);
  } else if (job.command.empty()) {
    return BadInput("put the program to run after --, as in: launch --servers 2 -- PROGRAM, or in ",
                    "a job file's `command`");
  } else if (job.command.size() == 1 && absl::StrContains(job.command[0], ' ')) {
    return BadInput("command: no shell splits '", job.command[0],
                    "'; write it as a list, such as [shardline, train, graphsage]");
  }
  RETURN_IF_ERROR(CheckNoNull("command", job.command));
  RETURN_IF_ERROR(CheckNoNull("a folder's name", {job.workdir, job.output, log_dir_}));

  if (job.id.empty()) job.id = NewId(job.name);
  if (job.id != Slug(job.id, kMaxIdLength)) {
    return BadInput("id: expected up to ", kMaxIdLength, " lower-case letters, digits and single ",
                    "dashes, with a letter first, not '", job.id, "'; --name takes any text");
  }
  job.log_dir = log_dir_;
  if (log_dir_.empty()) {
    job.log_dir = absl::StrCat(
        absl::FormatTime("logs/%Y%m%d-%H%M%S-", absl::Now(), absl::LocalTimeZone()), job.id);
  }
  ASSIGN_OR_RETURN(job.server.memory_mb, Megabytes("server_memory", server_memory_));
  ASSIGN_OR_RETURN(job.trainer.memory_mb, Megabytes("trainer_memory", trainer_memory_));
  RETURN_IF_ERROR(FinishVariables(job));
  RETURN_IF_ERROR(FinishBackends(job));
  return job;
}

}  // namespace shardline
