// Reads what cuobjdump prints of the implicit matrix products' machine code.

#include <fstream>
#include <map>
#include <string>

#include "absl/strings/match.h"
#include "gmock/gmock.h"

namespace shardline::cuda {
namespace {

using absl::StrContains;

// The code of each tile kernel for one architecture, by its mangled name.
std::map<std::string, std::string> KernelsFor(const std::string& architecture) {
  std::ifstream listing("tests/ops/cuda/machine_code.txt");
  std::map<std::string, std::string> kernels;
  bool wanted = false;
  std::string* code = nullptr;
  for (std::string line; std::getline(listing, line);) {
    if (StrContains(line, "code for sm_")) wanted = line.ends_with(architecture);
    if (StrContains(line, "Function : "))
      code = wanted && StrContains(line, "Precision") ? &kernels[line] : nullptr;
    if (code != nullptr) *code += line;
  }
  return kernels;
}

class MachineCode : public testing::TestWithParam<std::string> {};

TEST_P(MachineCode, HasTensorCoreInstructionsAndSpillsNothing) {
  std::map<std::string, int> by_instruction;
  for (const auto& [name, code] : KernelsFor(GetParam())) {
    // Its name has the arguments of Precision.
    const std::string product = StrContains(name, "PrecisionI6__halfLb1E") ? " HMMA.16816.F32 "
                                : StrContains(name, "PrecisionI13__nv_bfloat16Lb1E")
                                    ? " HMMA.16816.F32.BF16 "
                                : StrContains(name, "PrecisionIfLb1E") ? ".F32.TF32 "
                                                                       : " FFMA ";
    ++by_instruction[product];
    EXPECT_TRUE(StrContains(code, product)) << name << " has no" << product;
    EXPECT_EQ(StrContains(code, " HMMA"), product != " FFMA ") << name;
    EXPECT_FALSE(StrContains(code, " LD.E")) << name << " has a generic load";
    EXPECT_TRUE(StrContains(code, " LDGSTS")) << name << " does not copy asynchronously";
    EXPECT_FALSE(StrContains(code, " STL") || StrContains(code, " LDL"))
        << name << " uses local memory";
  }
  // Four precisions, each in two kernels of four widths.
  EXPECT_EQ(by_instruction.size(), 4);
  EXPECT_THAT(by_instruction, testing::Each(testing::Pair(testing::_, 8)));
}

INSTANTIATE_TEST_SUITE_P(ImplicitGemm, MachineCode, testing::Values("sm_80", "sm_90"));

}  // namespace
}  // namespace shardline::cuda
