// A trainer that does as it is told, so that tests can drive the client from Python as a real
// process. tests/cluster/harness.py is the other end.
//
// A request is a line of JSON followed by the ids and then the floats of each of its "parts". A
// reply is a line of JSON followed by as many bytes as it says. The first reply is to connecting.

#include <iostream>
#include <map>

#include "common/file.h"
#include "common/log.h"
#include "nlohmann/json.hpp"
#include "proto/pserver.pb.h"
#include "rpc/wire.h"
#include "worker/client/client.h"

namespace shardline {
namespace {

using nlohmann::json;

template <typename T>
std::vector<T> Receive(size_t count) {
  std::vector<T> values(count);
  std::cin.read(reinterpret_cast<char*>(values.data()), count * sizeof(T));
  return values;
}

void Reply(const absl::Status& status, const json& result = {}, std::string_view bytes = "") {
  const json line = {{"code", absl::StatusCodeToString(status.code())},
                     {"message", status.message()},
                     {"result", result},
                     {"bytes", bytes.size()}};
  std::cout << line << '\n' << bytes << std::flush;
}

template <typename Options>
Options ParseOptions(const json& request) {
  Options options{.name = request["name"]};
  const std::string rule = request.value("optimizer", "sgd");
  const double lr = request.value("lr", 1.0);
  options.optimizer = Sgd{lr};
  if (rule == "momentum") options.optimizer = Momentum{lr, 0.9, request.value("nesterov", false)};
  if (rule == "adagrad") options.optimizer = Adagrad{lr};
  if (rule == "adam") {
    options.optimizer = LazyAdam{.lr = lr, .scale_epsilon = request.value("scale_epsilon", false)};
  }
  options.weight_decay = {request.value("weight_decay", 0.0), request.value("decoupled", false)};
  options.schedule.warmup_steps = request.value("warmup_steps", 0);
  if (request.contains("cosine_steps")) {
    options.schedule.decay = Schedule::Cosine{request["cosine_steps"]};
  }
  return options;
}

class Script {
 public:
  explicit Script(Client& client) : client_(client) {}

  // Leaves what the reply should carry in `result` and `output`.
  absl::Status Do(const json& request) {
    parts_.clear();
    for (const json& part : request["parts"]) {
      parts_.push_back(
          {part["table"], Receive<uint64_t>(part["ids"]), Receive<float>(part["floats"])});
    }
    const std::string op = request["op"];
    if (op == "open_table" || op == "open_tensor") return Open(request, op == "open_tensor");
    if (op == "pull") return Pull(request["floats"]);
    if (op == "push") return Push(request["times"], request["wait"], {.joint = request["joint"]});
    if (op == "delete") return client_.Delete(tables_[parts_[0].table], parts_[0].ids);
    if (op == "close") return client_.Close();
    if (op == "all_gather") {
      ASSIGN_OR_RETURN(result, client_.AllGather(request["purpose"].get<std::string>(),
                                                 request["value"].get<std::string>()));
    } else if (op == "save") {
      ASSIGN_OR_RETURN(result, client_.Save(request["folder"].get<std::string>(),
                                            {.increments = request["increments"]}));
    } else if (op == "lost_pushes") {
      ASSIGN_OR_RETURN(result, client_.LostPushes());
    } else if (op == "restore") {
      const Restoring what =
          request["weights_only"] ? Restoring::kWeightsOnly : Restoring::kEverything;
      RETURN_IF_ERROR(client_
                          .Restore(request["folder"].get<std::string>(),
                                   LoadRequestFor(what, request["partial"]))
                          .status());
      result = client_.step();
    } else {
      return BadInput("unknown op ", op);
    }
    return absl::OkStatus();
  }

  json result;
  std::vector<float> output;

 private:
  struct Part {
    std::string table;
    std::vector<uint64_t> ids;
    std::vector<float> floats;
  };

  absl::Status Open(const json& request, bool dense) {
    if (dense) {
      auto options = ParseOptions<TensorOptions>(request);
      options.shape = request["shape"].get<std::vector<int64_t>>();
      ASSIGN_OR_RETURN(tables_[options.name], client_.OpenTensor(options, parts_[0].floats));
    } else {
      auto options = ParseOptions<TableOptions>(request);
      options.dim = request["dim"];
      options.init_range = request.value("init_range", 0.0f);
      options.seed = request.value("seed", 0);
      options.retention = {request.value("admit_after", 0), request.value("evict_after", 0)};
      options.wire = WireNamed(request.value("wire", "float32"));
      ASSIGN_OR_RETURN(tables_[options.name], client_.OpenTable(options));
    }
    return absl::OkStatus();
  }

  absl::Status Pull(size_t floats) {
    output.resize(floats);
    return client_.Pull({{tables_[parts_[0].table], parts_[0].ids, output}});
  }

  absl::Status Push(int times, bool wait, PushOptions options) {
    std::vector<Rows<const float>> gradients;
    gradients.reserve(parts_.size());
    for (const Part& part : parts_)
      gradients.push_back({tables_[part.table], part.ids, part.floats});
    for (int i = 0; i < times; ++i) {
      RETURN_IF_ERROR(wait ? client_.Push(gradients, options)
                           : client_.PushAsync(gradients, options));
    }
    return absl::OkStatus();
  }

  Client& client_;
  std::map<std::string, Table> tables_;
  std::vector<Part> parts_;
};

absl::Status Run() {
  ASSIGN_OR_RETURN(const Cluster cluster, Cluster::FromEnvironment(CurrentEnvironment()));
  const absl::StatusOr<std::unique_ptr<Client>> client = Client::Connect(cluster);
  Reply(client.status(), client.ok() ? (*client)->step() : 0);
  RETURN_IF_ERROR(client.status());
  Script script(**client);
  for (std::string line; std::getline(std::cin, line);) {
    const absl::Status status = script.Do(json::parse(line));
    const std::vector<float> output = std::exchange(script.output, {});
    Reply(status, std::exchange(script.result, {}), AsBytes(std::span(output)));
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace shardline

int main() {
  shardline::InitLogging();
  return shardline::ReportExit(shardline::Run());
}
