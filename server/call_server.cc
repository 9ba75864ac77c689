#include "server/call_server.h"

#include <pthread.h>

#include <algorithm>
#include <new>

#include "common/machine.h"
#include "common/status.h"

namespace shardline {
namespace {

int ThreadsOf(CallServer::Lane lane) {
  switch (lane) {
    using enum CallServer::Lane;
    case kAtOnce:
      return 0;
    case kStatus:
      return 1;
    case kCoordination:
      return 2;
    case kReading:
      return std::clamp(ComputeThreads(), 2, 8);
    case kCheckpoints:
      return 4;
  }
  return 0;
}

}  // namespace

CallServer::CallServer(const Cluster& cluster, Outbox* outbox)
    : token_(cluster.credentials.token), timeout_(cluster.timeouts.progress), outbox_(outbox) {}

CallServer::~CallServer() {
  {
    MutexLock lock(mutex_);
    while (calls_ > 0) mutex_.Wait();
  }
  if (events_ == nullptr) return;
  events_->Shutdown();
  if (!thread_.joinable()) thread_ = std::thread([this] { Serve(); });
  thread_.join();
}

void CallServer::AddTo(grpc::ServerBuilder& builder) {
  builder.RegisterService(&service_);
  events_ = builder.AddCompletionQueue();
}

void CallServer::Start() {
  for (const Method& method : methods_) {
    lanes_.try_emplace(method.lane, ThreadsOf(method.lane));
    Listen(method);
  }
  thread_ = std::thread([this] { Serve(); });
}

void CallServer::Listen(const Method& method) {
  {
    MutexLock lock(mutex_);
    ++calls_;
  }
  method.listen(method);
}

void CallServer::Serve() {
  pthread_setname_np(pthread_self(), "shardline-calls");
  void* tag = nullptr;
  for (bool ok = false; events_->Next(&tag, &ok);) {
    auto* const call = static_cast<Call*>(tag);
    if (Proceed(*call, ok)) continue;
    delete call;
    MutexLock lock(mutex_);
    if (--calls_ == 0) mutex_.NotifyAll();
  }
}

bool CallServer::Proceed(Call& call, bool ok) {
  {
    MutexLock lock(call.mutex);
    if (!ok || call.stage == Call::Stage::kFinishing) return false;
    call.stage = Call::Stage::kAnswering;
    call.deadline = After(timeout_);
    Listen(*call.method);
    if (const absl::Status admitted = CheckToken(token_, call.context); !admitted.ok()) {
      call.stage = Call::Stage::kFinishing;
      call.Finish(admitted);
      return true;
    }
  }
  Queue(call);
  return true;
}

void CallServer::Queue(Call& call) {
  lanes_.at(call.method->lane).Submit([this, &call] { Ask(call); });
}

void CallServer::Ask(Call& call) {
  MutexLock lock(call.mutex);
  const Waiter waiter(call.deadline);
  Poll outcome;
  try {
    if (call.stage == Call::Stage::kAnswering) outcome = call.Answer(waiter);
  } catch (const std::bad_alloc&) {
    outcome = OutOfMemory();
  }
  if (outcome == absl::OkStatus() && outbox_ != nullptr && call.method->lane > Lane::kStatus) {
    call.stage = Call::Stage::kConfirming;
    call.position = outbox_->position();
  }
  if (call.stage == Call::Stage::kConfirming) outcome = outbox_->Confirm(call.position, waiter);
  if (!outcome) return clock_.Watch(waiter, [this, &call] { Queue(call); });
  call.stage = Call::Stage::kFinishing;
  call.Finish(*outcome);
}

}  // namespace shardline
