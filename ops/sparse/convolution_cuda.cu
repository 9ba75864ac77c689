#include <algorithm>

#include "ops/cell_index.h"
#include "ops/cuda/launch.h"
#include "ops/sparse/convolution_cuda.h"

namespace shardline::cuda {
namespace {

// A block sums products of square tiles, and each of its threads a square patch of the result.
constexpr int kTile = 32;
constexpr int kPatch = 4;
constexpr int kPatches = kTile / kPatch;
constexpr int kThreads = kPatches * kPatches;
// For each multiprocessor. Left to itself, the compiler spills registers to fit in more.
[[maybe_unused]] constexpr int kFewestBlocks = 4;
// The weight gradient is summed in stripes of rows, each by blocks of its own. There are enough to
// fill a device, yet few enough that their sums take little memory.
constexpr int64_t kStripeRows = 1024;
constexpr int64_t kMaxStripes = 64;

template <typename T>
struct Matrix {
  // Zero beyond the last column, and in kNoRow.
  __device__ T operator()(int64_t row, int64_t column) const {
    return row != kNoRow && column < columns ? data[row * columns + column] : 0;
  }

  const T* data;
  int64_t columns;
};

// One thread's part of a block's sums. Its rows and columns are kPatches apart, so that a warp's
// reads of shared memory fall into different banks.
template <typename T>
class Patch {
 public:
  // Adds left · right, or leftᵀ · right, over the first `depth` terms. `left(i, j)` and `right(i,
  // j)` give the tiles. Does nothing unless `needed` for some thread. All of a block must call
  // this.
  template <bool kTransposeLeft, typename Left, typename Right>
  __device__ void AddProduct(bool needed, int depth, Left left, Right right) {
    __shared__ T a[kTile][kTile + 1];
    __shared__ T b[kTile][kTile + 1];
    // This barrier also keeps the last tiles until every thread has read them.
    if (!__syncthreads_or(needed)) return;
    const int j = static_cast<int>(threadIdx.x % kTile);
    for (int i = static_cast<int>(threadIdx.x / kTile); i < kTile; i += kThreads / kTile) {
      a[i][j] = left(i, j);
      b[i][j] = right(i, j);
    }
    __syncthreads();
    for (int d = 0; d < depth; ++d) {
      for (int r = 0; r < kPatch; ++r) {
        const T factor = kTransposeLeft ? a[d][Row(r)] : a[Row(r)][d];
        for (int c = 0; c < kPatch; ++c) sums_[r][c] += factor * b[d][Column(c)];
      }
    }
  }

  // Writes the block's sums at (`row`, `column`) of a matrix, as far as it reaches.
  __device__ void Store(T* matrix, int64_t rows, int64_t columns, int64_t row,
                        int64_t column) const {
    for (int r = 0; r < kPatch; ++r) {
      for (int c = 0; c < kPatch; ++c) {
        const int64_t i = row + Row(r);
        const int64_t j = column + Column(c);
        if (i < rows && j < columns) matrix[i * columns + j] = sums_[r][c];
      }
    }
  }

 private:
  __device__ static unsigned Row(int r) { return threadIdx.x / kPatches + r * kPatches; }
  __device__ static unsigned Column(int c) { return threadIdx.x % kPatches + c * kPatches; }

