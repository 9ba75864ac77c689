// How a LocalShard takes up its journal, or its share from the next pserver.

#include <algorithm>
#include <optional>
#include <ranges>

#include "common/log.h"
#include "server/local_shard.h"

namespace shardline {

namespace {

proto::Note InstanceNote(uint64_t instance) {
  proto::Note note = NewNote("instance");
  note.set_instance(instance);
  return note;
}

}  // namespace

absl::Status LocalShard::RestoreNote(const proto::Note& note) {
  switch (note.content_case()) {
    case proto::Note::kMember: {
      RETURN_IF_ERROR(membership_.Reinstate(note.member().caller(), note.member().left()));
      SetPresent(note.member().caller().rank(), !note.member().left());
      stalls_.Hear(note.member().caller());
      MutexLock lock(members_mutex_);
      commands_[note.member().caller().rank()] = note.member().command();
      return absl::OkStatus();
    }
    case proto::Note::kInstance:
      instance_ = note.instance();
      return absl::OkStatus();
    case proto::Note::kDataEnds:
      if (note.data_ends().rank() < 0 || note.data_ends().rank() >= cluster_.trainers)
        return BadInput("no such trainer");
      ledger_.NoteDataEnds(note.data_ends().rank(), note.data_ends().count());
      return absl::OkStatus();
    case proto::Note::kTable: {
      ASSIGN_OR_RETURN(const int handle, tables_.Open(note.table().spec()));
      return handle == note.table().handle() ? absl::OkStatus() : BadInput("a table is missing");
    }
    case proto::Note::kGraph:
      return graph_.Open(note.graph()).status();
    case proto::Note::kGather:
      rendezvous_.Restore(note.gather());
      return absl::OkStatus();
    case proto::Note::kSaves:
      save_barrier_.Restore(note.saves());
      return absl::OkStatus();
    case proto::Note::kInstances: {
      MutexLock lock(members_mutex_);
      instances_.assign(note.instances().instances().begin(), note.instances().instances().end());
      return absl::OkStatus();
    }
    case proto::Note::kStopRequested:
      AskTrainersToStop();
      return absl::OkStatus();
    case proto::Note::kStopStep:
      stop_step_ = note.stop_step();
      return absl::OkStatus();
    case proto::Note::kUnloggedJointUpdates:
      return StateLost(
          "a job in lockstep cannot do without the steps since its last checkpoint, which "
          "--durability log would have kept");
    default:
      return absl::OkStatus();
  }
}

absl::Status LocalShard::RestoreNotes(std::vector<proto::Note> notes) {
  // Tables must be opened in the order of their handles.
  std::ranges::stable_sort(notes, {},
                           [](const proto::Note& note) { return note.table().handle(); });
  for (const proto::Note& note : notes) RETURN_IF_ERROR(RestoreNote(note));
  return absl::OkStatus();
}

absl::Status LocalShard::TakeOver(Share& share) {
  const auto notes = share.notes | std::views::values;
  RETURN_IF_ERROR(RestoreNotes({notes.begin(), notes.end()}));
  if (tables().size() != share.tables.size()) return BadInput("a table is missing");
  RETURN_IF_ERROR(tables_.Replace(share.tables, share.steps).status());
  ledger_.Reset(share.steps);
  Keep(InstanceNote(instance_), share.notes);
  return absl::OkStatus();
}

absl::StatusOr<int64_t> LocalShard::Replay(const std::filesystem::path& folder,
                                           const proto::Note::Cut& base) {
  std::vector<int64_t> steps(base.trainer_steps().begin(), base.trainer_steps().end());
  steps.resize(cluster_.trainers);
  int64_t count = 0;
  const auto apply = [&](const proto::PushHeader& header, const Buffer& payload) -> absl::Status {
    ASSIGN_OR_RETURN(IncomingPush push, CheckPush(header));
    RETURN_IF_ERROR(push.Adopt(payload));
    if (push.rank() < 0 || push.rank() >= cluster_.trainers) return BadInput("no such trainer");
    if (push.step() == 0) return tables_.Apply(push);
    if (push.previous_step() != steps[push.rank()]) {
      return BadInput("it lacks the push before step ", push.step(), " of trainer ", push.rank());
    }
    push.CountIn(steps);
    ++count;
    return tables_.Apply(push);
  };
  RETURN_IF_ERROR(ReplayPushes(folder, base.segment(), apply));
  ledger_.Reset(steps);
  return count;
}

absl::Status LocalShard::Restore(const std::filesystem::path& folder, bool log_pushes) {
  ASSIGN_OR_RETURN(std::vector<proto::Note> notes, Journal::ReadNotes(folder));
  RETURN_IF_ERROR(RestoreNotes(notes));
  std::optional<proto::Note::Cut> base;
  std::optional<proto::Note::Cut> saving;
  for (const proto::Note& note : notes) {
    if (note.has_base()) base = note.base();
    if (note.has_saving()) saving = note.saving();
  }
  RETURN_IF_ERROR(checkpoints_.Restore(base, saving));
  ASSIGN_OR_RETURN(const int64_t replayed, Replay(folder, base.value_or(proto::Note::Cut())));
  LogInfo("restored ", base ? base->load().folder() : "the first weights",
          log_pushes ? absl::StrCat(" and ", replayed, " pushes from the log") : "");

  restored_ = !tables().empty();
  if (!log_pushes && restored_) ledger_.ExpectGaps(base ? base->lost_pushes() : 0);
  for (const proto::Note& note : notes) {
    if (!note.member().left()) continue;
    const proto::Caller& caller = note.member().caller();
    SkipTo(caller.rank(), caller.acknowledged_step(), /*next_follows=*/false);
  }
  {
    MutexLock lock(members_mutex_);
    old_journal_ = folder;
  }
  notes.push_back(InstanceNote(instance_));
  return journal_.Open(folder, log_pushes, notes);
}

absl::Status LocalShard::BeginJournal(const std::filesystem::path& folder, bool log_pushes) {
  return journal_.Open(folder, log_pushes, {InstanceNote(instance_)});
}

}  // namespace shardline
