#include <algorithm>
#include <array>
#include <fstream>
#include <memory>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "cli/command.h"
#include "cli/report.h"
#include "common/file.h"
#include "common/log.h"
#include "common/thread_pool.h"
#include "server/coordination/membership.h"
#include "worker/client/remote/remote_shard.h"

namespace shardline::cli {
namespace {

using proto::ShardStatus;

constexpr std::string_view kUsage = R"(Usage: shardline status [HOST:PORT,...] [FLAGS]

Shows the rows, memory and rates of each pserver, how far each trainer is, who is waiting for
whom, and which shares have one copy. The job's token and certificates come from the variables that
its trainers use, as do its pservers if none are named. Exits with 1 if one does not answer.

Example: shardline status host-a:6174,host-b:6174
)";

absl::StatusOr<Environment> EnvironmentOf(int pid) {
  std::ifstream file(absl::StrCat("/proc/", pid, "/environ"));
  if (!file) return BadInput("cannot read the variables of process ", pid, ": ", ErrnoText());
  Environment environment;
  for (std::string entry; std::getline(file, entry, '\0');) {
    environment.insert(
        std::pair<std::string, std::string>(absl::StrSplit(entry, absl::MaxSplits('=', 1))));
  }
  return environment;
}

absl::StatusOr<Cluster> FindJob(const std::vector<std::string>& lists, int pid) {
  ASSIGN_OR_RETURN(const Environment environment,
                   pid > 0 ? EnvironmentOf(pid) : CurrentEnvironment());
  Cluster cluster;
  if (lists.empty()) {
    ASSIGN_OR_RETURN(cluster, Cluster::FromEnvironment(environment));
    if (cluster.pservers.empty() && !cluster.rendezvous.empty())
      cluster.pservers = {cluster.rendezvous};
  }
  for (const std::string& list : lists) {
    ASSIGN_OR_RETURN(const std::vector<std::string> named, Variable{"pservers", list}.Endpoints());
    cluster.pservers.insert(cluster.pservers.end(), named.begin(), named.end());
  }
  if (cluster.pservers.empty()) {
    return BadInput("name the pservers, as in: status HOST:PORT,HOST:PORT");
  }
  ASSIGN_OR_RETURN(const Credentials given, Credentials::FromEnvironment(environment));
  ASSIGN_OR_RETURN(cluster.credentials, given.ForCalling());
  return cluster;
}

Report DescribeTrainers(const ShardStatus& status) {
  int64_t furthest = 0;
  for (const auto& trainer : status.trainers()) furthest = std::max(furthest, trainer.step());
  Report trainers = Report::array();
  for (const ShardStatus::Trainer& trainer : status.trainers()) {
    constexpr std::array kStates = {"awaited", "active", "gone"};
    const bool known = ShardStatus::Trainer::State_IsValid(trainer.state());
    trainers.push_back({{"state", known ? kStates[trainer.state()] : "unknown"},
                        {"step", trainer.step()},
                        {"staleness", furthest - trainer.step()},
                        {"silent_seconds", trainer.silent_seconds()}});
  }
  return trainers;
}

Report Describe(const ShardStatus& before, const ShardStatus& now) {
  const auto rate = [&](int64_t (ShardStatus::Traffic::*count)() const) {
    const double seconds = now.uptime_seconds() - before.uptime_seconds();
    // The counts begin again after a restart.
    const int64_t growth = (now.traffic().*count)() - (before.traffic().*count)();
    return seconds > 0 && growth > 0 ? growth / seconds : 0;
  };
  int64_t rows = 0;
  int64_t bytes = 0;
  Report tables = Report::array();
  for (const ShardStatus::Table& table : now.tables()) {
    bytes += table.bytes();
    if (table.dense()) continue;
    rows += table.rows();
    tables.push_back({{"name", table.name()},
                      {"rows", table.rows()},
                      {"bytes", table.bytes()},
                      {"updates", table.updates()},
                      {"evicted_rows", table.evicted_rows()}});
  }
  Report waits = Report::array();
  for (const ShardStatus::Wait& wait : now.waits()) {
    waits.push_back(
        {{"waiting", wait.waiting()}, {"awaited", wait.awaited()}, {"what", wait.what()}});
  }
  Report report = {{"shard", now.shard()},
                   {"shards", now.shards()},
                   {"restoring", now.restoring()},
                   {"uptime_seconds", now.uptime_seconds()},
                   {"rows", rows},
                   {"table_bytes", bytes},
                   {"memory_limit_bytes", now.memory_limit_bytes()},
                   {"resident_bytes", now.resident_bytes()},
                   {"pulls_per_second", rate(&ShardStatus::Traffic::pulls)},
                   {"pulled_rows_per_second", rate(&ShardStatus::Traffic::pulled_rows)},
                   {"updates_per_second", rate(&ShardStatus::Traffic::updates)},
                   {"updated_rows_per_second", rate(&ShardStatus::Traffic::updated_rows)},
                   {"shared_calls", now.traffic().shared_calls()},
                   {"lost_pushes", now.lost_pushes()},
                   {"tables", tables},
                   {"trainers", DescribeTrainers(now)},
                   {"waits", waits}};
  if (now.has_copies()) {
    report["copies"] = {{"backed_up", now.copies().backed_up()},
                        {"previous", now.copies().previous().endpoint()},
                        {"keeps_copy", now.copies().keeps_copy()},
                        {"copy_bytes", now.copies().copy_bytes()}};
  }
  if (now.has_serving()) {
    const ShardStatus::Serving& serving = now.serving();
    report["serving"] = {{"checkpoint", serving.checkpoint()},
                         {"step", serving.step()},
                         {"rows_read", serving.rows_read()},
                         {"skipped", serving.skipped()},
                         {"problem", serving.problem()}};
  }
  return report;
}

absl::StatusOr<Report> Ask(const Cluster& cluster, const std::string& endpoint,
                           absl::Duration interval) {
  const std::unique_ptr<Shard> shard = internal::MakeRemoteShard("the pserver", endpoint, cluster);
  ASSIGN_OR_RETURN(const ShardStatus before, shard->coordination().Report());
  absl::SleepFor(interval);
  ASSIGN_OR_RETURN(const ShardStatus now, shard->coordination().Report());
  Report report = {{"endpoint", endpoint}};
  report.update(Describe(before, now));
  return report;
}

using Answers = std::vector<absl::StatusOr<Report>>;

// Whether the user's list, which has this pserver at `index`, is that of the whole job.
bool NamesAll(const Report& shard, size_t index, size_t count) {
  return shard["shard"] == index && shard["shards"] == count;
}

// With replicas, each pserver knows where the one before it is now.
Answers AskAll(Cluster& cluster, absl::Duration interval) {
  const size_t count = cluster.pservers.size();
  Answers answers(count);
  ThreadPool(static_cast<int>(count) - 1)
      .ParallelFor(std::ssize(answers), 1, [&](int64_t i, int64_t) {
        answers[i] = Ask(cluster, cluster.pservers[i], interval);
      });
  // Twice round, as the news goes backwards from any pserver that has stayed.
  for (size_t step = 2 * count; step > 0; --step) {
    const size_t i = step % count;
    const size_t before = (step - 1) % count;
    if (!answers[i].ok() || !answers[i]->contains("copies") || !NamesAll(*answers[i], i, count))
      continue;
    const std::string endpoint = answers[i]->at("copies")["previous"];
    if (answers[before].ok() || endpoint == cluster.pservers[before]) continue;
    cluster.pservers[before] = endpoint;
    answers[before] = Ask(cluster, endpoint, interval);
  }
  return answers;
}

// For each share, how many of its two pservers are known to have it. Empty without replicas, or if
// the answers are not those of all pservers in their order.
std::vector<int> CountCopies(const Answers& answers) {
  std::vector<int> counts(answers.size());
  bool replicated = false;
  for (size_t i = 0; i < answers.size(); ++i) {
    if (!answers[i].ok()) continue;
    if (!answers[i]->contains("copies") || !NamesAll(*answers[i], i, answers.size())) return {};
    replicated = true;
    const Report& copies = answers[i]->at("copies");
    const size_t before = (i + answers.size() - 1) % answers.size();
    const absl::StatusOr<Report>& previous = answers[before];
    const bool outdated = previous.ok() && previous->contains("copies") &&
                          !previous->at("restoring") && !previous->at("copies")["backed_up"];
    if (!answers[i]->at("restoring")) ++counts[i];
    if (copies["keeps_copy"] && !outdated) ++counts[before];
  }
  return replicated ? counts : std::vector<int>();
}

void PrintCopies(const std::vector<int>& counts) {
  if (std::ranges::min(counts) == 2) absl::PrintF("every share has two copies\n");
  for (size_t share = 0; share < counts.size(); ++share) {
    if (counts[share] < 2)
      absl::PrintF("share %d has %s\n", share,
                   counts[share] == 1 ? "one copy" : "no copy that answers");
  }
}

void PrintReadOnly(const Report& shard) {
  const auto text = [&](const char* key) { return shard["serving"][key].get<std::string>(); };
  absl::PrintF("read-only pserver %d at %s, up %.0f s, serving %s\n", shard["shard"].get<int>(),
               shard["endpoint"].get<std::string>(), shard["uptime_seconds"].get<double>(),
               text("checkpoint").empty() ? "nothing yet" : text("checkpoint"));
  absl::PrintF("  memory: %d MB, with tables of %d MB\n",
               shard["resident_bytes"].get<int64_t>() >> 20,
               shard["table_bytes"].get<int64_t>() >> 20);
  absl::PrintF("  a second: %.0f pulls of %.0f rows\n", shard["pulls_per_second"].get<double>(),
               shard["pulled_rows_per_second"].get<double>());
  if (!text("problem").empty())
    absl::PrintF("  cannot read the latest checkpoint: %s\n", text("problem"));
}

void Print(const Report& shard) {
  if (shard.contains("serving")) return PrintReadOnly(shard);
  const auto number = [](const Report& object, const char* key) {
    return object[key].get<double>();
  };
  const auto megabytes = [&](const char* key) { return number(shard, key) / (1 << 20); };
  const bool has_tables = shard["memory_limit_bytes"] > 0;
  absl::PrintF("%s at %s, up %.0f s%s\n",
               has_tables ? absl::StrCat("pserver ", number(shard, "shard")) : "coordinator",
               shard["endpoint"].get<std::string>(), number(shard, "uptime_seconds"),
               shard["restoring"] ? ", reading its rows after a restart" : "");
  if (has_tables) {
    absl::PrintF("  memory: %.0f MB, with tables of %.0f MB and a limit for them of %.0f MB\n",
                 megabytes("resident_bytes"), megabytes("table_bytes"),
                 megabytes("memory_limit_bytes"));
    absl::PrintF("  a second: %.0f pulls of %.0f rows, %.0f updates of %.0f rows\n",
                 number(shard, "pulls_per_second"), number(shard, "pulled_rows_per_second"),
                 number(shard, "updates_per_second"), number(shard, "updated_rows_per_second"));
  }
  if (shard.contains("copies")) {
    const Report& copies = shard["copies"];
    absl::PrintF("  copies: its share has %s, and it keeps %.0f MB for %s\n",
                 copies["backed_up"] ? "two" : "one", number(copies, "copy_bytes") / (1 << 20),
                 copies["previous"].get<std::string>());
  }
  if (shard["lost_pushes"] > 0)
    absl::PrintF("  lost in restarts: %.0f pushes\n", number(shard, "lost_pushes"));
  for (const Report& table : shard["tables"]) {
    absl::PrintF("  table %s: %.0f rows, %.0f evicted\n", table["name"].get<std::string>(),
                 number(table, "rows"), number(table, "evicted_rows"));
  }
  for (int rank = 0; const Report& trainer : shard["trainers"]) {
    absl::PrintF("  trainer %d: %s, at step %.0f, %.0f behind, silent for %.1f s\n", rank++,
                 trainer["state"].get<std::string>(), number(trainer, "step"),
                 number(trainer, "staleness"), number(trainer, "silent_seconds"));
  }
  for (const Report& wait : shard["waits"]) {
    absl::PrintF("  %s %s for %s %s\n", NameTrainers(wait["waiting"]),
                 wait["waiting"].size() == 1 ? "waits" : "wait", NameTrainers(wait["awaited"]),
                 wait["what"].get<std::string>());
  }
}

}  // namespace

