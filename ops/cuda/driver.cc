#include "ops/cuda/driver.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>

#include "absl/strings/str_join.h"
#include "common/status.h"

namespace shardline::cuda {
namespace {

// From cuda.h, which a build for CPUs does not have.
constexpr int kErrorNoDevice = 100;
constexpr int kCapabilityMajor = 75;
constexpr int kCapabilityMinor = 76;

int MajorOf(int cuda_version) { return cuda_version / 1000; }

std::string VersionName(int cuda_version) {
  return absl::StrCat(MajorOf(cuda_version), ".", cuda_version % 1000 / 10);
}

std::string CapabilityName(int capability) {
  return absl::StrCat(capability / 10, ".", capability % 10);
}

template <typename... Arguments>
int Call(void* library, const char* function, Arguments... arguments) {
  return reinterpret_cast<int (*)(Arguments...)>(dlsym(library, function))(arguments...);
}

absl::Status Explain(void* library, int error) {
  if (error == 0) return absl::OkStatus();
  const char* text = nullptr;
  Call(library, "cuGetErrorString", error, &text);
  return BadInput("the NVIDIA driver does not work: ", text != nullptr ? text : "unknown error",
                  " (", error, ")");
}

absl::StatusOr<Driver::Gpu> Describe(void* library, int index) {
  int device = 0;
  int major = 0;
  int minor = 0;
  std::array<char, 256> name{};
  const auto ask = [&](const char* function, auto... arguments) {
    return Explain(library, Call(library, function, arguments...));
  };
  RETURN_IF_ERROR(ask("cuDeviceGet", &device, index));
  RETURN_IF_ERROR(ask("cuDeviceGetName", name.data(), static_cast<int>(name.size() - 1), device));
  RETURN_IF_ERROR(ask("cuDeviceGetAttribute", &major, kCapabilityMajor, device));
  RETURN_IF_ERROR(ask("cuDeviceGetAttribute", &minor, kCapabilityMinor, device));
  return Driver::Gpu{name.data(), major * 10 + minor};
}

}  // namespace

absl::StatusOr<Driver> Driver::Query() {
  Driver driver;
  // It stays loaded, as CUDA's runtime is about to use it.
  void* const library = dlopen("libcuda.so.1", RTLD_NOW);
  if (library == nullptr) return driver;
  const int started = Call(library, "cuInit", 0U);
  if (started == kErrorNoDevice) return driver;
  RETURN_IF_ERROR(Explain(library, started));
  RETURN_IF_ERROR(Explain(library, Call(library, "cuDriverGetVersion", &driver.cuda_version)));
  int count = 0;
  RETURN_IF_ERROR(Explain(library, Call(library, "cuDeviceGetCount", &count)));
  for (int i = 0; i < count; ++i) {
    ASSIGN_OR_RETURN(driver.gpus.emplace_back(), Describe(library, i));
  }
  return driver;
}

absl::Status Driver::Check(const Build& build) const {
  if (gpus.empty()) return BadInput("no GPU was found");
  // Any driver of a major version runs the machine code of all its minor ones.
  if (MajorOf(cuda_version) >= MajorOf(build.cuda_version)) return absl::OkStatus();
  return BadInput("the NVIDIA driver supports CUDA ", VersionName(cuda_version),
                  ", but Shardline is built for CUDA ", VersionName(build.cuda_version),
                  "; update the driver, or use the CPU");
}

absl::Status Driver::CheckGpu(const Build& build, int index) const {
  const Gpu& gpu = gpus[index];
  const auto runs = [&](int code) {
    return code / 10 == gpu.capability / 10 && code <= gpu.capability;
  };
  if (std::ranges::any_of(build.capabilities, runs)) return absl::OkStatus();
  const bool takes_ptx = gpu.capability > build.capabilities.front();
  if (takes_ptx && cuda_version >= build.cuda_version) return absl::OkStatus();
  const std::string mismatch =
      absl::StrCat("GPU ", index, " (", gpu.name, ") has compute capability ",
                   CapabilityName(gpu.capability), ", but Shardline has code for ",
                   absl::StrJoin(build.capabilities, ", ",
                                 [](std::string* to, int code) { *to += CapabilityName(code); }));
  if (!takes_ptx) {
    return BadInput(mismatch, "; choose a newer GPU with CUDA_VISIBLE_DEVICES, or use the CPU");
  }
  return BadInput(mismatch, "; update the NVIDIA driver from CUDA ", VersionName(cuda_version),
                  " to ", VersionName(build.cuda_version), ", which can compile the rest");
}

}  // namespace shardline::cuda
