#include "worker/loop/reports/metrics_log.h"

#include <unistd.h>

#include <bit>
#include <span>

#include "absl/time/clock.h"
#include "common/file.h"
#include "common/log.h"
#include "nlohmann/json.hpp"
#include "proto/event.pb.h"

namespace shardline {
namespace {

constexpr int kFormatVersion = 1;

double WallTime() { return absl::ToDoubleSeconds(absl::Now() - absl::UnixEpoch()); }

// TFRecord's framing is a length and then the data, each followed by this checksum.
void WriteChecked(std::ofstream& file, std::string_view bytes) {
  const uint32_t masked = std::rotr(FileDigest::Of(bytes).crc32c, 15) + 0xa282ead8;
  file << bytes << AsBytes(std::span(&masked, 1));
}

void WriteEvent(std::ofstream& file, const proto::Event& event) {
  const std::string data = event.SerializeAsString();
  const uint64_t length = data.size();
  WriteChecked(file, AsBytes(std::span(&length, 1)));
  WriteChecked(file, data);
  file.flush();
}

}  // namespace

absl::StatusOr<MetricsLog> MetricsLog::Open(const std::filesystem::path& folder, int rank,
                                            int64_t first_step) {
  MetricsLog log;
  log.folder_ = folder / absl::StrCat("trainer-", rank);
  RETURN_IF_ERROR(CreateFolder(log.folder_));
  log.lines_.open(log.folder_ / "metrics.jsonl", std::ios::app);
  // TensorBoard reads a folder's files in the order of their names.
  log.events_.open(log.folder_ / absl::StrCat("events.out.tfevents.",
                                              absl::ToUnixMicros(absl::Now()), ".", getpid()),
                   std::ios::binary);
  if (!log.lines_ || !log.events_)
    return BadInput("cannot write in ", log.folder_.string(), ": ", ErrnoText());

  const nlohmann::ordered_json start = {{"kind", "start"},
                                        {"step", first_step},
                                        {"time", WallTime()},
                                        {"format_version", kFormatVersion}};
  log.lines_ << start.dump() << '\n' << std::flush;
  proto::Event event;
  event.set_wall_time(WallTime());
  event.set_file_version("brain.Event:2");
  WriteEvent(log.events_, event);
  return log;
}

void MetricsLog::Write(std::string_view kind, int64_t step, const Metrics& values) {
  proto::Event event;
  event.set_wall_time(WallTime());
  event.set_step(step);
  nlohmann::ordered_json line = {{"kind", kind}, {"step", step}, {"time", event.wall_time()}};
  for (const auto& [name, value] : values) {
    line[name] = value;
    auto& scalar = *event.mutable_summary()->add_value();
    scalar.set_tag(absl::StrCat(kind, "/", name));
    scalar.set_simple_value(static_cast<float>(value));
  }
  lines_ << line.dump() << '\n' << std::flush;
  WriteEvent(events_, event);
  if ((lines_ && events_) || warned_) return;
  warned_ = true;
  LogWarning("cannot write metrics in ", folder_.string(), ": ", ErrnoText());
}

}  // namespace shardline
