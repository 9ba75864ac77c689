// What all CUDA kernels run on. Every pointer and span that they take or give is of device memory,
// unless it says otherwise.
//
// They only queue work, except where a function says that it waits. Their results are the same on
// every run, and in the order of the CPU's. Bad input gives a status, but a failure of the device
// throws, as it does in LibTorch's allocator.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

namespace shardline::cuda {

// Device memory, which copies share.
template <typename T>
class Array {
 public:
  Array() = default;
  Array(std::shared_ptr<void> memory, int64_t size) : memory_(std::move(memory)), size_(size) {}

  T* data() const { return static_cast<T*>(memory_.get()); }
  int64_t size() const { return size_; }
  std::span<const T> span() const { return {data(), static_cast<size_t>(size_)}; }
  Array first(int64_t count) const { return {memory_, count}; }

 private:
  std::shared_ptr<void> memory_;
  int64_t size_ = 0;
};

class Stream {
 public:
  virtual ~Stream() = default;

  // A cudaStream_t.
  virtual void* handle() const = 0;

  template <typename T>
  Array<T> Allocate(int64_t count) const {
    return {count == 0 ? nullptr : AllocateBytes(count * sizeof(T)), count};
  }

  template <typename T>
  Array<T> Filled(int64_t count, uint8_t byte) const {
    const Array<T> array = Allocate<T>(count);
    Fill(array.data(), byte, count * sizeof(T));
    return array;
  }

  // `host` may be reused as soon as this returns.
  template <typename T>
  Array<T> Upload(std::span<const T> host) const {
    const Array<T> array = Allocate<T>(std::ssize(host));
    Copy(array.data(), host.data(), host.size_bytes(), Direction::kUp);
    return array;
  }

  // These two wait.
  template <typename T>
  std::vector<T> Download(std::span<const T> values) const {
    std::vector<T> host(values.size());
    Copy(host.data(), values.data(), values.size_bytes(), Direction::kDown);
    return host;
  }
  template <typename T>
  T Read(const T* value) const {
    return Download(std::span(value, 1))[0];
  }

  void Fill(void* memory, uint8_t byte, size_t bytes) const;

 private:
  enum class Direction { kUp, kDown };

  // The memory may be released while work that uses it is still queued.
  virtual std::shared_ptr<void> AllocateBytes(size_t bytes) const = 0;
  void Copy(void* to, const void* from, size_t bytes, Direction direction) const;
};

}  // namespace shardline::cuda
