#include "server/durability/journal.h"

#include <system_error>
#include <utility>

#include "checkpoint/checkpoint_folder.h"
#include "common/log.h"

namespace shardline {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kNotes = "notes";
constexpr std::string_view kNewNotes = "notes.new";
constexpr const char* kUnloggedKey = "unlogged joint updates";

// The file of notes is rewritten when it has doubled, and grown by this much besides.
constexpr int64_t kSlackBytes = 4 << 20;

bool IsErasure(const proto::Note& note) {
  return note.content_case() == proto::Note::CONTENT_NOT_SET;
}

}  // namespace

proto::Note NewNote(std::string_view key) {
  proto::Note note;
  note.set_key(key);
  return note;
}

void WarnOfNoJournal(const absl::Status& cause) {
  LogWarning(cause.message(), "; this pserver could not be restarted on its own");
}

bool Journal::ExistsIn(const fs::path& folder) { return IsFile(folder / kNotes); }

absl::StatusOr<std::vector<proto::Note>> Journal::ReadNotes(const fs::path& folder) {
  Notes latest;
  RETURN_IF_ERROR(ReadRecords(folder / kNotes, [&](std::string_view record) {
    proto::Note note;
    if (!note.ParseFromString(record)) return BadInput("a record is not a note");
    Keep(note, latest);
    return absl::OkStatus();
  }));
  std::vector<proto::Note> notes;
  notes.reserve(latest.size());
  for (auto& [key, note] : latest) notes.push_back(std::move(note));
  return notes;
}

absl::Status Journal::Open(const fs::path& folder, bool log_pushes,
                           const std::vector<proto::Note>& notes) {
  MutexLock lock(mutex_);
  open_ = true;
  folder_ = folder;
  log_pushes_ = log_pushes;
  for (const proto::Note& note : notes) notes_[note.key()] = note.SerializeAsString();
  absl::Status status = NextSegment();
  if (status.ok()) status = RewriteNotes();
  if (status.ok() && log_pushes) status = SyncFolder(folder.parent_path());
  return Tolerate(status);
}

void Journal::Close() {
  MutexLock lock(mutex_);
  open_ = false;
}

absl::Status Journal::NoteFailure(const absl::Status& cause) {
  MutexLock lock(mutex_);
  return Tolerate(cause);
}

void Journal::Clear(const fs::path& folder) {
  std::error_code ignored;
  fs::remove(folder / kNotes, ignored);
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    if (entry.path().filename() != kLockFile) fs::remove_all(entry.path(), ignored);
  }
}

absl::Status Journal::Tolerate(const absl::Status& outcome) {
  if (outcome.ok() || log_pushes_) return outcome;
  if (std::exchange(open_, false)) {
    WarnOfNoJournal(outcome);
    Clear(folder_);
  }
  return absl::OkStatus();
}

absl::Status Journal::RewriteNotes() {
  ASSIGN_OR_RETURN(auto file, RecordWriter::Create(folder_ / kNewNotes));
  int64_t size = 0;
  for (const auto& [key, note] : notes_) {
    ASSIGN_OR_RETURN(size, file->Append(note));
  }
  if (log_pushes_) RETURN_IF_ERROR(file->Sync(size));
  std::error_code error;
  fs::rename(folder_ / kNewNotes, folder_ / kNotes, error);
  if (error) return Failure("cannot write ", (folder_ / kNotes).string(), ": ", error.message());
  notes_file_ = std::move(file);
  notes_size_ = size;
  rewrite_at_ = 2 * size + kSlackBytes;
  return log_pushes_ ? SyncFolder(folder_) : absl::OkStatus();
}

absl::Status Journal::Append(const proto::Note& note, bool sync) {
  if (!open_) return absl::OkStatus();
  std::string bytes = note.SerializeAsString();
  ASSIGN_OR_RETURN(notes_size_, notes_file_->Append(bytes));
  notes_.erase(note.key());
  if (!IsErasure(note)) notes_.emplace(note.key(), std::move(bytes));
  if (notes_size_ > rewrite_at_) return RewriteNotes();
  return sync ? notes_file_->Sync(notes_size_) : absl::OkStatus();
}

absl::Status Journal::Write(const proto::Note& note) {
  outbox_.Add(note);
  MutexLock lock(mutex_);
  return Tolerate(Append(note, log_pushes_));
}

absl::Status Journal::WriteLazily(const proto::Note& note) {
  outbox_.Add(note);
  MutexLock lock(mutex_);
  return Tolerate(Append(note, /*sync=*/false));
}

absl::StatusOr<Journal::Receipt> Journal::Record(const IncomingPush& push) {
  outbox_.Add(push);
  LogSegment segment;
  {
    MutexLock lock(mutex_);
    if (!open_) return Receipt();
    if (!log_pushes_ && push.joint() && !notes_.contains(kUnloggedKey)) {
      proto::Note note = NewNote(kUnloggedKey);
      note.mutable_unlogged_joint_updates();
      RETURN_IF_ERROR(Tolerate(Append(note, /*sync=*/false)));
    }
    // Even a journal that loses pushes must not bring a deleted row back.
    const bool needed = push.removes() || push.header().kind() == proto::PushHeader::FIRST_VALUES;
    if (!log_pushes_ && !needed) return Receipt();
    segment = segment_;
  }
  const absl::StatusOr<int64_t> size = segment.Append(push);
  MutexLock lock(mutex_);
  RETURN_IF_ERROR(Tolerate(size.status()));
  if (!size.ok() || (!log_pushes_ && !push.removes())) return Receipt();
  return Receipt{{notes_file_, notes_size_}, {segment.file, *size}};
}

absl::Status Journal::Sync(const Receipt& receipt) {
  for (const auto& [file, size] : receipt) RETURN_IF_ERROR(file->Sync(size));
  return absl::OkStatus();
}

absl::Status Journal::NextSegment() {
  ASSIGN_OR_RETURN(segment_, LogSegment::Begin(folder_));
  return log_pushes_ ? SyncFolder(folder_) : absl::OkStatus();
}

absl::StatusOr<int64_t> Journal::BeginSegment() {
  MutexLock lock(mutex_);
  if (open_) RETURN_IF_ERROR(Tolerate(NextSegment()));
  return segment_.number;
}

fs::path Journal::folder() {
  MutexLock lock(mutex_);
  return open_ ? folder_ : fs::path();
}

bool Journal::logs_pushes() {
  MutexLock lock(mutex_);
  return log_pushes_;
}

void Journal::TrimTo(int64_t segment, const fs::path& base) {
  fs::path folder;
  {
    MutexLock lock(mutex_);
    if (!open_) return;
    folder = folder_;
  }
  // Deleting a large file takes a while, and pushes need the lock.
  DeleteSegmentsBefore(folder, segment);
  std::error_code ignored;
  for (const fs::path& checkpoint : ListCheckpoints(folder)) {
    if (checkpoint != base) fs::remove_all(checkpoint, ignored);
  }
}

}  // namespace shardline
