#include "worker/client/row_client.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "proto/pserver.grpc.pb.h"

namespace shardline::internal {

// gRPC has only one deadline for a whole stream, so this keeps one for each call.
class RowClient::Stream {
 public:
  Stream(Connection& connection, const std::shared_ptr<grpc::Channel>& channel)
      : stub_(channel),
        context_(connection),
        wire_(stub_.AsyncExchange(&context_, &events_, this)) {}

  ~Stream() {
    context_.TryCancel();
    if (!finished_) Finish();
    events_.Shutdown();
    void* tag = nullptr;
    for (bool ok = false; events_.Next(&tag, &ok);) {
    }
  }

  void set_deadline(Deadline deadline) { deadline_ = deadline; }

  // These return false once the stream has broken. The first does not wait for its write.
  bool Send(const proto::RowsRequest& request) {
    if (!Settle()) return false;
    ++pending_;
    wire_->Write(request, this);
    return true;
  }
  bool Receive(proto::RowsReply& reply) {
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

  proto::RowExchange::Stub stub_;
  grpc::CompletionQueue events_;
  Connection::Context context_;
  const std::unique_ptr<grpc::ClientAsyncReaderWriter<proto::RowsRequest, proto::RowsReply>> wire_;
  // At first, the opening.
  int pending_ = 1;
  Deadline deadline_;
  bool sound_ = true;
  bool late_ = false;
  bool finished_ = false;
};

RowClient::RowClient(Connection& connection,
                     std::function<std::shared_ptr<grpc::Channel>()> channel, bool may_share)
    : connection_(connection), channel_(std::move(channel)), shares_(may_share) {}

RowClient::~RowClient() = default;

absl::Status RowClient::Run(const Connection::Wait& wait, Call call) {
  return connection_.Retry(wait, [&](Deadline deadline) {
    MutexLock lock(mutex_);
    if (stream_ == nullptr) stream_ = std::make_unique<Stream>(connection_, channel_());
    stream_->set_deadline(deadline);
    for (proto::RowsReply reply; call(*stream_, reply);) {
      if (!reply.cannot_share()) return grpc::Status::OK;
      shares_ = false;
    }
    return std::exchange(stream_, nullptr)->Finish();
  });
}

absl::Status RowClient::Pull(const Connection::Wait& wait, proto::PullRequest request, size_t bytes,
                             TableService::Sink sink) {
  proto::RowsRequest call;
  *call.mutable_pull() = std::move(request);
  absl::Status consumed;
  RETURN_IF_ERROR(Run(wait, [&](Stream& stream, proto::RowsReply& reply) {
    const Buffer room = (shares_ ? segments_.Lend(bytes) : std::nullopt).value_or(Buffer());
    if (!segments_.Describe(room, *call.mutable_shared())) call.clear_shared();
    size_t offset = 0;
    const auto take = [&](std::string_view piece) {
      if (consumed.ok() && !piece.empty()) consumed = sink(offset, piece);
      offset += piece.size();
    };
    for (bool sent = stream.Send(call); sent && stream.Receive(reply);) {
      const std::string_view shared(room.data(), room.size());
      take(shared.substr(std::min(offset, shared.size()), reply.shared_bytes()));
      for (std::string_view slice : reply.rows().Chunks()) take(slice);
      if (!reply.more()) return true;
    }
    segments_.Retire(room);
    return false;
  }));
  return consumed;
}

Buffer RowClient::Lend(size_t bytes) {
  std::optional<Buffer> shared = shares_ ? segments_.Lend(bytes) : std::nullopt;
  return shared ? *std::move(shared) : buffers_.Lend(bytes);
}

absl::Status RowClient::Push(const Connection::Wait& wait, const proto::PushHeader& header,
                             const Buffer& payload) {
  return Run(wait, [&](Stream& stream, proto::RowsReply& reply) {
    proto::RowsRequest request;
    *request.mutable_push() = header;
    const bool shared = shares_ && segments_.Describe(payload, *request.mutable_shared());
    if (!shared) request.clear_shared();
    size_t sent = shared ? payload.size() : 0;
    bool sound = true;
    do {
      const size_t size = std::min<size_t>(kChunkBytes, payload.size() - sent);
      if (size > 0) request.set_payload(payload.Share(sent, size));
      sent += size;
      sound = stream.Send(request);
      request.clear_push();
    } while (sound && sent < payload.size());
    if (!sound || !stream.Receive(reply)) {
      segments_.Retire(payload);
      return false;
    }
    if (reply.stop_step() > 0) stop_step_ = reply.stop_step();
    return true;
  });
}

}  // namespace shardline::internal
