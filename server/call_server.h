#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "cluster/cluster.h"
#include "common/thread_pool.h"
#include "proto/pserver.grpc.pb.h"
#include "rpc/channel.h"
#include "server/async_service.h"
#include "server/durability/outbox.h"

namespace shardline {

// Serves the calls of ParameterServer to callers that have the token, on a fixed number of threads.
// A call that waits for other trainers, or for the next pserver, holds none of them.
class CallServer final : public AsyncService {
 public:
  using Service = proto::ParameterServer::AsyncService;

  // Each lane has its own threads, so a call queues only behind those of its own kind.
  enum class Lane {
    // Answered on arrival, however busy the process is. It must not block. Neither this nor the
    // next
    // waits for the outbox.
    kAtOnce,
    kStatus,
    kCoordination,
    kReading,
    kCheckpoints,
  };

  // An answer leaves when `outbox`, if there is one, has confirmed all that came before it.
  CallServer(const Cluster& cluster, Outbox* outbox);
  ~CallServer() override;

  // `listen` is a Service::RequestMETHOD. `answer(request, response, waiter)` returns a Poll.
  template <typename Base, typename Request, typename Response, typename Handler>
  void Add(void (Base::*listen)(grpc::ServerContext*, Request*,
                                grpc::ServerAsyncResponseWriter<Response>*, grpc::CompletionQueue*,
                                grpc::ServerCompletionQueue*, void*),
           Lane lane, Handler answer);

  void AddTo(grpc::ServerBuilder& builder) override;
  void Start() override;

 private:
  struct Method;

  // What a call has that depends on its method.
  class Call {
   public:
    virtual ~Call() = default;
    virtual Poll Answer(const Waiter& waiter) = 0;
    virtual void Finish(const absl::Status& status) = 0;

    const Method* method = nullptr;
    grpc::ServerContext context;
    // An event may come before the function that asked for it has returned.
    Mutex mutex;
    enum class Stage { kListening, kAnswering, kConfirming, kFinishing } stage = Stage::kListening;
    Deadline deadline;
    // That of the outbox, when the call had its answer.
    int64_t position = 0;
  };

  struct Method {
    Lane lane;
    // Makes a call that is waiting for a caller.
    std::function<void(const Method&)> listen;
  };

  void Listen(const Method& method);
  void Serve();
  // Returns false when the call has ended.
  bool Proceed(Call& call, bool ok);
  void Queue(Call& call);
  void Ask(Call& call);

  const std::string token_;
  const absl::Duration timeout_;
  Outbox* const outbox_;
  Service service_;
  std::unique_ptr<grpc::ServerCompletionQueue> events_;
  std::vector<Method> methods_;
  Monitor mutex_;
  int calls_ ABSL_GUARDED_BY(mutex_) = 0;
  std::map<Lane, ThreadPool> lanes_;
  WaiterClock clock_;
  std::thread thread_;
};

template <typename Base, typename Request, typename Response, typename Handler>
void CallServer::Add(void (Base::*listen)(grpc::ServerContext*, Request*,
                                          grpc::ServerAsyncResponseWriter<Response>*,
                                          grpc::CompletionQueue*, grpc::ServerCompletionQueue*,
                                          void*),
                     Lane lane, Handler answer) {
  using Function = std::function<Poll(const Request&, Response&, const Waiter&)>;
  struct Typed final : Call {
    Poll Answer(const Waiter& waiter) override { return function(request, response, waiter); }
    void Finish(const absl::Status& status) override {
      writer.Finish(response, ToGrpc(status), static_cast<Call*>(this));
    }

    Function function;
    Request request;
    Response response;
    grpc::ServerAsyncResponseWriter<Response> writer{&context};
  };
  methods_.push_back(
      {lane, [this, listen, function = Function(std::move(answer))](const Method& method) {
         auto* const call = new Typed;
         MutexLock lock(call->mutex);
         call->method = &method;
         call->function = function;
         (service_.*listen)(&call->context, &call->request, &call->writer, events_.get(),
                            events_.get(), static_cast<Call*>(call));
       }});
}

}  // namespace shardline
