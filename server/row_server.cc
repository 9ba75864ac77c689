#include "server/row_server.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <new>
#include <optional>
#include <utility>

#include "common/machine.h"
#include "grpcpp/alarm.h"
#include "rpc/channel.h"
#include "server/mappings.h"

namespace shardline {
namespace {

// Enough that a push which waits for the disk holds up no pull.
constexpr int kLeastThreads = 4;
// How late a trainer that has stopped within a call may be noticed.
constexpr absl::Duration kWatchInterval = absl::Milliseconds(100);

}  // namespace

// A stream always waits for just one event. Each of its steps ends by asking for the next event,
// and names the step that is to follow it. A step that fails ends the stream.
class RowServer::Stream {
 public:
  explicit Stream(RowServer& server)
      : server_(server), shard_(server.shard_), mappings_(server.mapping_allowance_) {}

  void Listen() {
    MutexLock lock(mutex_);
    grpc::ServerCompletionQueue* const events = server_.events_.get();
    server_.service_.RequestExchange(&context_, &wire_, events, events, this);
  }

  // Returns false when the stream has ended.
  bool Proceed(bool ok) {
    MutexLock lock(mutex_);
    limit_ = Deadline::max();
    if (next_ == nullptr || (!ok && next_ == &Stream::Open)) return false;
    // Between calls, the trainer may close it.
    if (!ok && next_ == &Stream::BeginCall && used_) return End(absl::OkStatus());
    try {
      const absl::Status status =
          ok ? (this->*next_)() : absl::UnavailableError("the stream broke off");
      return status.ok() || End(status);
    } catch (const std::bad_alloc&) {
      return End(OutOfMemory());
    }
  }

  // For a trainer that has stopped in the middle of a call. Thread-safe.
  void CancelIfLate() {
    if (Now() > limit_.load()) context_.TryCancel();
  }

 private:
  using Step = absl::Status (Stream::*)();

  // Returns true, as there is an event to come.
  bool End(const absl::Status& status) {
    EndCall();
    next_ = nullptr;
    wire_.Finish(ToGrpc(status), this);
    return true;
  }

  absl::Status Open() {
    server_.Accept();
    RETURN_IF_ERROR(CheckToken(server_.cluster_.credentials.token, context_));
    return AwaitCall();
  }

  absl::Status AwaitCall() {
    EndCall();
    next_ = &Stream::BeginCall;
    wire_.Read(&request_, this);
    return absl::OkStatus();
  }

  void EndCall() {
    answer_.reset();
    push_.reset();
    room_.reset();
    shared_.reset();
    request_.Clear();
    reply_.Clear();
  }

  absl::Status BeginCall() {
    used_ = true;
    if (!request_.has_pull() && !request_.has_push()) return BadInput("expected a pull or a push");
    RETURN_IF_ERROR(server_.recovery_.Admit(/*joining=*/false));
    deadline_ = After(timeouts().progress);
    return AwaitLease();
  }

  // A pserver that has been replaced must not hand out its rows, and one whose copy is not being
  // kept must not pile up pushes.
  absl::Status AwaitLease() {
    const Waiter waiter(deadline_);
    const Poll leased = shard_.outbox().Confirm(0, waiter);
    if (!leased) return Park(waiter, &Stream::AwaitLease);
    RETURN_IF_ERROR(*leased);
    RETURN_IF_ERROR(
        shard_.Admit(request_.has_pull() ? request_.pull().caller() : request_.push().caller()));
    RETURN_IF_ERROR(shard_.CheckEra(request_.era()));
    return Dispatch();
  }

  absl::Status Dispatch() {
    if (request_.has_shared()) {
      if (server_.cluster_.shared_memory) {
        if (auto found = mappings_.Find(request_.shared()); found.ok()) shared_ = *std::move(found);
      }
      reply_.set_cannot_share(!shared_);
      if (!shared_) return Reply(&Stream::AwaitCall);
      shard_.CountSharedCall();
    }
    if (request_.has_push()) {
      ASSIGN_OR_RETURN(push_, shard_.BeginPush(request_.push()));
      return Admit();
    }
    ASSIGN_OR_RETURN(answer_, shard_.BeginPull(request_.pull()));
    if (shared_ && shared_->size() != answer_->bytes()) {
      return BadInput("a pull has room for ", shared_->size(), " bytes, not ", answer_->bytes());
    }
    return SendRows();
  }

  // A write ends when the piece is on its way, so a slow reader holds up the next one.
  absl::Status SendRows() {
    const Buffer piece = shared_ ? shared_->After(answer_->written()) : Buffer(answer_->room());
    ASSIGN_OR_RETURN(const size_t size, answer_->Write(piece.data()));
    if (shared_) {
      reply_.set_shared_bytes(static_cast<int64_t>(size));
    } else {
      reply_.set_rows(piece.Share(0, size));
    }
    reply_.set_more(!answer_->done());
    return Reply(reply_.more() ? &Stream::SendRows : &Stream::AwaitCall);
  }

  // Admission comes first. Were pushes that a checkpoint holds back to take up the budget, they
  // could keep out the ones that it is waiting for.
  absl::Status Admit() {
    const Waiter waiter(deadline_);
    const Poll admitted = shard_.AdmitPush(*push_, waiter);
    if (!admitted) return Park(waiter, &Stream::Admit);
    RETURN_IF_ERROR(*admitted);
    room_.emplace(server_.push_budget_, push_->rows.bytes());
    deadline_ = After(timeouts().progress);
    return AwaitRoom();
  }

