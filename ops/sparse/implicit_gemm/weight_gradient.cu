// At each offset, the weight's gradient is inputᵀ · gradient over that offset's pairs.
//
// Offsets differ tenfold in their numbers of pairs, so the list of all pairs is cut into equal
// shares instead, and cut again where an offset ends. Each piece is summed into a matrix of its
// own, and a second launch adds up each offset's pieces in their order.

#include <algorithm>

#include "ops/cuda/algorithms.h"
#include "ops/sparse/implicit_gemm/implicit_gemm.h"
#include "ops/sparse/implicit_gemm/pipeline.h"

namespace shardline::cuda {
namespace {

// These size the shares. They are the same on every GPU, so that the sums are too.
constexpr int64_t kThreadsToFillGpu = 32 << 10;
constexpr int64_t kFewestPairsInShare = 256;
// Of a row, on a sparse scan. Only the device knows the true number.
constexpr int32_t kLikelyPairs = 4;

// Share s and offset k meet in piece s + k, if at all.
struct Pieces {
  constexpr int64_t share_size() const { return pairs.start(pairs.volume) / shares + 1; }
  constexpr int64_t first_of(int64_t k, int64_t size) const { return pairs.start(k) / size + k; }
  // It is first_of if the offset has no pairs.
  constexpr int64_t end_of(int64_t k, int64_t size) const {
    const int64_t end = pairs.start(k + 1);
    return end == pairs.start(k) ? first_of(k, size) : (end - 1) / size + k + 1;
  }

  PairList::View pairs;
  int64_t shares;
};

template <typename T, int kSide>
struct Stage {
  Panel<T, kSide> inputs;
  Panel<T, kSide> gradients;
};

// A block owns a square of one piece's matrix, and each warp 32 of its rows. `partial` is
// [pieces * in_channels, out_channels].
template <typename P, int kSide, typename T = typename P::Value>
__global__ void __launch_bounds__(kSide, 2)
    SumPieces(Pieces pieces, Rows<T> input, Rows<T> gradient, Rows<float> partial) {
  using Own = Stage<T, kSide>;
  using Part = Panel<T, kSide>;
  const auto squares_across = static_cast<unsigned>(DivideUp(gradient.columns, kSide));
  const auto squares_down = static_cast<unsigned>(DivideUp(input.columns, kSide));
  const int first_output = static_cast<int>(blockIdx.x % squares_across * kSide);
  const int first_input = static_cast<int>(blockIdx.x / squares_across % squares_down * kSide);
  const int64_t piece = blockIdx.x / squares_across / squares_down;
  const PairList::View& pairs = pieces.pairs;
  const int64_t size = pieces.share_size();
  const int64_t k =
      Bisect(pairs.volume, [&](int64_t each) { return pieces.first_of(each, size) > piece; }) - 1;
  if (piece >= pieces.end_of(k, size)) return;
  const int64_t begin = std::max(pairs.start(k), (piece - k) * size);
  const int count = static_cast<int>(std::min(pairs.start(k + 1), (piece - k + 1) * size) - begin);

  // A thread brings one chunk of each of four pairs. Their rows are read a step before that.
  const int thread = static_cast<int>(threadIdx.x);
  const int row = thread / Part::kChunksPerRow * 4;
  const int chunk = thread % Part::kChunksPerRow * kChunk<T>;
  Four<int32_t> from;
  Four<int32_t> to;
  int at = row;
  const auto read_pairs = [&] {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      from[i] = at + i < count ? pairs.from[begin + at + i] : kNoRow;
      to[i] = at + i < count ? pairs.to[begin + at + i] : kNoRow;
    }
    at += kDepth<T>;
  };
  read_pairs();
  const auto fetch = [&](Own& stage) {
    Gather(input, from, first_input + chunk, &stage.inputs.values[row][chunk], Part::kStride);
    Gather(gradient, to, first_output + chunk, &stage.gradients.values[row][chunk], Part::kStride);
    read_pairs();
  };

