#include "server/pserver_options.h"

#include "absl/strings/str_split.h"
#include "common/status.h"

namespace shardline {
namespace {

struct OwnFlags {
  OwnFlags() {
    options.Add("folder", &folder,
                "Checkpoints must be below this folder. The journal goes there too.");
    options.Add("read_from", &read_from,
                "Other places to read checkpoints and graphs from, with colons between them.");
    settings.AddTo(options);
  }

  Options options;
  PserverOptions settings;
  std::string folder = ".";
  std::string read_from;
};

}  // namespace

absl::StatusOr<PserverOptions> PserverOptions::FromFlags(std::span<const std::string> flags) {
  OwnFlags own;
  RETURN_IF_ERROR(own.options.ParseOnlyFlags(flags));
  if (own.folder.empty()) return BadInput("--folder must name a folder");
  own.settings.folder = own.folder;
  for (std::string_view path : absl::StrSplit(own.read_from, ':', absl::SkipEmpty())) {
    own.settings.inputs.emplace_back(path);
  }
  return own.settings;
}

std::string PserverOptions::FlagsHelp() { return OwnFlags().options.Help(); }

void PserverOptions::AddTo(Options& options) {
  options
      .Add("durability", &durability,
           "After a pserver's restart, the job goes back to its checkpoint; or goes on from a log "
           "of every push; or, if lossy, goes on without that pserver's pushes since the "
           "checkpoint.")
      .OneOf({"checkpoint", "log", "lossy"});
  options
      .Add("replicas", &replicas,
           "With 2, the next pserver keeps a copy of each one's rows, and the job survives the "
           "loss of one with its disk. 0 takes SHARDLINE_REPLICAS, or else 1.")
      .Range(0, 2);
  options.Add("any_command", &any_command,
              "Let a trainer with another command line take the place of one that has died.");
  options
      .Add("memory_limit_mb", &memory_limit_mb,
           "For a pserver's tables, with any copy that it keeps. 0 shares 70% of a machine's "
           "memory among its pservers.")
      .Range(0, 1 << 30);
  options
      .Add("when_full", &when_full,
           "At that limit: end the job, or evict the rows that were updated least recently.")
      .OneOf({"fail", "evict"});
  options.Add("push_buffer_mb", &push_buffer_mb, "A pserver's memory for pushes on their way in.")
      .Range(1, 1 << 20);
  options
      .Add("metrics_port", &metrics_port,
           "Pserver i serves Prometheus metrics on this port plus i. 0 serves none.")
      .Range(0, 65535);
}

absl::Status PserverOptions::CheckUnused(const Options& options) {
  for (const char* name : {"durability", "replicas", "any_command", "memory_limit_mb", "when_full",
                           "push_buffer_mb", "metrics_port"}) {
    if (options.SourceOf(name) != Source::kFlag) continue;
    return BadInput("--", name, " is a setting of pservers, and this job has none");
  }
  return absl::OkStatus();
}

}  // namespace shardline
