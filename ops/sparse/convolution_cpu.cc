#include <algorithm>
#include <array>
#include <span>
#include <vector>

#include "common/buffer.h"
#include "common/prefetch.h"
#include "ops/sparse/convolution.h"

// The other instruction sets add nothing that these kernels use, and would triple the build time.
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SSE4 | (HWY_AVX3 - 1))

// Highway includes this file once more for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/sparse/convolution_cpu.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "ops/sparse/block_product-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shardline::HWY_NAMESPACE {
namespace {

// Pairs that are multiplied together. Their rows stay in the cache while each panel passes by.
constexpr int64_t kChunkPairs = 96;
// Output rows whose pairs are taken offset by offset. More would push their sums out of the L2
// cache, and fewer would leave too few pairs at an offset to repay fetching its weights.
constexpr int64_t kTileRows = 1024;
// The weight gradient is summed over at most this many stripes of rows, each into a copy of its
// own, while the copies fit in kPartialBytes. Wide layers find enough tasks in their offsets.
constexpr int64_t kMaxStripes = 32;
constexpr int64_t kPartialBytes = 16 << 20;

int64_t DivideUp(int64_t a, int64_t b) { return (a + b - 1) / b; }

template <typename T>
struct Matrix {
  T* operator[](int64_t row) const { return data + row * columns; }

  T* data;
  int64_t columns;
};

// Some consecutive pairs of one offset.
struct Chunk {
  int64_t offset = 0;
  std::span<const int32_t> from;
  std::span<const int32_t> to;
};

// Appends the pairs of `offset` that lead to rows [begin, end).
void AppendChunks(const PairRoutes& routes, int64_t offset, int64_t begin, int64_t end,
                  std::vector<Chunk>& chunks) {
  const Pairs& pairs = *routes.by_offset[offset];
  const auto all = pairs.to.begin();
  int64_t first = std::lower_bound(all, pairs.to.end(), begin) - all;
  const int64_t most = std::min(first + end - begin, std::ssize(pairs.to));
  const int64_t last = std::lower_bound(all + first, all + most, end) - all;
  while (first < last) {
    // Halving the last two avoids a tiny one.
    const int64_t left = last - first;
    const int64_t size =
        left > 2 * kChunkPairs ? kChunkPairs : DivideUp(left, DivideUp(left, kChunkPairs));
    chunks.push_back({offset, std::span(pairs.from).subspan(first, size),
                      std::span(pairs.to).subspan(first, size)});
    first += size;
  }
}

// Fetches the next chunk's rows a few at a time, in `steps` steps spread over this chunk's work.
// They stop at the L2 cache, as in the L1 they would displace the panel.
template <typename T>
class RowFetcher {
 public:
  RowFetcher(Matrix<const T> matrix, std::span<const int32_t> rows, int64_t steps)
      : matrix_(matrix), rows_(rows), per_step_(DivideUp(std::ssize(rows), steps)) {}

  HWY_INLINE void Step() {
    for (size_t n = std::min(per_step_, rows_.size()); n > 0; --n, rows_ = rows_.subspan(1)) {
      const T* row = matrix_[rows_.front()];
      for (int64_t c = 0; c < matrix_.columns; c += kCacheLineBytes / sizeof(T)) {
        __builtin_prefetch(row + c, /*rw=*/0, /*locality=*/2);
      }
    }
  }

