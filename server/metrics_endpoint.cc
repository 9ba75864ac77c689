#include "server/metrics_endpoint.h"

#include <exception>
#include <utility>
#include <vector>

#include "cluster/endpoint.h"
#include "common/status.h"
#include "prometheus/metric_family.h"

namespace shardline {
namespace {

using Families = std::vector<prometheus::MetricFamily>;
using Label = prometheus::ClientMetric::Label;

class Exposition {
 public:
  explicit Exposition(const proto::ShardStatus& status) : status_(status) {}

  void Add(std::string_view name, std::string help, double value) {
    Begin(name, std::move(help));
    Sample(value);
  }

  template <typename Value>
  void AddByTable(std::string_view name, std::string help, Value value) {
    Begin(name, std::move(help));
    for (const proto::ShardStatus::Table& table : status_.tables()) {
      Sample(std::invoke(value, table)).push_back({"table", table.name()});
    }
  }

  template <typename Value>
  void AddByTrainer(std::string_view name, std::string help, Value value) {
    Begin(name, std::move(help));
    for (int rank = 0; rank < status_.trainers_size(); ++rank) {
      Sample(std::invoke(value, status_.trainers(rank))).push_back({"trainer", absl::StrCat(rank)});
    }
  }

  Families families;

 private:
  void Begin(std::string_view name, std::string help) {
    using enum prometheus::MetricType;
    families.push_back({absl::StrCat("shardline_", name), std::move(help),
                        name.ends_with("_total") ? Counter : Gauge});
  }

  // Returns its labels.
  std::vector<Label>& Sample(double value) {
    prometheus::ClientMetric& sample = families.back().metric.emplace_back();
    sample.counter.value = sample.gauge.value = value;
    return sample.label = {{"shard", absl::StrCat(status_.shard())}};
  }

  const proto::ShardStatus& status_;
};

Families Expose(const proto::ShardStatus& status) {
  using Table = proto::ShardStatus::Table;
  using Trainer = proto::ShardStatus::Trainer;
  const proto::ShardStatus::Traffic& traffic = status.traffic();
  Exposition out(status);
  out.Add("uptime_seconds", "Time since the pserver started.", status.uptime_seconds());
  out.Add("resident_bytes", "Memory of the process.", status.resident_bytes());
  out.Add("pulls_total", "Calls that pulled rows.", traffic.pulls());
  out.Add("pulled_rows_total", "Rows pulled.", traffic.pulled_rows());
  out.AddByTable("table_rows", "Rows stored.", &Table::rows);
  out.AddByTable("table_bytes", "Memory of a table.", &Table::bytes);
  if (status.has_serving()) {
    const proto::ShardStatus::Serving& serving = status.serving();
    out.Add("served_step", "Step of the checkpoint that lookups read.", serving.step());
    out.Add("skipped_checkpoints_total", "Checkpoints that could not be read.", serving.skipped());
    out.Add("behind", "1 while the latest checkpoint cannot be read.", !serving.problem().empty());
    out.Add("rows_read_total", "Rows taken from checkpoints.", serving.rows_read());
    return out.families;
  }
  out.Add("restoring", "1 while it reads its rows after a restart.", status.restoring());
  if (status.has_copies()) {
    out.Add("backed_up", "1 while the next pserver keeps up a copy of this one's share.",
            status.copies().backed_up());
    out.Add("keeps_copy", "1 if it has a whole copy of the previous pserver's share.",
            status.copies().keeps_copy());
  }
  out.Add("memory_limit_bytes", "Limit on the memory of all tables.", status.memory_limit_bytes());
  out.Add("updates_total", "Pushes applied, with a joint step as one.", traffic.updates());
  out.Add("updated_rows_total", "Rows in those pushes.", traffic.updated_rows());
  out.Add("lost_pushes", "Pushes lost in restarts without the log.", status.lost_pushes());
  out.AddByTable("table_evicted_rows_total", "Rows evicted.", &Table::evicted_rows);
  out.AddByTrainer("trainer_step", "Last push applied.", &Trainer::step);
  out.AddByTrainer("trainer_silent_seconds", "Time since its last call.", &Trainer::silent_seconds);
  out.AddByTrainer("trainer_active", "1 from joining until leaving.",
                   [](const Trainer& trainer) { return trainer.state() == Trainer::ACTIVE; });
  return out.families;
}

class ShardMetrics final : public prometheus::Collectable {
 public:
  explicit ShardMetrics(MetricsEndpoint::Source source) : source_(std::move(source)) {}
  Families Collect() const override { return Expose(source_()); }

 private:
  const MetricsEndpoint::Source source_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<MetricsEndpoint>> MetricsEndpoint::Start(const std::string& host,
                                                                        int port, Source source) {
  auto made = std::make_unique<MetricsEndpoint>();
  made->metrics_ = std::make_shared<ShardMetrics>(std::move(source));
  try {
    made->exposer_ = std::make_unique<prometheus::Exposer>(EndpointOf(host, port));
  } catch (const std::exception&) {
    return Failure("cannot serve metrics on ", EndpointOf(host, port), " (--metrics_port)");
  }
  made->exposer_->RegisterCollectable(made->metrics_);
  return made;
}

}  // namespace shardline
