#include "rpc/shared_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <random>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "common/file.h"
#include "common/status.h"

namespace shardline {

constexpr std::string_view kPrefix = "shardline-";

absl::StatusOr<SharedMemory> SharedMemory::Create(size_t bytes) {
  // Beyond that limit the process would get SIGXFSZ.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes > limit.rlim_cur) {
    return Failure("cannot make shared memory that is larger than a file may be");
  }
  std::random_device random;
  const std::string name = absl::StrFormat("%s%08x%08x", kPrefix, random(), random());
  SharedMemory memory;
  memory.file_ = Descriptor(memfd_create(name.c_str(), MFD_CLOEXEC | MFD_ALLOW_SEALING));
  // With the seal, no process can take pages from under another.
  if (!memory.file_.valid() || ftruncate(memory.file_.get(), bytes) != 0 ||
      fcntl(memory.file_.get(), F_ADD_SEALS, F_SEAL_SHRINK) != 0) {
    return Failure("cannot make shared memory: ", ErrnoText());
  }
  memory.address_ = absl::StrCat("/proc/", getpid(), "/fd/", memory.file_.get(), " ", name);
  return memory;
}

absl::StatusOr<Buffer> SharedMemory::Map(std::string_view address, size_t bytes) {
  const auto [link, name] = std::pair<std::string, std::string>(absl::StrSplit(address, ' '));
  // On another host the same link may lead to a stranger's file, which must not even be opened.
  std::error_code ignored;
  if (!absl::StartsWith(name, kPrefix) ||
      std::filesystem::read_symlink(link, ignored) != absl::StrCat("/memfd:", name, " (deleted)")) {
    return Failure("the shared memory is not on this host");
  }
  const Descriptor file(open(link.c_str(), O_RDWR | O_CLOEXEC));
  struct stat info{};
  if (fstat(file.get(), &info) != 0 || std::cmp_not_equal(info.st_size, bytes) ||
      (std::max(0, fcntl(file.get(), F_GET_SEALS)) & F_SEAL_SHRINK) == 0) {
    return Failure("the shared memory is gone, or does not have ", bytes, " bytes");
  }
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (data == MAP_FAILED) return Failure("cannot map shared memory: ", ErrnoText());
  return Buffer({static_cast<char*>(data), [=](char*) { munmap(data, bytes); }}, bytes);
}

}  // namespace shardline