  const int first_row = thread / kWarpSize * kWarpSize;
  WarpProduct<P, kSide> product;
  WarpScratch& scratch =
      RunPipeline<Own>(static_cast<int>(DivideUp(count, kDepth<T>)), fetch, [&](const Own& stage) {
        product.template Add<true>(&stage.inputs.values[0][first_row], Part::kStride,
                                   &stage.gradients.values[0][0], Part::kStride);
      });
  product.Drain(scratch, [&](int own_row, int column, const Four<float>& sums) {
    const int channel = first_input + first_row + own_row;
    if (channel < input.columns)
      partial.Store(piece * input.columns + channel, first_output + column, sums);
  });
}

template <typename W>
void AddPieces(const Stream& stream, Pieces pieces, const float* partial, int64_t inputs,
               int64_t outputs, WeightLayout layout, W* result) {
  const int64_t matrix = inputs * outputs;
  ForEach(stream, pieces.pairs.volume * matrix, [=] __device__(int64_t i) {
    const int64_t k = i / matrix;
    const int64_t at = i % matrix;
    const int64_t size = pieces.share_size();
    const int64_t end = pieces.end_of(k, size);
    float sum = 0;
    for (int64_t piece = pieces.first_of(k, size); piece < end; ++piece)
      sum += partial[piece * matrix + at];
    result[layout(k, at / outputs, at % outputs)] = Convert<W>(sum);
  });
}

// Gathering a square's two panels is taken to cost as much as 64 more columns.
int ChooseSide(int64_t inputs, int64_t outputs) {
  return std::ranges::min(kWidths, {}, [&](int side) {
    return DivideUp(inputs, side) * DivideUp(outputs, side) * side * (side + 64);
  });
}

template <typename P, typename T = typename P::Value>
void SumOuterProducts(const ImplicitGemm& layer, Rows<T> input, Rows<T> gradient,
                      const View& result) {
  const Stream& stream = layer.stream;
  const TableRoutes& routes = TableRoutes::Of(*layer.map.forward);
  const bool as_float = result.element == Element::kFloat32;
  if (routes.from_rows == 0 || routes.to_rows == 0)
    return stream.Fill(result.data, 0, result.size() * (as_float ? sizeof(float) : sizeof(T)));

  const int side = ChooseSide(input.columns, gradient.columns);
  const int64_t squares = DivideUp(input.columns, side) * DivideUp(gradient.columns, side);
  const int64_t likely_pairs = routes.to_rows * std::min(routes.volume, int32_t{kLikelyPairs});
  const Pieces pieces{routes.table->pairs(stream),
                      std::min(DivideUp(likely_pairs, kFewestPairsInShare),
                               DivideUp(kThreadsToFillGpu, squares * side))};
  const int64_t count = pieces.shares + routes.volume - 1;
  const Array<float> partial = stream.Allocate<float>(count * input.columns * gradient.columns);
  WithWidth(side, [&]<int kSide>() {
    Launch(stream, SumPieces<P, kSide>, {count * squares, kSide, kStages * sizeof(Stage<T, kSide>)},
           pieces, input, gradient, Rows<float>(partial.data(), gradient.columns));
  });
  const WeightLayout layout(routes, input.columns, gradient.columns, layer.options.outputs_first);
  const auto add = [&](auto* values) {
    AddPieces(stream, pieces, partial.data(), input.columns, gradient.columns, layout, values);
  };
  as_float ? add(result.As<float>()) : add(result.As<T>());
}

}  // namespace

void ImplicitGemm::WeightGradient(const View& input, const View& output_gradient,
                                  const View& weight_gradient) const {
  WithPrecision(input.element, options.tf32, [&]<typename P>() {
    using Matrix = Rows<typename P::Value>;
    SumOuterProducts<P>(*this, Matrix(input), Matrix(output_gradient), weight_gradient);
  });
}

}  // namespace shardline::cuda