  absl::Status AwaitRoom() {
    const Waiter waiter(deadline_);
    if (room_->Granted(waiter)) return Receive();
    if (!waiter.late()) return Park(waiter, &Stream::AwaitRoom);
    return Failure("waited ", timeouts().progress,
                   " for room to receive a push (SHARDLINE_PROGRESS_TIMEOUT)");
  }

  absl::Status Receive() {
    if (shared_) RETURN_IF_ERROR(shard_.AdoptPush(*push_, *shared_));
    for (std::string_view slice : request_.payload().Chunks()) {
      RETURN_IF_ERROR(shard_.ReceivePush(*push_, slice));
    }
    request_.clear_payload();
    if (!push_->rows.complete()) {
      wire_.Read(&request_, Expect(&Stream::Receive));
      return absl::OkStatus();
    }
    // A joint push is about to wait for the others, which need the room.
    if (push_->rows.joint()) room_.reset();
    deadline_ = After(timeouts().progress);
    return Apply();
  }

  absl::Status Apply() {
    const Waiter waiter(deadline_);
    const Poll applied = shard_.ApplyPush(*push_, waiter);
    if (!applied) return Park(waiter, &Stream::Apply);
    RETURN_IF_ERROR(*applied);
    stop_step_ = shard_.stop_step();
    position_ = shard_.outbox().position();
    return Acknowledge();
  }

  absl::Status Acknowledge() {
    const Waiter waiter(deadline_);
    const Poll confirmed = shard_.outbox().Confirm(position_, waiter);
    if (!confirmed) return Park(waiter, &Stream::Acknowledge);
    RETURN_IF_ERROR(*confirmed);
    EndCall();
    reply_.set_stop_step(stop_step_);
    return Reply(&Stream::AwaitCall);
  }

  absl::Status Reply(Step next) {
    reply_.set_era(shard_.outbox().era());
    wire_.Write(reply_, Expect(next));
    return absl::OkStatus();
  }

  // Returns the tag for an event that depends on the trainer.
  void* Expect(Step next) {
    limit_ = After(timeouts().progress + timeouts().heartbeat);
    next_ = next;
    return this;
  }

  absl::Status Park(const Waiter& waiter, Step next) {
    next_ = next;
    // Its event may end the stream before Set has returned, so the alarm is not the stream's alone.
    alarm_ = std::make_shared<grpc::Alarm>();
    server_.clock_.Watch(waiter, [this, alarm = alarm_, events = server_.events_.get()] {
      alarm->Set(events, gpr_inf_past(GPR_CLOCK_MONOTONIC), this);
    });
    return absl::OkStatus();
  }

  const Timeouts& timeouts() const { return server_.cluster_.timeouts; }

  RowServer& server_;
  LocalShard& shard_;
  // An event may come before the step that asked for it has returned.
  Mutex mutex_;
  grpc::ServerContext context_;
  grpc::ServerAsyncReaderWriter<proto::RowsReply, proto::RowsRequest> wire_{&context_};
  Mappings mappings_;
  Step next_ = &Stream::Open;
  bool used_ = false;
  std::atomic<Deadline> limit_ = Deadline::max();
  std::shared_ptr<grpc::Alarm> alarm_;

  // Of the call in progress. The deadline is that of the wait that it is in.
  Deadline deadline_;
  int64_t position_ = 0;
  int64_t stop_step_ = 0;
  proto::RowsRequest request_;
  proto::RowsReply reply_;
  std::optional<Buffer> shared_;
  std::optional<PullAnswer> answer_;
  std::optional<PendingPush> push_;
  std::optional<ByteBudget::Claim> room_;
};

RowServer::RowServer(LocalShard& shard, Recovery& recovery, Cluster cluster,
                     const PserverOptions& options)
    : shard_(shard),
      recovery_(recovery),
      cluster_(std::move(cluster)),
      push_budget_(options.push_buffer_mb << 20),
      mapping_allowance_(options.push_buffer_mb << 20) {}

RowServer::~RowServer() {
  {
    MutexLock lock(mutex_);
    while (!streams_.empty()) mutex_.Wait();
    stopping_ = true;
    mutex_.NotifyAll();
  }
  if (events_ == nullptr) return;
  events_->Shutdown();
  if (threads_.empty()) threads_.emplace_back([this] { Serve(); });
  for (std::thread& thread : threads_) thread.join();
}

void RowServer::AddTo(grpc::ServerBuilder& builder) {
  builder.RegisterService(&service_);
  events_ = builder.AddCompletionQueue();
}

void RowServer::Start() {
  Accept();
  threads_.emplace_back([this] { WatchDeadlines(); });
  for (int i = std::max(kLeastThreads, ComputeThreads()); i > 0; --i)
    threads_.emplace_back([this] { Serve(); });
}

void RowServer::Accept() {
  auto* const stream = new Stream(*this);
  {
    MutexLock lock(mutex_);
    streams_.insert(stream);
  }
  stream->Listen();
}

void RowServer::Remove(Stream* stream) {
  MutexLock lock(mutex_);
  streams_.erase(stream);
  delete stream;
  mutex_.NotifyAll();
}

void RowServer::Serve() {
  pthread_setname_np(pthread_self(), "shardline-rows");
  void* tag = nullptr;
  for (bool ok = false; events_->Next(&tag, &ok);) {
    auto* const stream = static_cast<Stream*>(tag);
    if (!stream->Proceed(ok)) Remove(stream);
  }
}

void RowServer::WatchDeadlines() {
  MutexLock lock(mutex_);
  while (!stopping_) {
    for (Stream* stream : streams_) stream->CancelIfLate();
    mutex_.WaitUntil(After(kWatchInterval));
  }
}

}  // namespace shardline
