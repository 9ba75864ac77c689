#pragma once

#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <iostream>
#include <memory>
#include <mutex>
#include <optional>
#include <tuple>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "python/native/errors.h"
#include "python/native/interrupter.h"
#include "worker/worker_state.h"

namespace shardline::python {

// A Worker as Python holds it. Its functions need the GIL.
class HeldWorker {
 public:
  HeldWorker(const Cluster& cluster, StoreOpener* open_store) {
    worker_ = interrupter_->Run([&] {
      return internal::WorkerState::Join(cluster, interrupter_->source().get_token(), open_store);
    });
  }

  ~HeldWorker() {
    // At exit, ending gRPC's threads would race with OpenSSL's clean-up, which an interpreter that
    // has used OpenSSL before us has turned on.
    if (!InOwnProcess() || Py_IsInitialized() == 0) {
      std::ignore = worker_.release();
      std::ignore = interrupter_.release();
      return;
    }
    const py::gil_scoped_release release;
    worker_.reset();
  }

  // Runs `call(worker)` without the GIL, in turn with other threads, and unwraps its result.
  template <typename Call>
  auto Run(Call call) {
    // First, as another thread may have had its turn at the time of the fork.
    Unwrap(internal::WorkerState::Of(*worker_).CheckProcess());
    // Python code that a call runs, such as an optimizer's hook, may call again.
    if (caller_ == std::this_thread::get_id()) return Unlocked([&] { return call(*worker_); });
    return interrupter_->Run([&] {
      const std::lock_guard turn(mutex_);
      caller_ = std::this_thread::get_id();
      const absl::Cleanup done = [&] { caller_ = std::thread::id(); };
      return call(*worker_);
    });
  }

  // A failure does not wait for another thread's call to end by itself.
  void Close(const absl::Status& outcome) {
    if (!InOwnProcess()) return;
    const bool busy = !std::unique_lock(mutex_, std::try_to_lock);
    if (busy && !outcome.ok()) interrupter_->source().request_stop();
    Run([&](Worker& worker) {
      const absl::Status closed = worker.Close(outcome);
      return outcome.ok() ? closed : absl::OkStatus();
    });
  }

  // For Python's exit, whose handlers cannot see the exit code. Flushes now, and leaves the job
  // once the interpreter has ended and the code is known.
  void CloseAtExit() {
    if (!InOwnProcess()) return;
    Run(std::mem_fn(&Worker::Flush));
    on_exit(Leave, &internal::WorkerState::Of(*worker_));
  }

  // For what never changes.
  const Worker& worker() const { return *worker_; }

 private:
  static void Leave(int code, void* worker) {
    auto& state = *static_cast<internal::WorkerState*>(worker);
    // A handler of the program's that ran after ours may have closed it.
    if (std::exchange(state.closed, true)) return;
    absl::Status left =
        state.job.Leave(code == 0 ? absl::OkStatus() : Failure("it exited with code ", code));
    state.job.AwaitOtherTrainers();
    left.Update(state.CheckFinished());
    if (code != 0 || left.ok()) return;
    std::cerr << "shardline: error: " << left.message() << '\n';
    std::fflush(nullptr);
    std::_Exit(1);
  }

  bool InOwnProcess() const { return internal::WorkerState::Of(*worker_).CheckProcess().ok(); }

  std::unique_ptr<Interrupter> interrupter_ = std::make_unique<Interrupter>();
  std::mutex mutex_;
  std::atomic<std::thread::id> caller_;
  std::unique_ptr<Worker> worker_;
};

}  // namespace shardline::python
