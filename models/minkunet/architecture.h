#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace shardline::minkunet {

// A member of the MinkUNet family. All have the same widths in the encoder.
struct Architecture {
  std::string_view name;
  // Residual blocks in each stage: four down, then four up.
  std::array<int, 8> blocks;
  std::array<int64_t, 4> decoder_widths;
};

inline constexpr std::array<int, 8> kBlocksOf14 = {1, 1, 1, 1, 1, 1, 1, 1};
inline constexpr std::array<int, 8> kBlocksOf18 = {2, 2, 2, 2, 2, 2, 2, 2};
inline constexpr std::array<int, 8> kBlocksOf34 = {2, 3, 4, 6, 2, 2, 2, 2};

inline constexpr auto kArchitectures = std::to_array<Architecture>({
    {"MinkUNet14A", kBlocksOf14, {128, 128, 96, 96}},
    {"MinkUNet14B", kBlocksOf14, {128, 128, 128, 128}},
    {"MinkUNet14C", kBlocksOf14, {192, 192, 128, 128}},
    {"MinkUNet14D", kBlocksOf14, {384, 384, 384, 384}},
    {"MinkUNet18A", kBlocksOf18, {128, 128, 96, 96}},
    {"MinkUNet18B", kBlocksOf18, {128, 128, 128, 128}},
    {"MinkUNet18D", kBlocksOf18, {384, 384, 384, 384}},
    {"MinkUNet34A", kBlocksOf34, {256, 128, 64, 64}},
    {"MinkUNet34B", kBlocksOf34, {256, 128, 64, 32}},
    {"MinkUNet34C", kBlocksOf34, {256, 128, 96, 96}},
});

struct NetworkShape {
  Architecture architecture;
  int64_t inputs = 3;
  int64_t classes = 20;
  double batch_norm_momentum = 0.1;
};

}  // namespace shardline::minkunet
