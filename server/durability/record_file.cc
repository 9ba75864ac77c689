#include "server/durability/record_file.h"

#include <array>
#include <cstddef>
#include <cstring>
#include <string>

#include "common/status.h"

namespace shardline {
namespace {

constexpr uint32_t kVersion = 1;

struct Preamble {
  std::array<char, 12> magic = {'S', 'h', 'a', 'r', 'd', 'l', 'i', 'n', 'e', 'L', 'o', 'g'};
  uint32_t version = kVersion;
};

template <typename Struct>
std::string_view BytesOf(const Struct& value) {
  return AsBytes(std::span(&value, 1));
}

uint32_t Crc32c(std::string_view bytes) { return FileDigest::Of(bytes).crc32c; }

// Its own checksum tells a size that is damaged from a record that is cut short.
struct Frame {
  uint32_t OwnChecksum() const { return Crc32c(BytesOf(*this).substr(0, offsetof(Frame, own))); }

  uint64_t size = 0;
  uint32_t body = 0;
  uint32_t own = 0;
};

// A machine that loses power may leave the last blocks of a file so.
bool AllZeros(std::string_view bytes) { return bytes.find_first_not_of('\0') == bytes.npos; }

}  // namespace

absl::StatusOr<std::shared_ptr<RecordWriter>> RecordWriter::Create(
    const std::filesystem::path& path) {
  auto writer = std::make_shared<RecordWriter>();
  ASSIGN_OR_RETURN(writer->file_, OutputFile::Create(path));
  RETURN_IF_ERROR(writer->file_.WriteAt(0, BytesOf(Preamble())));
  MutexLock lock(writer->mutex_);
  writer->size_ = sizeof(Preamble);
  return writer;
}

absl::StatusOr<int64_t> RecordWriter::Append(std::string_view head,
                                             std::span<const std::string_view> rest) {
  FileDigest digest = FileDigest::Of(head);
  for (std::string_view piece : rest) digest.Extend(piece);
  Frame frame{.size = static_cast<uint64_t>(digest.bytes), .body = digest.crc32c};
  frame.own = frame.OwnChecksum();
  const std::string start = absl::StrCat(BytesOf(frame), head);

  MutexLock lock(mutex_);
  for (size_t i = 0; i <= rest.size() && failure_.ok(); ++i) {
    const std::string_view piece = i == 0 ? start : rest[i - 1];
    failure_ = file_.WriteAt(size_, piece);
    size_ += std::ssize(piece);
  }
  RETURN_IF_ERROR(failure_);
  return size_;
}

absl::Status RecordWriter::Sync(int64_t size) {
  MutexLock turn(sync_mutex_);
  if (synced_ >= size) return absl::OkStatus();
  int64_t written = 0;
  {
    MutexLock lock(mutex_);
    RETURN_IF_ERROR(failure_);
    written = size_;
  }
  absl::Status status = file_.Sync();
  if (status.ok()) synced_ = written;
  MutexLock lock(mutex_);
  failure_.Update(status);
  return status;
}

absl::Status ReadRecords(const std::filesystem::path& path,
                         absl::FunctionRef<absl::Status(std::string_view)> visit) {
  ASSIGN_OR_RETURN(const MappedFile file, MappedFile::Open(path));
  std::string_view rest = file.bytes();
  Preamble preamble;
  if (rest.size() < sizeof(preamble) || AllZeros(rest)) return absl::OkStatus();
  std::memcpy(&preamble, rest.data(), sizeof(preamble));
  if (preamble.magic != Preamble().magic) return BadInput(path.string(), " is not a pserver's log");
  if (preamble.version != kVersion) {
    return BadInput(path.string(), " has format version ", preamble.version,
                    ", and this build reads version ", kVersion);
  }
  rest.remove_prefix(sizeof(preamble));
  for (Frame frame; rest.size() >= sizeof(frame) && !AllZeros(rest);) {
    const auto damaged = [&] {
      return BadInput(path.string(), " is damaged in the record at byte ",
                      file.bytes().size() - rest.size());
    };
    std::memcpy(&frame, rest.data(), sizeof(frame));
    if (frame.own != frame.OwnChecksum()) return damaged();
    const std::string_view body = rest.substr(sizeof(frame), frame.size);
    if (body.size() < frame.size) break;
    if (Crc32c(body) != frame.body) return damaged();
    RETURN_IF_ERROR(WithContext(visit(body), path.string()));
    rest.remove_prefix(sizeof(frame) + body.size());
  }
  return absl::OkStatus();
}

}  // namespace shardline