Exit StatusCommand(Arguments arguments) {
  Options options;
  bool json = false;
  int pid = 0;
  double interval = 1;
  double timeout = 5;
  options.Add("pid", &pid, "Take the variables from this process of the job instead.").Range(0);
  options.Add("interval", &interval, "Seconds over which to measure the rates.").Range(0, 3600);
  options.Add("timeout", &timeout, "Seconds to wait for an answer.").Range(0.1, 3600);
  AddJsonFlag(options, &json);
  if (WantsHelp(arguments)) return PrintHelp(kUsage, options.Help());
  ASSIGN_OR_RETURN(const std::vector<std::string> lists, options.ParseFlags(arguments));
  ASSIGN_OR_RETURN(Cluster cluster, FindJob(lists, pid));
  cluster.timeouts = {.heartbeat = absl::Seconds(timeout)};

  const Answers answers = AskAll(cluster, absl::Seconds(interval));
  int code = 0;
  Report shards = Report::array();
  for (size_t i = 0; i < answers.size(); ++i) {
    const absl::Status& status = answers[i].status();
    // Here that limit is --timeout.
    const std::string message =
        absl::StrReplaceAll(status.message(), {{cluster.timeouts.absence_variable(), "--timeout"}});
    code = std::max(code, ReportExit({status.code(), message}));
    shards.push_back(
        answers[i].value_or(Report{{"endpoint", cluster.pservers[i]}, {"error", message}}));
    if (status.ok() && !json) Print(*answers[i]);
  }
  Report report = {{"pservers", shards}};
  if (const std::vector<int> copies = CountCopies(answers); !copies.empty()) {
    report["copies"] = copies;
    if (!json) PrintCopies(copies);
  }
  if (json) PrintReport(report, json);
  return code;
}

}  // namespace shardline::cli
