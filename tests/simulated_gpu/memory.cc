#include "tests/simulated_gpu/memory.h"

#include <ATen/ops/empty_like.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <inspection.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <utility>

#include "tests/simulated_gpu/streams.h"

namespace shardline::simulated_gpu {
namespace {

// No address is used twice, so a kernel that reads freed memory finds zeros.
constexpr size_t kArenaBytes = size_t{1} << 38;
constexpr size_t kPage = 4096;

struct Arena {
  Arena() {
    const int file = memfd_create("simulated-gpu", MFD_CLOEXEC);
    TORCH_CHECK(file >= 0 && ftruncate(file, kArenaBytes) == 0, "cannot make the GPUs' memory");
    const auto map = [&](int access) {
      void* memory = mmap(nullptr, kArenaBytes, access, MAP_SHARED | MAP_NORESERVE, file, 0);
      TORCH_CHECK(memory != MAP_FAILED, "cannot map the GPUs' memory");
      return static_cast<char*>(memory);
    };
    guarded = map(PROT_NONE);
    plain = map(PROT_READ | PROT_WRITE);
    close(file);
  }

  char* guarded;
  char* plain;
  std::atomic<size_t> used = 0;
  std::atomic<bool> open = false;
};

// Never destroyed, as tensors may outlive it otherwise.
Arena& arena() {
  static Arena* const arena = new Arena;
  return *arena;
}

thread_local int launches_in_progress = 0;

class Blocks : public c10::Allocator {
 public:
  explicit Blocks(bool pinned) : pinned_(pinned) {}

  c10::DataPtr allocate(size_t bytes) override {
    bytes = (bytes / kPage + 1) * kPage;
    const size_t offset = arena().used.fetch_add(bytes);
    TORCH_CHECK(offset + bytes <= kArenaBytes, "the simulated GPUs are out of memory");
    char* const plain = arena().plain + offset;
    std::memset(plain, 0xff, bytes);
    const auto release = [=](void*) { madvise(plain, bytes, MADV_REMOVE); };
    if (pinned_) return c10::InefficientStdFunctionContext::makeDataPtr(plain, release, c10::kCPU);
    return c10::InefficientStdFunctionContext::makeDataPtr(
        arena().guarded + offset, release, c10::impl::VirtualGuardImpl(kType).getDevice());
  }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    std::memcpy(to, from, bytes);
  }

 private:
  bool pinned_;
};

}  // namespace

c10::Allocator* DeviceAllocator() {
  static Blocks blocks(/*pinned=*/false);
  return &blocks;
}

c10::Allocator* PinnedAllocator() {
  static Blocks blocks(/*pinned=*/true);
  return &blocks;
}

bool IsPinned(const void* address) {
  return reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(arena().plain) <
         kArenaBytes;
}

void SetOpen(bool open) {
  if (arena().open.exchange(open) == open) return;
  mprotect(arena().guarded, kArenaBytes, open ? PROT_READ | PROT_WRITE : PROT_NONE);
}

at::Tensor HostView(const at::Tensor& tensor) {
  if (!tensor.defined() || tensor.is_cpu()) return tensor;
  const ptrdiff_t offset =
      tensor.numel() == 0 ? 0 : static_cast<char*>(tensor.data_ptr()) - arena().guarded;
  TORCH_CHECK(offset >= 0 && std::cmp_less(offset, kArenaBytes), "a GPU's tensor is on the host");
  return at::from_blob(arena().plain + offset, tensor.sizes(), tensor.strides(),
                       tensor.scalar_type());
}

Launch::Launch() {
  BeginWork();
  if (launches_in_progress++ == 0) ++host_runtime::state().launches;
}

Launch::~Launch() { --launches_in_progress; }

void Copy(const at::Tensor& from, const at::Tensor& to, bool non_blocking) {
  SetOpen(false);
  if (launches_in_progress > 0 || from.is_cpu() == to.is_cpu()) {
    const Launch launch;
    HostView(to).copy_(HostView(from));
    return;
  }
  host_runtime::State& state = host_runtime::state();
  (to.is_cpu() ? state.bytes_to_host : state.bytes_to_device) += static_cast<int64_t>(to.nbytes());
  const int stream = CurrentStream();
  const bool pinned = IsPinned((to.is_cpu() ? to : from).data_ptr());
  // The allocators keep memory for the default stream's work, and know nothing of another's.
  const auto kept = stream == 0 ? std::pair(from, to) : std::pair<at::Tensor, at::Tensor>();
  const auto plain = [](const at::Tensor& tensor) {
    const at::Tensor host = HostView(tensor);
    return at::from_blob(host.data_ptr(), host.sizes(), host.strides(), host.scalar_type());
  };
  const at::Tensor source = from.is_cpu() && !pinned ? from.detach().clone() : plain(from);
  const at::Tensor target = plain(to);
  const at::Tensor on_the_way = to.is_cpu() ? at::empty_like(target) : target;
  Queue(
      stream, [kept, source, on_the_way](bool) { return on_the_way.copy_(source).defined(); },
      [kept, target, on_the_way] { target.copy_(on_the_way); });
  if (!non_blocking || (to.is_cpu() && !pinned)) HostWait(MarkOf(stream));
}

}  // namespace shardline::simulated_gpu