 private:
  Matrix<const T> matrix_;
  std::span<const int32_t> rows_;
  size_t per_step_;
};

// Copies the transpose of a matrix with `rows` rows into panels, one after another.
template <typename T>
HWY_INLINE void PackTransposed(Matrix<const T> matrix, int64_t rows, T* panels) {
  const hn::ScalableTag<T> d;
  const hn::RebindToSigned<decltype(d)> di;
  const auto column = hn::Iota(di, 0) * hn::Set(di, matrix.columns);
  for (int64_t first = 0; first < rows; first += kPanelWidth<T>) {
    const int64_t stride = PanelStride<T>(std::min(kPanelWidth<T>, rows - first));
    for (int64_t c = 0; c < stride; c += kLanes<T>) {
      for (int64_t j = 0; j < matrix.columns; ++j) {
        hn::Store(hn::GatherIndexN(d, matrix[first + c] + j, column, rows - first - c), d,
                  panels + first * matrix.columns + j * stride + c);
      }
    }
  }
}

// The same for `depth` rows of `matrix` itself. `row(j)` says which.
template <typename T, typename Row>
HWY_INLINE void PackRows(Matrix<const T> matrix, int64_t depth, T* panels, Row row) {
  const hn::ScalableTag<T> d;
  const int64_t whole = matrix.columns / kPanelWidth<T> * kPanelWidth<T>;
  const int64_t rest = matrix.columns - whole;
  for (int64_t j = 0; j < depth; ++j) {
    const T* from = matrix[row(j)];
    for (int64_t first = 0; first < whole; first += kPanelWidth<T>) {
      T* to = panels + first * depth + j * kPanelWidth<T>;
#pragma GCC unroll 8
      for (int64_t c = 0; c < kPanelWidth<T>; c += kLanes<T>) {
        hn::Store(hn::LoadU(d, from + first + c), d, to + c);
      }
    }
    T* to = panels + whole * depth + j * PanelStride<T>(rest);
    for (int64_t c = 0; c < rest; c += kLanes<T>) {
      hn::Store(hn::LoadN(d, from + whole + c, rest - c), d, to + c);
    }
  }
}

// output[to] += input[from] · weight, for a chunk and the panels of its offset's weight.
template <typename T>
void AddProducts(const Chunk& chunk, const Chunk& next, Matrix<const T> input, const T* panels,
                 Matrix<T> output) {
  const int64_t pairs = std::ssize(chunk.to);
  RowFetcher<T> fetcher(input, next.from,
                        DivideUp(output.columns, kPanelWidth<T>) * DivideUp(pairs, kBlockRows));
  BlockProduct<T, GatheredRows<T>> block{.depth = input.columns};
  for (int64_t column = 0; column < output.columns; column += kPanelWidth<T>) {
    block.panel = panels + column * input.columns;
    block.columns = std::min(kPanelWidth<T>, output.columns - column);
    for (int64_t first = 0; first < pairs;) {
      const int rows = NextBlockRows(pairs - first);
      for (int r = 0; r < rows; ++r) {
        block.left.rows[r] = input[chunk.from[first + r]];
        block.sums[r] = output[chunk.to[first + r]] + column;
      }
      fetcher.Step();
      Multiply(rows, block);
      first += rows;
    }
  }
}

// Where `rows` lie. The places beyond them have the matrix's first row.
template <typename T>
std::array<const T*, kChunkPairs> Addresses(Matrix<const T> matrix, std::span<const int32_t> rows) {
  std::array<const T*, kChunkPairs> addresses;
  const auto end =
      std::ranges::transform(rows, addresses.begin(), [&](int32_t row) { return matrix[row]; }).out;
  std::fill(end, addresses.end(), matrix.data);
  return addresses;
}

// weight += input[from]ᵀ · gradient[to], for a chunk. `panels` has room for its gradients.
template <typename T>
void AddOuterProducts(const Chunk& chunk, const Chunk& next, Matrix<const T> input,
                      Matrix<const T> gradient, Matrix<T> weight, T* panels) {
  const int64_t pairs = std::ssize(chunk.to);
  PackRows(gradient, pairs, panels, [&](int64_t j) { return chunk.to[j]; });
  const auto inputs = Addresses(input, chunk.from);
  const auto next_inputs = Addresses(input, next.from);
  const auto next_gradients = Addresses(gradient, next.to);
  // From block to block, the fetching moves along the next inputs and then along their gradients.
  const int64_t blocks =
      DivideUp(gradient.columns, kPanelWidth<T>) * DivideUp(input.columns, kBlockRows);
  const int64_t stride = DivideUp(input.columns + gradient.columns, blocks);
  int64_t fetched = 0;
  BlockProduct<T, GatheredColumns<T>> block{.left = {.columns = inputs.data()}, .depth = pairs};
  for (int64_t column = 0; column < gradient.columns; column += kPanelWidth<T>) {
    block.panel = panels + column * pairs;
    block.columns = std::min(kPanelWidth<T>, gradient.columns - column);
    for (int64_t first = 0; first < input.columns; fetched += stride) {
      const int channels = NextBlockRows(input.columns - first);
      for (int r = 0; r < channels; ++r) block.sums[r] = weight[first + r] + column;
      const bool of_input = fetched < input.columns;
      block.left.first = first;
      block.left.later = of_input ? next_inputs.data() : next_gradients.data();
      block.left.later_at =
          of_input ? fetched : std::min(fetched - input.columns, gradient.columns - 1);
      Multiply(channels, block);
      first += channels;
    }
  }
}

}  // namespace

// A task owns a tile of output rows, and adds to them offset by offset. Only pairs that exist are
// multiplied, which on a lidar scan is a quarter of a dense window.
template <typename T>
void Convolve(const PairRoutes& routes, const T* input, int64_t in_channels, const T* weight,
              bool transposed, T* output, int64_t out_channels, const Workers& workers) {
  const int64_t volume = std::ssize(routes.by_offset);
  const int64_t packed_size = in_channels * PanelStride<T>(out_channels);
  const Buffer buffer(volume * packed_size * sizeof(T));
  const Matrix<T> packed{reinterpret_cast<T*>(buffer.data()), packed_size};
  workers.run(volume, [&](int64_t k) HWY_ATTR {
    if (routes.by_offset[k]->to.empty()) return;
    const T* own = weight + k * in_channels * out_channels;
    if (transposed) {
      PackTransposed<T>({own, in_channels}, out_channels, packed[k]);
    } else {
      PackRows<T>({own, out_channels}, in_channels, packed[k], [](int64_t j) { return j; });
    }
  });

  const int64_t rows = routes.to_rows;
  if (rows == 0) return;
  const int64_t tiles = DivideUp(DivideUp(rows, kTileRows), workers.threads) * workers.threads;
  workers.run(tiles, [&](int64_t tile) HWY_ATTR {
    const int64_t begin = rows * tile / tiles;
    const int64_t end = rows * (tile + 1) / tiles;
    std::vector<Chunk> chunks;
    for (int64_t k = 0; k < volume; ++k) AppendChunks(routes, k, begin, end, chunks);
    chunks.emplace_back();
    std::fill(output + begin * out_channels, output + end * out_channels, 0);
    for (size_t i = 0; i + 1 < chunks.size(); ++i) {
      AddProducts<T>(chunks[i], chunks[i + 1], {input, in_channels}, packed[chunks[i].offset],
                     {output, out_channels});
    }
  });
}

