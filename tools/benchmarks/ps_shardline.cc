// Shardline's side of `tools/compare ps`: a trainer that speaks the protocol that ps.py describes.
// Usage: ps_shardline WIRE FOLDER, with a trainer's role variables.

#include <iostream>
#include <numeric>
#include <sstream>

#include "common/file.h"
#include "common/log.h"
#include "common/machine.h"
#include "common/mutex.h"
#include "data/npy.h"
#include "rpc/wire.h"
#include "worker/client/client.h"

namespace shardline {
namespace {

constexpr int kEmptyCalls = 20'000;

// The arrays along the first axis of an npy file.
template <typename T>
struct Stack {
  static absl::StatusOr<Stack> Read(const std::filesystem::path& path) {
    ASSIGN_OR_RETURN(const NpyArray array, NpyArray::Read(path));
    ASSIGN_OR_RETURN(std::vector<T> values, array.As<T>());
    return Stack{std::move(values), array.shape()[0]};
  }

  std::span<const T> operator[](int64_t step) const {
    const size_t size = values.size() / count;
    return std::span(values).subspan(step % count * size, size);
  }

  std::vector<T> values;
  int64_t count;
};

absl::Status Run(std::string_view wire, const std::filesystem::path& folder) {
  ASSIGN_OR_RETURN(const auto batches, Stack<int64_t>::Read(folder / "ids.npy"));
  ASSIGN_OR_RETURN(const auto gradients, Stack<float>::Read(folder / "gradients.npy"));
  ASSIGN_OR_RETURN(const auto first, Stack<float>::Read(folder / "first_gradient.npy"));
  const auto ids = [&](int64_t step) {
    return std::span(reinterpret_cast<const uint64_t*>(batches[step].data()), batches[step].size());
  };

  ASSIGN_OR_RETURN(const Cluster cluster, Cluster::FromEnvironment(CurrentEnvironment()));
  ASSIGN_OR_RETURN(const auto client, Client::Connect(cluster));
  ASSIGN_OR_RETURN(const Table table, client->OpenTable({.name = "rows",
                                                         .dim = static_cast<int>(first[0].size()),
                                                         .optimizer = LazyAdam{.lr = 0.01},
                                                         .init_range = 0,
                                                         .wire = WireNamed(wire)}));
  std::vector<uint64_t> all(first.count);
  std::iota(all.begin(), all.end(), 0);
  RETURN_IF_ERROR(client->Push({{table, all, first.values}}));
  std::cout << "=\n" << std::flush;

  std::vector<float> rows(gradients[0].size());
  for (std::string line; std::getline(std::cin, line); std::cout << '\n' << std::flush) {
    std::cout << "= ";
    if (line == "dump") {
      ASSIGN_OR_RETURN(FileWriter file, FileWriter::Create("rows.f32"));
      RETURN_IF_ERROR(client->Pull({{table, ids(0), rows}}));
      RETURN_IF_ERROR(file.Append(AsBytes(std::span(rows))));
      RETURN_IF_ERROR(file.Finish().status());
      continue;
    }
    if (line == "empty") {
      for (int i = 0; i < kEmptyCalls; ++i) RETURN_IF_ERROR(client->Push({}));
      std::cout << kEmptyCalls;
      continue;
    }
    int64_t step = 0;
    int64_t end = 0;
    for (std::istringstream{line} >> step >> end; step < end; ++step) {
      const Deadline began = Now();
      RETURN_IF_ERROR(client->Pull({{table, ids(step), rows}}));
      const absl::Duration pull = Since(began);
      RETURN_IF_ERROR(client->Push({{table, ids(step), gradients[step]}}));
      const absl::Duration push = Since(began) - pull;
      std::cout << absl::ToDoubleSeconds(pull) << ' ' << absl::ToDoubleSeconds(push) << ' ';
    }
  }
  return client->Close();
}

}  // namespace
}  // namespace shardline

int main(int argc, char** argv) {
  shardline::KeepFreedMemory();
  return shardline::ReportExit(argc == 3 ? shardline::Run(argv[1], argv[2])
                                         : shardline::BadInput("usage: ps_shardline WIRE FOLDER"));
}
