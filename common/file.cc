#include "common/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "absl/cleanup/cleanup.h"
#include "common/status.h"
#include "crc32c/crc32c.h"

namespace shardline {

namespace fs = std::filesystem;

std::string ErrnoText() { return std::generic_category().message(errno); }

bool IsFile(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

bool IsFolder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

absl::Status CreateFolder(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path, error);
  if (error) return BadInput("cannot create the folder ", path.string(), ": ", error.message());
  if (access(path.c_str(), W_OK | X_OK) != 0) {
    return BadInput("cannot write in the folder ", path.string(), ": ", ErrnoText());
  }
  return absl::OkStatus();
}

absl::Status SyncFolder(const fs::path& path) {
  const int fd = open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (fd < 0) return Failure("cannot open ", path.string(), ": ", ErrnoText());
  absl::Cleanup close_fd = [fd] { close(fd); };
  // EINVAL is how a file system says that it has no folders to sync.
  if (fsync(fd) != 0 && errno != EINVAL) {
    return Failure("cannot sync ", path.string(), ": ", ErrnoText());
  }
  return absl::OkStatus();
}

absl::Status ReplaceFile(const fs::path& path, std::string_view bytes) {
  const std::string aside = absl::StrCat(path.string(), ".", getpid(), ".part");
  absl::Cleanup remove_aside = [&] { std::remove(aside.c_str()); };
  ASSIGN_OR_RETURN(FileWriter file, FileWriter::Create(aside));
  RETURN_IF_ERROR(file.Append(bytes));
  RETURN_IF_ERROR(file.Finish().status());
  if (std::rename(aside.c_str(), path.c_str()) == 0) return absl::OkStatus();
  return Failure("cannot write ", path.string(), ": ", ErrnoText());
}

absl::StatusOr<MappedFile> MappedFile::Open(const fs::path& path) {
  const auto error = [&](std::string_view cause) {
    return BadInput("cannot read ", path.string(), ": ", cause);
  };
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  const int fd = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (fd < 0) return error(ErrnoText());
  absl::Cleanup close_fd = [fd] { close(fd); };
  struct stat info{};
  if (fstat(fd, &info) != 0) return error(ErrnoText());
  if (S_ISDIR(info.st_mode)) return error("it is a folder");
  if (!S_ISREG(info.st_mode)) return error("it is not a regular file");

  MappedFile file;
  const size_t size = file.size_ = info.st_size;
  if (size == 0) return file;
  void* data = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, fd, 0);
  if (data == MAP_FAILED) return error(ErrnoText());
  file.data_.reset(static_cast<const char*>(data), [=](const char*) { munmap(data, size); });
  return file;
}

void FileDigest::Extend(std::string_view data) {
  bytes += std::ssize(data);
  crc32c = crc32c::Extend(crc32c, reinterpret_cast<const uint8_t*>(data.data()), data.size());
}

absl::StatusOr<FileWriter> FileWriter::Create(const fs::path& path) {
  FileWriter writer;
  writer.path_ = path.string();
  writer.file_.reset(std::fopen(path.c_str(), "wbe"));
  if (writer.file_ == nullptr) return writer.WriteError();
  return writer;
}

absl::Status FileWriter::Append(std::string_view data) {
  if (data.empty()) return absl::OkStatus();
  if (std::fwrite(data.data(), data.size(), 1, file_.get()) != 1) return WriteError();
  digest_.Extend(data);
  return absl::OkStatus();
}

absl::StatusOr<FileDigest> FileWriter::Finish() {
  if (std::fflush(file_.get()) != 0 || fsync(fileno(file_.get())) != 0 ||
      std::fclose(file_.release()) != 0) {
    return WriteError();
  }
  return digest_;
}

absl::Status FileWriter::WriteError() const {
  return Failure("cannot write ", path_, ": ", ErrnoText());
}

}  // namespace shardline
