#pragma once

#include <memory>

#include "common/mutex.h"
#include "grpcpp/client_context.h"
#include "grpcpp/completion_queue.h"
#include "grpcpp/support/async_stream.h"

namespace shardline {

// The caller's end of a long-lived stream. gRPC has only one deadline for a whole stream, and this
// has one that can be moved. Use it from one thread at a time.
template <typename Request, typename Reply>
class TimedStream {
 public:
  // Calls `open`, a stub's AsyncMETHOD. `stub` and `context` must outlive the stream.
  template <typename Stub, typename Open>
  TimedStream(Stub& stub, Open open, grpc::ClientContext& context)
      : context_(context), wire_((stub.*open)(&context, &events_, this)) {}

  ~TimedStream() {
    context_.TryCancel();
    if (!finished_) Finish();
    events_.Shutdown();
    void* tag = nullptr;
    for (bool ok = false; events_.Next(&tag, &ok);) {
    }
  }

  void set_deadline(Deadline deadline) { deadline_ = deadline; }

  // These return false once the stream has broken. The first does not wait for its write.
  bool Send(const Request& request) {
    if (!Settle()) return false;
    ++pending_;
    wire_->Write(request, this);
    return true;
  }
  bool Receive(Reply& reply) {
    ++pending_;
    wire_->Read(&reply, this);
    return Settle();
  }

  // Says why it has broken.
  grpc::Status Finish() {
    Settle();
    grpc::Status status;
    ++pending_;
    wire_->Finish(&status, this);
    Settle();
    finished_ = true;
    if (late_) return {grpc::DEADLINE_EXCEEDED, "no answer came"};
    return status.ok() ? grpc::Status(grpc::UNAVAILABLE, "the stream ended") : status;
  }

 private:
  // Waits for all that has been started.
  bool Settle() {
    for (; pending_ > 0; --pending_) {
      void* tag = nullptr;
      bool ok = false;
      const gpr_timespec patience =
          gpr_time_from_nanos(absl::ToInt64Nanoseconds(Until(deadline_)), GPR_TIMESPAN);
      if (events_.AsyncNext(&tag, &ok, gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC), patience)) !=
          grpc::CompletionQueue::GOT_EVENT) {
        late_ = true;
        context_.TryCancel();
        events_.Next(&tag, &ok);
      }
      sound_ &= ok && !late_;
    }
    return sound_;
  }

  grpc::CompletionQueue events_;
  grpc::ClientContext& context_;
  const std::unique_ptr<grpc::ClientAsyncReaderWriter<Request, Reply>> wire_;
  // At first, the opening.
  int pending_ = 1;
  Deadline deadline_;
  bool sound_ = true;
  bool late_ = false;
  bool finished_ = false;
};

}  // namespace shardline