  T sums_[kPatch][kPatch] = {};
};

// A block owns a tile of the output, and adds to it offset by offset.
template <typename T>
__global__ void __launch_bounds__(kThreads, kFewestBlocks)
    ConvolveTiles(TableRoutes::View routes, Matrix<T> input, Matrix<T> weight, T* output) {
  const int64_t column_tiles = DivideUp(weight.columns, kTile);
  const int64_t row = blockIdx.x / column_tiles * kTile;
  const int64_t column = blockIdx.x % column_tiles * kTile;
  Patch<T> patch;
  for (int32_t k = 0; k < routes.volume; ++k) {
    const auto from = [&](int64_t i) {
      return row + i < routes.rows ? routes.From(k, row + i) : kNoRow;
    };
    const bool needed = from(threadIdx.x % kTile) != kNoRow;
    for (int64_t first = 0; first < input.columns; first += kTile) {
      const auto depth = static_cast<int>(std::min(int64_t{kTile}, input.columns - first));
      patch.template AddProduct<false>(
          needed, depth, [&](int i, int j) { return input(from(i), first + j); },
          [&](int i, int j) {
            return weight(i < depth ? k * input.columns + first + i : kNoRow, column + j);
          });
    }
  }
  patch.Store(output, routes.rows, weight.columns, row, column);
}

// A block owns a tile of `partial` [stripes, offsets, in_channels, out_channels].
template <typename T>
__global__ void __launch_bounds__(kThreads, kFewestBlocks)
    SumOuterProducts(TableRoutes::View routes, Matrix<T> input, Matrix<T> gradient, int64_t stripes,
                     T* partial) {
  const int64_t row_tiles = DivideUp(input.columns, kTile);
  const int64_t column_tiles = DivideUp(gradient.columns, kTile);
  const int64_t column = blockIdx.x % column_tiles * kTile;
  const int64_t row = blockIdx.x / column_tiles % row_tiles * kTile;
  const int64_t matrix = blockIdx.x / column_tiles / row_tiles;
  const int64_t k = matrix % routes.volume;
  const int64_t stripe = matrix / routes.volume;
  const int64_t end = routes.rows * (stripe + 1) / stripes;
  Patch<T> patch;
  for (int64_t first = routes.rows * stripe / stripes; first < end; first += kTile) {
    const auto from = [&](int64_t i) {
      return first + i < end ? routes.From(k, first + i) : kNoRow;
    };
    patch.template AddProduct<true>(
        from(threadIdx.x % kTile) != kNoRow, kTile,
        [&](int i, int j) { return input(from(i), row + j); },
        [&](int i, int j) { return gradient(from(i) == kNoRow ? kNoRow : first + i, column + j); });
  }
  patch.Store(partial + matrix * input.columns * gradient.columns, input.columns, gradient.columns,
              row, column);
}

template <typename T>
void Convolve(const Stream& stream, const Routes& routes, Matrix<T> input, Matrix<T> weight,
              T* output) {
  const int64_t blocks = DivideUp(routes.to_rows, kTile) * DivideUp(weight.columns, kTile);
  Launch(stream, ConvolveTiles<T>, {blocks, kThreads}, TableRoutes::Of(routes).view(), input,
         weight, output);
}

}  // namespace

template <typename T>
void TiledConvolution<T>::Forward(const T* input, const T* weight, T* output) const {
  Convolve<T>(stream, *map.forward, {input, in_channels}, {weight, out_channels}, output);
}

template <typename T>
void TiledConvolution<T>::InputGradient(const T* output_gradient, const T* weight,
                                        T* input_gradient) const {
  if (map.backward->to_rows == 0) return;
  const int64_t in = in_channels;
  const int64_t out = out_channels;
  const Array<T> transposed =
      Tabulate<T>(stream, map.forward->volume * out, in, [=] __device__(int64_t row, int64_t c) {
        return weight[(row / out * in + c) * out + row % out];
      });
  Convolve<T>(stream, *map.backward, {output_gradient, out}, {transposed.data(), in},
              input_gradient);
}

template <typename T>
void TiledConvolution<T>::WeightGradient(const T* input, const T* output_gradient,
                                         T* weight_gradient) const {
  const TableRoutes::View routes = TableRoutes::Of(*map.forward).view();
  const int64_t size = routes.volume * in_channels * out_channels;
  if (routes.rows == 0) return stream.Fill(weight_gradient, 0, size * sizeof(T));
  const int64_t stripes = std::min(DivideUp(routes.rows, kStripeRows), kMaxStripes);
  const Array<T> partial = stream.Allocate<T>(stripes * size);
  Launch(stream, SumOuterProducts<T>,
         {stripes * routes.volume * DivideUp(in_channels, kTile) * DivideUp(out_channels, kTile),
          kThreads},
         routes, Matrix<T>{input, in_channels}, Matrix<T>{output_gradient, out_channels}, stripes,
         partial.data());
  Generate(stream, weight_gradient, size, [=, of_stripe = partial.data()] __device__(int64_t i) {
    T sum = 0;
    for (int64_t stripe = 0; stripe < stripes; ++stripe) sum += of_stripe[stripe * size + i];
    return sum;
  });
}

template struct TiledConvolution<float>;
template struct TiledConvolution<double>;

}  // namespace shardline::cuda
