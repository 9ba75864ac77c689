#include "server/durability/push_log.h"

#include <algorithm>
#include <cstring>
#include <set>
#include <string>
#include <system_error>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"

namespace shardline {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "pushes-";

fs::path PathOf(const fs::path& folder, int64_t number) {
  return folder / absl::StrCat(kPrefix, number);
}

std::set<int64_t> ListSegments(const fs::path& folder) {
  std::set<int64_t> numbers;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    const std::string filename = entry.path().filename().string();
    std::string_view name = filename;
    int64_t number = 0;
    if (absl::ConsumePrefix(&name, kPrefix) && absl::SimpleAtoi(name, &number)) {
      numbers.insert(number);
    }
  }
  return numbers;
}

}  // namespace

absl::StatusOr<LogSegment> LogSegment::Begin(const fs::path& folder) {
  const std::set<int64_t> numbers = ListSegments(folder);
  LogSegment segment{.number = numbers.empty() ? 0 : *numbers.rbegin() + 1};
  ASSIGN_OR_RETURN(segment.file, RecordWriter::Create(PathOf(folder, segment.number)));
  return segment;
}

absl::StatusOr<int64_t> LogSegment::Append(const IncomingPush& push) const {
  const std::string header = push.header().SerializeAsString();
  const uint32_t size = header.size();
  return file->Append(absl::StrCat(AsBytes(std::span(&size, 1)), header), push.Pieces());
}

absl::Status ReplayPushes(
    const fs::path& folder, int64_t first,
    absl::FunctionRef<absl::Status(const proto::PushHeader&, const Buffer&)> visit) {
  const auto parse = [&](std::string_view record) {
    uint32_t size = 0;
    std::memcpy(&size, record.data(), std::min(sizeof(size), record.size()));
    proto::PushHeader header;
    if (record.size() < sizeof(size) + size ||
        !header.ParseFromString(record.substr(sizeof(size), size))) {
      return BadInput("a record is not a push");
    }
    record.remove_prefix(sizeof(size) + size);
    const Buffer payload(record.size());
    std::ranges::copy(record, payload.data());
    return visit(header, payload);
  };
  const std::set<int64_t> numbers = ListSegments(folder);
  const int64_t last = numbers.empty() ? first : std::max(first, *numbers.rbegin());
  // By number rather than from the list, so that a missing file is an error.
  for (int64_t number = first; number <= last; ++number) {
    RETURN_IF_ERROR(ReadRecords(PathOf(folder, number), parse));
  }
  return absl::OkStatus();
}

void DeleteSegmentsBefore(const fs::path& folder, int64_t number) {
  std::error_code ignored;
  for (int64_t old : ListSegments(folder)) {
    if (old < number) fs::remove(PathOf(folder, old), ignored);
  }
}

}  // namespace shardline
