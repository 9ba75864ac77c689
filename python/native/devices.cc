#include "python/native/devices.h"

#include <dlfcn.h>

#include <atomic>
#include <bit>

#include "absl/cleanup/cleanup.h"
#include "worker/collectives/peer_wait.h"
#include "worker/collectives/process_groups.h"

namespace shardline::python {
namespace {

// What GCC compiles `omp parallel` to. LLVM's and Intel's runtimes have it too.
void (*omp_parallel)(void (*body)(void*), void* argument, unsigned threads, unsigned flags);
int (*omp_threads)();

// Tasks differ in size, so each thread takes the next one instead of a fixed share.
void RunInParallel(int64_t count, Workers::Task task) {
  std::atomic<int64_t> next = 0;
  std::atomic_flag failed;
  std::exception_ptr failure;
  auto share = [&] {
    try {
      for (int64_t i = next++; i < count; i = next++) task(i);
    } catch (...) {
      if (!failed.test_and_set()) failure = std::current_exception();
    }
  };
  if (count == 1) return task(0);
  omp_parallel([](void* body) { (*static_cast<decltype(share)*>(body))(); }, &share, 0, 0);
  if (failure) std::rethrow_exception(failure);
}

Workers PyTorchWorkers() {
  const int threads = omp_parallel == nullptr || omp_threads == nullptr ? 1 : omp_threads();
  return threads == 1 ? Workers() : Workers{threads, RunInParallel};
}

thread_local void* current_stream = nullptr;

class PyTorchStream final : public cuda::Stream {
 public:
  explicit PyTorchStream(Held gpu) : gpu_(std::move(gpu)) {}

  void* handle() const override { return current_stream; }

 private:
  std::shared_ptr<void> AllocateBytes(size_t bytes) const override {
    const auto memory = gpu_.Call<View>("allocate", bytes);
    return {memory.owner, memory.data};
  }

  const Held gpu_;
};

class Gpu final : public Device {
 public:
  Gpu(Job& job, const DeviceKernels& kernels)
      : job_(job), kernels_(kernels), copies_(kernels.gpu->Call<Held>("copies")) {}

  Buffer Allocate(size_t bytes) override {
    return BufferOf(kernels_.gpu->Call<View>("allocate", bytes));
  }
  Buffer AllocateHost(size_t bytes) override {
    return BufferOf(copies_.Call<View>("allocate_host", bytes));
  }
  Buffer ToHost(const Buffer& on_device) override {
    return BufferOf(copies_.Call<View>("to_host", kernels_.On(Bytes(on_device))));
  }
  Buffer ToDevice(const Buffer& on_host) override {
    return BufferOf(copies_.Call<View>("to_device", Bytes(on_host)));
  }

  absl::Status Wait() override {
    copies_.Call("mark");
    return AwaitGpu(job_, [&] { return copies_.Call<bool>("reached"); });
  }

 private:
  static View Bytes(const Buffer& buffer) {
    return shardline::ViewOf<uint8_t>(buffer, 0, buffer.size());
  }

  void Launch(std::span<const CopyTask> pieces, Summary* summaries) override {
    Entering([&] { kernels_->Copy(pieces, summaries); });
  }
  void Launch(std::span<const UpdateTask> pieces) override {
    Entering([&] { kernels_->Update(pieces); });
  }

  void Entering(absl::FunctionRef<void()> launch) const {
    kernels_.gpu->Call("__enter__");
    const absl::Cleanup leave = [&] { kernels_.gpu->Call("__exit__"); };
    launch();
  }

  Job& job_;
  const DeviceKernels& kernels_;
  const Held copies_;
};

}  // namespace

DeviceKernels* DeviceKernels::OfCpu(const std::string& library) {
  if (void* const loaded = dlopen(library.c_str(), RTLD_LAZY | RTLD_NOLOAD)) {
    omp_parallel = reinterpret_cast<decltype(omp_parallel)>(dlsym(loaded, "GOMP_parallel"));
    omp_threads = reinterpret_cast<decltype(omp_threads)>(dlsym(loaded, "omp_get_max_threads"));
  }
  return new DeviceKernels{MakeCpuKernels(PyTorchWorkers)};
}

DeviceKernels* DeviceKernels::OfGpu(py::handle gpu, int index, const std::string& library) {
  const absl::StatusOr<const CudaLibrary*> cuda = LoadCuda(library.c_str());
  const absl::Status usable = cuda.ok() ? (*cuda)->check(index) : cuda.status();
  if (!usable.ok()) throw std::runtime_error(std::string(usable.message()));
  auto made = std::make_unique<DeviceKernels>();
  ViewOf(gpu.attr("allocate")(1), &made->where);
  made->cuda = *cuda;
  made->gpu.emplace(gpu);
  made->stream = std::make_unique<PyTorchStream>(*made->gpu);
  made->kernels = made->cuda->kernels(*made->stream);
  return made.release();
}

void DeviceKernels::Enter(uintptr_t stream) const {
  cuda->select(where.device_id);
  current_stream = std::bit_cast<void*>(stream);
}

std::unique_ptr<Device> MakeDevice(Job& job, const DeviceKernels& kernels) {
  if (kernels.cuda == nullptr) return MakeHostDevice(*kernels.kernels);
  return std::make_unique<Gpu>(job, kernels);
}

}  // namespace shardline::python
