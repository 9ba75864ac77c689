#include <block.h>
#include <inspection.h>
#include <ucontext.h>

#include <algorithm>
#include <atomic>
#include <barrier>
#include <csetjmp>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <utility>

namespace shardline::host_runtime {
namespace {

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
constexpr bool kSanitized = true;
#else
constexpr bool kSanitized = false;
#endif

thread_local Thread* own_thread = nullptr;

// What the threads of a block have in common.
template <typename Kind>
struct Block {
  Block(const cudaLaunchConfig_t& config, unsigned index, const std::function<void()>& kernel)
      : config(config), index(index), kernel(kernel), threads(config.blockDim.x) {
    const unsigned count = config.blockDim.x;
    // As much alignment as the tensor cores' loads need, and full of NaN.
    shared_memory.reset(std::aligned_alloc(32, (config.dynamicSmemBytes + 31) / 32 * 32));
    std::memset(shared_memory.get(), 0xff, config.dynamicSmemBytes);
    barriers.emplace_back(count);
    for (unsigned i = 0; i < count; ++i) {
      if (i % kWarpSize == 0) barriers.emplace_back(std::min(kWarpSize, count - i));
      threads[i] = {i, &barriers.front(), &barriers.back(), shared_memory.get()};
    }
  }

  ~Block() {
    if (state().removed_barrier != 0) return;
    for (const Thread& thread : threads) {
      if (thread.joint_calls != threads[thread.index - thread.index % kWarpSize].joint_calls)
        Fail("the lanes of a warp differ in their matrix operations");
    }
  }

  void Enter(unsigned thread) {
    gridDim = config.gridDim;
    blockDim = config.blockDim;
    blockIdx.x = index;
    threadIdx.x = thread;
    own_thread = &threads[thread];
  }

  void RunOwnThread() const {
    try {
      kernel();
    } catch (const Trap&) {
      state().stopped = true;
    }
    own_thread->warp->Leave();
    own_thread->block->Leave();
  }

  const cudaLaunchConfig_t& config;
  const unsigned index;
  const std::function<void()>& kernel;
  std::unique_ptr<void, decltype([](void* memory) { std::free(memory); })> shared_memory;
  std::deque<Kind> barriers;
  std::vector<Thread> threads;
};

class ThreadBarrier : public Barrier {
 public:
  explicit ThreadBarrier(unsigned threads) : barrier_(threads, {this}) {}

  uint32_t Wait(uint32_t votes) override {
    votes_.fetch_or(votes, std::memory_order_relaxed);
    barrier_.arrive_and_wait();
    return verdict_;
  }
  void Leave() override { barrier_.arrive_and_drop(); }

 private:
  struct CountVotes {
    void operator()() const noexcept { owner->verdict_ = owner->votes_.exchange(0); }
    ThreadBarrier* owner;
  };

  std::atomic<uint32_t> votes_ = 0;
  uint32_t verdict_ = 0;
  std::barrier<CountVotes> barrier_;
};

// Last first, so that a kernel that counts on their order is likely to fail.
void RunAsThreads(Block<ThreadBarrier> block) {
  std::vector<std::jthread> threads;
  for (unsigned thread = block.config.blockDim.x; thread-- > 0;) {
    threads.emplace_back([&, thread] {
      block.Enter(thread);
      block.RunOwnThread();
    });
  }
}

// Unlike swapcontext, this makes no system call.
[[gnu::noinline]] void Switch(std::jmp_buf from, std::jmp_buf to) {
  if (_setjmp(from) == 0) _longjmp(to, 1);
}

struct Fiber {
  static constexpr size_t kStackBytes = 64 << 10;

  std::jmp_buf place;
  std::unique_ptr<char[]> stack{new char[kStackBytes]};
  bool runnable = false;
};

// Launches take turns, so one set serves all.
struct Fibers {
  std::deque<Fiber> all;
  std::jmp_buf scheduler;
  std::function<void()> body;
};

Fibers& fibers() {
  static Fibers* const fibers = new Fibers;
  return *fibers;
}

// It runs the body each time that it is resumed.
[[gnu::noinline]] void AddFiber() {
  ucontext_t start;
  getcontext(&start);
  start.uc_stack = {.ss_sp = fibers().all.emplace_back().stack.get(),
                    .ss_size = Fiber::kStackBytes};
  void (*const run)() = [] {
    for (Fiber& own = fibers().all.back();; fibers().body()) Switch(own.place, fibers().scheduler);
  };
  makecontext(&start, run, 0);
  if (_setjmp(fibers().scheduler) == 0) setcontext(&start);
}

class FiberBarrier : public Barrier {
 public:
  explicit FiberBarrier(unsigned threads) : expected_(threads) {}

  uint32_t Wait(uint32_t votes) override {
    Fiber& own = fibers().all[own_thread->index];
    votes_ |= votes;
    waiting_.push_back(&own);
    OpenIfFull();
    Switch(own.place, fibers().scheduler);
    return verdict_;
  }
  void Leave() override {
    --expected_;
    OpenIfFull();
  }
  bool all_left() const { return expected_ == 0; }

 private:
  void OpenIfFull() {
    if (waiting_.size() < expected_) return;
    verdict_ = std::exchange(votes_, 0);
    for (Fiber* fiber : waiting_) fiber->runnable = true;
    waiting_.clear();
  }

  unsigned expected_;
  std::vector<Fiber*> waiting_;
  uint32_t votes_ = 0;
  uint32_t verdict_ = 0;
};

// The last thread that can run always does, so each warp gets as far ahead of the earlier ones as
// the barriers let it.
void RunAsFibers(Block<FiberBarrier> block) {
  auto& [all, scheduler, body] = fibers();
  const unsigned count = block.config.blockDim.x;
  while (all.size() < count) AddFiber();
  body = [&] { block.RunOwnThread(); };
  for (unsigned i = 0; i < count; ++i) all[i].runnable = true;
  const auto resume = [&](unsigned thread) {
    if (!std::exchange(all[thread].runnable, false)) return false;
    block.Enter(thread);
    Switch(scheduler, all[thread].place);
    return true;
  };
  while (!block.barriers.front().all_left()) {
    bool moved = false;
    for (unsigned end = count; end > 0;) {
      const unsigned begin = (end - 1) / kWarpSize * kWarpSize;
      bool warp_moved = false;
      for (unsigned thread = end; thread-- > begin;) warp_moved |= resume(thread);
      moved |= warp_moved;
      if (!warp_moved) end = begin;
    }
    if (!moved) Fail("the threads of a block wait at different barriers");
  }
}

}  // namespace

Thread& OwnThread() { return *own_thread; }

void Fail(const char* mistake) {
  std::fprintf(stderr, "a kernel is wrong: %s\n", mistake);
  std::abort();
}

// Fibers are a hundred times quicker at a barrier, but only real threads race.
void RunBlock(const cudaLaunchConfig_t& config, unsigned index,
              const std::function<void()>& kernel) {
  if (kSanitized || config.blockDim.x < kWarpSize) return RunAsThreads({config, index, kernel});
  RunAsFibers({config, index, kernel});
}

}  // namespace shardline::host_runtime
