// These loops wait for memory, so the compiler's SSE2 is as fast as wider vectors would be.

#include <limits>
#include <vector>

#include "common/huge_pages.h"
#include "ops/batch_norm/batch_norm.h"
#include "ops/batch_norm/channel.h"

namespace shardline {
namespace {

// So many rows are summed in their own type, before the sums go on in float64.
constexpr int64_t kRunRows = 64;

// A matrix, or for a view without data one row of `absent` that stands for all its rows.
template <typename T>
class Matrix {
 public:
  Matrix(const View& view, int64_t channels, T absent = 0)
      : own_(view.data == nullptr ? channels : 0, absent),
        data_(view.data == nullptr ? own_.data() : view.As<T>()),
        stride_(view.data == nullptr ? 0 : channels) {}

  T* operator[](int64_t row) const { return data_ + row * stride_; }

 private:
  std::vector<T> own_;
  T* data_;
  int64_t stride_;
};

// Calls `body(stripe, first_row, end_row)`.
template <typename Body>
void ForStripes(int64_t rows, int64_t stripes, Workers workers, Body body) {
  (stripes == 1 ? Workers() : workers).run(stripes, [&](int64_t stripe) {
    body(stripe, rows * stripe / stripes, rows * (stripe + 1) / stripes);
  });
}

// `add_row(row, first_row_of_run, first, second)` adds a row's terms to the sums of a run, and
// `widen(first_row_of_run, rows, c, first, second)` gives a run's ChannelSums.
template <typename T, typename AddRow, typename Widen>
void SumStripes(int64_t rows, StripedSums sums, Workers workers, AddRow add_row, Widen widen) {
  ForStripes(rows, sums.stripes, workers, [&](int64_t stripe, int64_t begin, int64_t end) {
    std::vector<ChannelSums> totals(sums.channels);
    std::vector<T> first;
    std::vector<T> second;
    for (int64_t run = begin; run < end; run += kRunRows) {
      const int64_t count = std::min(kRunRows, end - run);
      first.assign(sums.channels, 0);
      second.assign(sums.channels, 0);
      for (int64_t row = run; row < run + count; ++row)
        add_row(row, run, first.data(), second.data());
      for (int64_t c = 0; c < sums.channels; ++c)
        totals[c] += widen(run, count, c, first[c], second[c]);
    }
    for (int64_t c = 0; c < sums.channels; ++c) sums.Set(stripe, c, totals[c]);
  });
}

std::vector<ChannelSums> Totals(const View& view, int64_t channels) {
  const StripedSums sums(view);
  std::vector<ChannelSums> totals(channels);
  for (int64_t stripe = 0; stripe < sums.stripes; ++stripe) {
    for (int64_t c = 0; c < channels; ++c) totals[c] += sums.Get(stripe, c);
  }
  return totals;
}

// The outputs, which are positive wherever a gradient passes.
template <typename T>
Matrix<T> Gates(const Norm& norm) {
  return {norm.relu ? norm.output : View(), norm.input.shape[1], 1};
}

template <typename T>
void NormalizeAs(const Norm& norm, const NormForward& pass, Workers workers) {
  const int64_t rows = norm.input.shape[0];
  const int64_t channels = norm.input.shape[1];
  const std::vector<ChannelSums> totals = Totals(pass.sums, channels);
  const ForwardChannels<T> of_channels(norm, pass);
  std::vector<T> means(channels), scales(channels), shifts(channels);
  for (int64_t c = 0; c < channels; ++c) {
    const Affine<T> affine = of_channels.Of(c, totals[c], /*record=*/true);
    means[c] = affine.mean, scales[c] = affine.scale, shifts[c] = affine.shift;
  }
  AskForHugePages(norm.output.data, rows * channels * sizeof(T));
  const Matrix<T> input(norm.input, channels), residual(pass.residual, channels),
      output(norm.output, channels);
  ForStripes(rows, NormStripes(rows), workers, [&](int64_t, int64_t begin, int64_t end) {
    const T floor = norm.relu ? 0 : -std::numeric_limits<T>::infinity();
    const T *mean = means.data(), *scale = scales.data(), *shift = shifts.data();
    for (int64_t row = begin; row < end; ++row) {
      const T *x = input[row], *added = residual[row];
      T* y = output[row];
#pragma omp simd
      for (int64_t c = 0; c < channels; ++c) {
        const T sum = (x[c] - mean[c]) * scale[c] + shift[c] + added[c];
        y[c] = sum < floor ? floor : sum;
      }
    }
  });
}

template <typename T>
void NormalizeBackwardAs(const Norm& norm, const NormBackward& pass, Workers workers) {
  const int64_t rows = norm.input.shape[0];
  const int64_t channels = norm.input.shape[1];
  const std::vector<ChannelSums> own = Totals(pass.own_sums, channels);
  const std::vector<ChannelSums> totals = Totals(pass.sums, channels);
  const BackwardChannels<T> of_channels(norm, pass);
  std::vector<T> means(channels), shifts(channels), slopes(channels), scales(channels);
  for (int64_t c = 0; c < channels; ++c) {
    of_channels.WriteGradients(c, own[c]);
    const AffineGradient<T> affine = of_channels.Of(c, totals[c]);
    means[c] = affine.mean, shifts[c] = affine.shift, slopes[c] = affine.slope,
    scales[c] = affine.scale;
  }
  for (const View* result : {&pass.input_gradient, &pass.residual_gradient}) {
    if (result->data != nullptr) AskForHugePages(result->data, rows * channels * sizeof(T));
  }
  const Matrix<T> input(norm.input, channels), gates = Gates<T>(norm),
                                               gradient(pass.output_gradient, channels),
                                               of_input(pass.input_gradient, channels);
  ForStripes(rows, NormStripes(rows), workers, [&](int64_t, int64_t begin, int64_t end) {
    // Without a residual, each stripe writes to a row of its own.
    const Matrix<T> of_residual(pass.residual_gradient, channels);
    const T *mean = means.data(), *shift = shifts.data(), *slope = slopes.data(),
            *scale = scales.data();
    for (int64_t row = begin; row < end; ++row) {
      const T *x = input[row], *gate = gates[row], *dy = gradient[row];
      T *dx = of_input[row], *passed = of_residual[row];
#pragma omp simd
      for (int64_t c = 0; c < channels; ++c) {
        const T given = dy[c];
        const T g = gate[c] <= 0 ? 0 : given;
        passed[c] = g;
        dx[c] = (g - shift[c] - (x[c] - mean[c]) * slope[c]) * scale[c];
      }
    }
  });
}

}  // namespace

void SumMoments(const View& input, const View& sums, Workers workers) {
  const int64_t channels = input.shape[1];
  WithFloat(input.element, [&]<typename T>() {
    const Matrix<T> rows(input, channels);
    const auto add_row = [&](int64_t row, int64_t run, T* sum, T* squares) {
      const T *x = rows[row], *pivot = rows[run];
#pragma omp simd
      for (int64_t c = 0; c < channels; ++c) {
        const T distance = x[c] - pivot[c];
        sum[c] += distance;
        squares[c] += distance * distance;
      }
    };
    SumStripes<T>(input.shape[0], StripedSums(sums), workers, add_row,
                  [&](int64_t run, int64_t count, int64_t c, T sum, T squares) {
                    return ChannelSums::Around(rows[run][c], count, sum, squares);
                  });
  });
}

void Normalize(const Norm& norm, const NormForward& pass, Workers workers) {
  WithFloat(norm.input.element, [&]<typename T>() { NormalizeAs<T>(norm, pass, workers); });
}

void SumNormGradients(const Norm& norm, const View& output_gradient, const View& sums,
                      Workers workers) {
  const int64_t channels = norm.input.shape[1];
  WithFloat(norm.input.element, [&]<typename T>() {
    const Matrix<T> input(norm.input, channels), gates = Gates<T>(norm),
                                                 gradient(output_gradient, channels);
    const auto add_row = [&](int64_t row, int64_t, T* sum, T* products) {
      const T *x = input[row], *gate = gates[row], *dy = gradient[row],
              *mean = norm.moments.As<T>();
#pragma omp simd
      for (int64_t c = 0; c < channels; ++c) {
        const T given = dy[c];
        const T g = gate[c] <= 0 ? 0 : given;
        sum[c] += g;
        products[c] += g * (x[c] - mean[c]);
      }
    };
    SumStripes<T>(
        norm.input.shape[0], StripedSums(sums), workers, add_row,
        [](int64_t, int64_t, int64_t, T sum, T products) { return ChannelSums{sum, products}; });
  });
}

void NormalizeBackward(const Norm& norm, const NormBackward& pass, Workers workers) {
  WithFloat(norm.input.element, [&]<typename T>() { NormalizeBackwardAs<T>(norm, pass, workers); });
}

}  // namespace shardline