// A task owns some offsets of one stripe's sum. The stripes do not depend on the number of threads,
// and how the offsets are shared out changes no sum.
template <typename T>
void SumOuterProducts(const SparseConvolution<T>& layer, const T* input, const T* gradient,
                      T* result) {
  const PairRoutes& routes = PairRoutes::Of(*layer.map.forward);
  const int64_t volume = std::ssize(routes.by_offset);
  const int64_t matrix_size = layer.in_channels * layer.out_channels;
  const int64_t size = volume * matrix_size;
  const int64_t tiles = DivideUp(routes.to_rows, kTileRows);
  const int64_t most_stripes = std::clamp<int64_t>(
      std::min<int64_t>(tiles, kPartialBytes / (size * sizeof(T))), 1, kMaxStripes);
  // An odd one would be left to one thread while the others wait.
  const int64_t stripes = std::max<int64_t>(most_stripes / 2 * 2, 1);
  const int64_t groups = std::min(volume, DivideUp(8 * int64_t{layer.workers.threads}, stripes));
  const Buffer partials((stripes - 1) * size * sizeof(T));
  const auto sum_of = [&](int64_t stripe, int64_t k) {
    T* sum = stripe == 0 ? result : reinterpret_cast<T*>(partials.data()) + (stripe - 1) * size;
    return sum + k * matrix_size;
  };

  layer.workers.run(stripes * groups, [&](int64_t task) HWY_ATTR {
    const int64_t stripe = task % stripes;
    // The centre, which has the most pairs, goes to the first group to start.
    const int64_t first_offset = (task / stripes + volume / 2) % groups;
    const Buffer panels(kChunkPairs * PanelStride<T>(layer.out_channels) * sizeof(T));
    for (int64_t k = first_offset; k < volume; k += groups) {
      std::fill_n(sum_of(stripe, k), matrix_size, 0);
    }
    std::vector<Chunk> chunks;
    const int64_t end = routes.to_rows * (stripe + 1) / stripes;
    for (int64_t row = routes.to_rows * stripe / stripes; row < end; row += kTileRows) {
      chunks.clear();
      for (int64_t k = first_offset; k < volume; k += groups) {
        AppendChunks(routes, k, row, std::min(row + kTileRows, end), chunks);
      }
      chunks.emplace_back();
      for (size_t i = 0; i + 1 < chunks.size(); ++i) {
        AddOuterProducts<T>(chunks[i], chunks[i + 1], {input, layer.in_channels},
                            {gradient, layer.out_channels},
                            {sum_of(stripe, chunks[i].offset), layer.out_channels},
                            reinterpret_cast<T*>(panels.data()));
      }
    }
  });

  if (stripes == 1) return;
  layer.workers.run(volume, [&](int64_t k) HWY_ATTR {
    const hn::ScalableTag<T> d;
    for (int64_t i = 0; i < matrix_size; i += kLanes<T>) {
      const int64_t lanes = matrix_size - i;
      auto sum = hn::Zero(d);
      for (int64_t s = 0; s < stripes; ++s) sum += hn::LoadN(d, sum_of(s, k) + i, lanes);
      hn::StoreN(sum, d, sum_of(0, k) + i, lanes);
    }
  });
}

}  // namespace shardline::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardline {

template <typename T>
void SparseConvolution<T>::Forward(const T* input, const T* weight, T* output) const {
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(Convolve<T>)(
      PairRoutes::Of(*map.forward), input, in_channels, weight,
      /*transposed=*/false, output, out_channels, workers);
}

template <typename T>
void SparseConvolution<T>::InputGradient(const T* output_gradient, const T* weight,
                                         T* input_gradient) const {
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(Convolve<T>)(
      PairRoutes::Of(*map.backward), output_gradient, out_channels, weight,
      /*transposed=*/true, input_gradient, in_channels, workers);
}

template <typename T>
void SparseConvolution<T>::WeightGradient(const T* input, const T* output_gradient,
                                          T* weight_gradient) const {
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(SumOuterProducts<T>)(*this, input, output_gradient,
                                                         weight_gradient);
}

template struct SparseConvolution<float>;
template struct SparseConvolution<double>;

}  // namespace shardline
#endif
