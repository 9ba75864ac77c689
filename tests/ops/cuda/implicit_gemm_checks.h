#pragma once

#include "ops/sparse/implicit_gemm/implicit_gemm.h"
#include "tests/ops/cuda/matrices.h"
#include "tests/ops/cuda/sparse_checks.h"

namespace shardline::cuda {

// The output, the input's gradient and the weight's.
using Results = std::array<std::vector<double>, 3>;

// A layer on random values.
struct GemmCase {
  // By the simple kernel, or by the CPU's, in float64.
  Results Expected(const Links& links, bool on_device = false) const {
    const auto [x, w, dy] = Inputs(*links.first->map.forward);
    if (on_device) {
      const TiledConvolution<double> layer{stream(), links.second->map, in, out};
      const auto y = stream().Allocate<double>(std::ssize(dy)),
                 dx = stream().Allocate<double>(std::ssize(x)),
                 dw = stream().Allocate<double>(std::ssize(w));
      layer.Forward(Up(x).data(), Up(w).data(), y.data());
      layer.InputGradient(Up(dy).data(), Up(w).data(), dx.data());
      layer.WeightGradient(Up(x).data(), Up(dy).data(), dw.data());
      return {Down(y), Down(dx), Down(dw)};
    }
    Results results = {dy, x, w};
    const SparseConvolution<double> layer{links.first->map, in, out};
    layer.Forward(x.data(), w.data(), results[0].data());
    layer.InputGradient(dy.data(), w.data(), results[1].data());
    layer.WeightGradient(x.data(), dy.data(), results[2].data());
    return results;
  }

  Results Actual(const Links& links) const {
    const Routes& routes = *links.first->map.forward;
    const auto [x, w, dy] = Inputs(routes);
    // Where element i of [offsets, in, out] lies.
    const auto place_of = [&](int64_t i) {
      return options.outputs_first ? i % out * routes.volume * in + i / out : i;
    };
    std::vector<double> stored = w;
    for (int64_t i = 0; i < std::ssize(w); ++i) stored[place_of(i)] = w[i];
    const View input = Place(x, type, {routes.from_rows, in}, skipped);
    const View weight = Place(stored, weight_type, {std::ssize(w)}, skipped);
    const View gradient = Place(dy, type, {routes.to_rows, out}, skipped);
    const View output = Unwritten(type, {routes.to_rows, out}, skipped);
    const View of_input = Unwritten(type, {routes.from_rows, in}, skipped);
    const View of_weight = Unwritten(weight_type, {std::ssize(w)}, skipped);
    const ImplicitGemm layer{stream(), links.second->map, options, enough_blocks};
    layer.Forward(input, weight, output);
    layer.InputGradient(gradient, weight, of_input);
    layer.WeightGradient(input, gradient, of_weight);
    Results results = {Fetch(output), Fetch(of_input), w};
    stored = Fetch(of_weight);
    for (int64_t i = 0; i < std::ssize(w); ++i) results[2][i] = stored[place_of(i)];
    return results;
  }

  // Each result's error over its tolerance, at worst.
  double Excess(const Results& actual, const Results& expected) const {
    double worst = 0;
    for (size_t i = 0; i < actual.size(); ++i) {
      const double bound = options.tf32 ? 0x1p-9 : Tolerance(i == 2 ? weight_type : type);
      worst = std::max(worst, Error(actual[i], expected[i]) / bound);
    }
    return worst;
  }

  void ExpectRight(const Links& links) const {
    EXPECT_LE(Excess(Actual(links), Expected(links)), 1)
        << in << " to " << out << " channels of type " << static_cast<int>(type)
        << (options.tf32 ? ", in TF32" : "");
  }

  // The input, the weight and the output's gradient.
  Results Inputs(const Routes& routes) const {
    Random random(5);
    return {ExactNoise(type, routes.from_rows * in, random),
            ExactNoise(type, routes.volume * in * out, random),
            ExactNoise(type, routes.to_rows * out, random)};
  }

  int64_t in = 0;
  int64_t out = 0;
  Element type = Element::kFloat32;
  Element weight_type = Element::kFloat32;
  ConvolutionOptions options;
  int64_t enough_blocks = 1;
  // So many values come before each tensor in its memory.
  int skipped = 0;
};

// In float16, bfloat16, TF32 and float32.
inline std::vector<GemmCase> InEveryPrecision(int64_t in, int64_t out) {
  return {{in, out, Element::kFloat16},
          {in, out, Element::kBFloat16},
          {.in = in, .out = out, .options = {.tf32 = true}},
          {in, out}};
}

}  // namespace shardline::cuda
