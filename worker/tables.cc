// The functions of Worker and Table that concern rows. A table is the program's own, or else that
// of an embedding of its model, and then the model's bridge must know of what is done to it.

#include <algorithm>
#include <optional>
#include <utility>

#include "common/file.h"
#include "common/random.h"
#include "common/thread_pool.h"
#include "worker/worker_state.h"

namespace shardline {
namespace {

using internal::WorkerState;

std::optional<size_t> EmbeddingOf(const WorkerState& state, Table table) {
  if (!state.model) return std::nullopt;
  const std::vector<Table>& tables = state.model->bridge()->tables();
  const size_t index = std::ranges::find(tables, table) - tables.begin();
  return index < tables.size() ? std::optional(index) : std::nullopt;
}

// Returns the client, once that has all of this trainer's steps. A model may be keeping several to
// push them together.
absl::StatusOr<Client*> Settled(const WorkerState& state) {
  RETURN_IF_ERROR(state.CheckOpen());
  if (state.model) RETURN_IF_ERROR(state.model->bridge()->Flush());
  return &state.client();
}

// A pull from the program's own tables is part of its step, and must not end a round.
absl::Status SettleForPull(const WorkerState& state, const std::vector<Rows<float>>& reads) {
  const auto of_model = [&](const Rows<float>& part) {
    return EmbeddingOf(state, part.table).has_value();
  };
  return std::ranges::any_of(reads, of_model) ? Settled(state).status() : state.CheckOpen();
}

bool CopiesRows(const WorkerState& state) {
  return state.model && state.model->bridge()->copies_rows();
}

absl::StatusOr<Table> Adopt(WorkerState& state, const absl::StatusOr<Table>& opened) {
  RETURN_IF_ERROR(opened.status());
  if (state.use == WorkerState::Use::kNone) state.use = WorkerState::Use::kTables;
  return state.Adopt(*opened);
}

absl::Status AddToStep(WorkerState& state, const std::vector<Rows<const float>>& gradients,
                       PushOptions options) {
  RETURN_IF_ERROR(state.CheckOpen());
  for (const Rows<const float>& part : gradients) {
    if (EmbeddingOf(state, part.table))
      return BadInput("an embedding's gradient comes from the backward pass, and cannot be pushed");
  }
  const Mode mode = state.model->bridge()->mode();
  if (options.steps != 1)
    return BadInput("beside a model, a push cannot stand for steps of its own");
  if (options.joint && !IsLockstep(mode) && state.job.cluster().trainers > 1)
    return BadInput("beside a model, a joint push needs the mode sync or hybrid, not ",
                    ModeName(mode));
  RETURN_IF_ERROR(state.client().CheckGradients(gradients));
  state.model->bridge()->AddToStep(gradients);
  return absl::OkStatus();
}

// The trainers' copies of an embedding would otherwise drift apart without a sign.
absl::Status CheckAllAssignAlike(WorkerState& state,
                                 const std::vector<Rows<const float>>& weights) {
  uint64_t key = 0;
  for (const auto& [table, ids, values] : weights) {
    key = Key(key, EmbeddingOf(state, table).value_or(-1), FileDigest::Of(AsBytes(ids)).crc32c,
              FileDigest::Of(AsBytes(values)).crc32c);
  }
  ASSIGN_OR_RETURN(const std::vector<std::string> all,
                   state.job.client().AllGather("an assignment of rows", absl::StrCat(key)));
  if (std::ranges::count(all, all[0]) == std::ssize(all)) return absl::OkStatus();
  return BadInput(
      "in allreduce mode each trainer has its own copy of an embedding, so all must assign the "
      "same rows");
}

}  // namespace

absl::StatusOr<Table> Worker::OpenTable(const TableOptions& options) {
  RETURN_IF_ERROR(state_->CheckUse(WorkerState::Use::kTables));
  return Adopt(*state_, state_->client().OpenTable(options));
}

absl::StatusOr<Table> Worker::OpenTensor(const TensorOptions& options,
                                         std::span<const float> initial) {
  RETURN_IF_ERROR(state_->CheckUse(WorkerState::Use::kTables));
  return Adopt(*state_, state_->client().OpenTensor(options, initial));
}

absl::Status Worker::Pull(const std::vector<Rows<float>>& reads) {
  RETURN_IF_ERROR(SettleForPull(*state_, reads));
  return state_->client().Pull(reads);
}

std::future<absl::Status> Worker::PullAsync(const std::vector<Rows<float>>& reads) {
  absl::Status settled = SettleForPull(*state_, reads);
  return settled.ok() ? state_->client().PullAsync(reads) : Ready(std::move(settled));
}

absl::Status Worker::Push(const std::vector<Rows<const float>>& gradients, PushOptions options) {
  if (state_->model) return AddToStep(*state_, gradients, options);
  RETURN_IF_ERROR(state_->CheckUse(WorkerState::Use::kTables));
  return state_->client().Push(gradients, options);
}

absl::Status Worker::PushAsync(const std::vector<Rows<const float>>& gradients,
                               PushOptions options) {
  if (state_->model) return AddToStep(*state_, gradients, options);
  RETURN_IF_ERROR(state_->CheckUse(WorkerState::Use::kTables));
  return state_->client().PushAsync(gradients, options);
}

absl::Status Worker::Assign(const std::vector<Rows<const float>>& weights) {
  RETURN_IF_ERROR(Settled(*state_).status());
  for (const Rows<const float>& part : weights) {
    if (!EmbeddingOf(*state_, part.table)) RETURN_IF_ERROR(state_->CheckNothingWaits());
  }
  if (CopiesRows(*state_)) RETURN_IF_ERROR(CheckAllAssignAlike(*state_, weights));
  RETURN_IF_ERROR(state_->client().Assign(weights));
  for (const Rows<const float>& part : weights) {
    if (const auto embedding = EmbeddingOf(*state_, part.table))
      RETURN_IF_ERROR(state_->model->bridge()->NoteChangedRows(*embedding));
  }
  return absl::OkStatus();
}

absl::StatusOr<Worker*> Table::worker() const {
  if (worker_ == nullptr) return BadInput("the table was not opened by a worker");
  return worker_;
}

absl::Status Table::Pull(std::span<const uint64_t> ids, std::span<float> rows) const {
  ASSIGN_OR_RETURN(Worker* const own, worker());
  return own->Pull({{*this, ids, rows}});
}

absl::Status Table::Push(std::span<const uint64_t> ids, std::span<const float> gradients,
                         PushOptions options) const {
  ASSIGN_OR_RETURN(Worker* const own, worker());
  return own->Push({{*this, ids, gradients}}, options);
}

absl::StatusOr<TableSummary> Table::Summarize() const {
  ASSIGN_OR_RETURN(Worker* const own, worker());
  ASSIGN_OR_RETURN(Client* const client, Settled(WorkerState::Of(*own)));
  return client->Summarize(*this);
}

absl::Status Table::Scan(TableScan& scan) const {
  ASSIGN_OR_RETURN(Worker* const own, worker());
  ASSIGN_OR_RETURN(Client* const client, Settled(WorkerState::Of(*own)));
  return client->Scan(*this, scan);
}

absl::Status Table::Delete(std::span<const uint64_t> ids) const {
  ASSIGN_OR_RETURN(Worker* const own, worker());
  WorkerState& state = WorkerState::Of(*own);
  ASSIGN_OR_RETURN(Client* const client, Settled(state));
  const std::optional<size_t> embedding = EmbeddingOf(state, *this);
  if (!embedding) {
    // Those gradients would bring the rows back.
    RETURN_IF_ERROR(state.CheckNothingWaits());
    return client->Delete(*this, ids);
  }
  if (CopiesRows(state)) {
    const std::string& name = state.model->bridge()->view().layout().embeddings[*embedding].name;
    ASSIGN_OR_RETURN(const std::vector<std::string> all,
                     state.job.client().AllGather("a deletion from " + name, AsBytes(ids)));
    for (const std::string& bytes : all) {
      std::vector<uint64_t> theirs(bytes.size() / sizeof(uint64_t));
      bytes.copy(reinterpret_cast<char*>(theirs.data()), theirs.size() * sizeof(uint64_t));
      RETURN_IF_ERROR(client->Delete(*this, theirs));
    }
  } else {
    RETURN_IF_ERROR(client->Delete(*this, ids));
  }
  return state.model->bridge()->NoteChangedRows(*embedding, ids);
}

}  // namespace shardline
