#include <vector>

#include "ops/boundary_matching/boundary_matching_cuda.h"
#include "ops/cuda/launch.h"

namespace shardline::cuda {

template <typename T>
SparseMatrix<T>::SparseMatrix(const Stream& stream, const shardline::SparseMatrix& host)
    : width_(host.width),
      offsets_(stream.Upload<int64_t>(host.offsets)),
      columns_(stream.Upload<int32_t>(host.columns)),
      values_(stream.Upload<T>(std::vector<T>(host.values.begin(), host.values.end()))) {}

// A warp has neighbouring channels of one row, so it shares each entry and reads the input whole.
template <typename T>
void SparseMatrix<T>::Multiply(const Stream& stream, const T* input, int64_t videos,
                               int64_t channels, T* output) const {
  const int64_t rows = offsets_.size() - 1;
  const int64_t width = width_;
  const int64_t* const offsets = offsets_.data();
  const int32_t* const columns = columns_.data();
  const T* const values = values_.data();
  Generate(stream, output, videos * rows, channels, [=] __device__(int64_t at, int64_t c) {
    const T* const own = input + at / rows * width * channels + c;
    const int64_t row = at % rows;
    T sum = 0;
    for (int64_t i = offsets[row]; i < offsets[row + 1]; ++i) {
      sum += values[i] * own[columns[i] * channels];
    }
    return sum;
  });
}

template class SparseMatrix<float>;
template class SparseMatrix<double>;

}  // namespace shardline::cuda
