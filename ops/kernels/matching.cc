#include <map>
#include <mutex>
#include <tuple>

#include "common/status.h"
#include "ops/kernels/kernels.h"

namespace shardline {

// Making a matrix takes some milliseconds, so a few are kept.
absl::Status MultiplyByMatching(const Kernels& kernels, int gpu, const MatchingShape& shape,
                                bool transposed, const View& input, const View& output) {
  constexpr size_t kMostKept = 16;
  using Key = std::tuple<const Kernels*, int, Element, bool, int, int, int, int, double>;
  static std::mutex mutex;
  // Never destroyed, as a GPU's memory cannot be freed at exit.
  static auto& kept = *new std::map<Key, std::shared_ptr<Kernels::Multiplier>>;
  const Key key(&kernels, gpu, input.element, transposed, shape.steps, shape.durations, shape.bins,
                shape.samples_per_bin, shape.margin);
  std::unique_lock lock(mutex);
  if (!kept.contains(key)) {
    ASSIGN_OR_RETURN(SparseMatrix matrix, MatchingMatrix(shape));
    if (kept.size() == kMostKept) kept.clear();
    kept.emplace(key, std::make_shared<Kernels::Multiplier>(kernels.Prepare(
                          transposed ? matrix.Transposed() : std::move(matrix), input.element)));
  }
  const auto multiply = kept.at(key);
  lock.unlock();
  (*multiply)(input, output);
  return absl::OkStatus();
}

}  // namespace shardline
