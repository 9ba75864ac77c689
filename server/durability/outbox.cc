#include "server/durability/outbox.h"

#include <utility>

#include "common/status.h"
#include "rpc/shard.h"

namespace shardline {

void Keep(const proto::Note& note, Notes& notes) {
  notes.erase(note.key());
  if (note.content_case() != proto::Note::CONTENT_NOT_SET) notes.emplace(note.key(), note);
}

void Outbox::Open(const Share& share, std::string holder, absl::Duration timeout) {
  MutexLock lock(mutex_);
  holder_ = std::move(holder);
  timeout_ = timeout;
  notes_ = share.notes;
  held_ = share.position;
  for (const auto& [key, note] : notes_) {
    if (note.has_era()) eras_.insert(note.era());
  }
  open_ = true;
}

void Outbox::Append(proto::Change change) {
  change.set_position(held_ + std::ssize(changes_) + 1);
  changes_.push_back(std::move(change));
  mutex_.NotifyAll();
}

void Outbox::AppendNote(const proto::Note& note) {
  Keep(note, notes_);
  proto::Change change;
  *change.mutable_note() = note;
  Append(std::move(change));
}

void Outbox::Add(const proto::Note& note) {
  if (!open_) return;
  MutexLock lock(mutex_);
  AppendNote(note);
}

void Outbox::Add(const IncomingPush& push) {
  if (!open_) return;
  proto::Change change;
  *change.mutable_push() = push.header();
  change.set_payload(push.Share());
  MutexLock lock(mutex_);
  Append(std::move(change));
}

void Outbox::Add(const proto::Change::Eviction& eviction) {
  if (!open_) return;
  proto::Change change;
  *change.mutable_eviction() = eviction;
  MutexLock lock(mutex_);
  Append(std::move(change));
}

void Outbox::AddWhole() {
  if (!open_) return;
  proto::Change change;
  change.mutable_begin();
  MutexLock lock(mutex_);
  Append(std::move(change));
}

int64_t Outbox::position() {
  if (!open_) return 0;
  MutexLock lock(mutex_);
  return held_ + std::ssize(changes_);
}

Poll Outbox::Confirm(int64_t position, const Waiter& waiter) {
  if (!open_) return absl::OkStatus();
  MutexLock lock(mutex_);
  if (position <= held_ && Now() < promised_until_) return absl::OkStatus();
  RETURN_IF_ERROR(failure_);
  if (!waiter.late()) return waiters_.Add(waiter, position);
  return Failure("waited ", timeout_, " for ", holder_,
                 " to keep a copy of its share (SHARDLINE_PROGRESS_TIMEOUT)");
}

bool Outbox::backed_up() {
  MutexLock lock(mutex_);
  return Now() < promised_until_;
}

uint64_t Outbox::era() {
  if (!open_) return 0;
  MutexLock lock(mutex_);
  return era_;
}

bool Outbox::Knows(uint64_t era) {
  if (era == 0 || !open_) return true;
  MutexLock lock(mutex_);
  return eras_.contains(era);
}

void Outbox::Abort(const absl::Status& cause) {
  MutexLock lock(mutex_);
  failure_.Update(cause);
  waiters_.Wake();
}

void Outbox::BeginEra() {
  proto::Note note;
  note.set_era(Nonce());
  note.set_key(absl::StrCat("era ", note.era()));
  MutexLock lock(mutex_);
  eras_.insert(note.era());
  AppendNote(note);
}

bool Outbox::HasAfter(int64_t position) {
  MutexLock lock(mutex_);
  return held_ <= position && position <= held_ + std::ssize(changes_);
}

std::optional<proto::Change> Outbox::Next(int64_t position, Deadline deadline) {
  MutexLock lock(mutex_);
  while (position < held_ || position >= held_ + std::ssize(changes_)) {
    if (!mutex_.WaitUntil(deadline)) return std::nullopt;
  }
  return changes_[position - held_];
}

Notes Outbox::notes() {
  MutexLock lock(mutex_);
  return notes_;
}

Share Outbox::BeginWhole() {
  MutexLock lock(mutex_);
  promised_until_ = {};
  return {.notes = notes_, .position = held_ + std::ssize(changes_)};
}

void Outbox::NoteHeld(int64_t position, Deadline promised_until) {
  MutexLock lock(mutex_);
  for (; held_ < position && !changes_.empty(); ++held_, changes_.pop_front()) {
    if (changes_.front().note().has_era()) era_ = changes_.front().note().era();
  }
  promised_until_ = promised_until;
  if (Now() < promised_until_) waiters_.Wake(held_);
}

}  // namespace shardline
