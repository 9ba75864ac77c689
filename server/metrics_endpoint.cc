#include "server/metrics_endpoint.h"

#include <algorithm>
#include <csignal>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "common/endpoint.h"
#include "common/status.h"
#include "event2/buffer.h"
#include "event2/event.h"
#include "event2/http.h"

namespace shardline {
namespace {

constexpr int kTimeoutSeconds = 10;
constexpr int kMaxHeaderBytes = 16 << 10;
constexpr timeval kStopPoll = {.tv_usec = 100'000};

class Exposition {
 public:
  explicit Exposition(const proto::ShardStatus& status) : status_(status) {}

  void Add(std::string_view name, std::string_view help, double value) {
    Begin(name, help);
    Sample(name, "", value);
  }

  template <typename Value>
  void AddByTable(std::string_view name, std::string_view help, Value value) {
    Begin(name, help);
    for (const proto::ShardStatus::Table& table : status_.tables()) {
      const std::string escaped =
          absl::StrReplaceAll(table.name(), {{"\\", "\\\\"}, {"\"", "\\\""}});
      Sample(name, absl::StrCat(",table=\"", escaped, "\""), std::invoke(value, table));
    }
  }

  template <typename Value>
  void AddByTrainer(std::string_view name, std::string_view help, Value value) {
    Begin(name, help);
    for (int rank = 0; rank < status_.trainers_size(); ++rank) {
      Sample(name, absl::StrCat(",trainer=\"", rank, "\""),
             std::invoke(value, status_.trainers(rank)));
    }
  }

  std::string text;

 private:
  void Begin(std::string_view name, std::string_view help) {
    absl::StrAppendFormat(&text, "# HELP shardline_%s %s\n# TYPE shardline_%s %s\n", name, help,
                          name, name.ends_with("_total") ? "counter" : "gauge");
  }

  void Sample(std::string_view name, std::string_view labels, double value) {
    absl::StrAppendFormat(&text, "shardline_%s{shard=\"%d\"%s} %.15g\n", name, status_.shard(),
                          labels, value);
  }

  const proto::ShardStatus& status_;
};

std::string Expose(const proto::ShardStatus& status) {
  using Table = proto::ShardStatus::Table;
  using Trainer = proto::ShardStatus::Trainer;
  const proto::ShardStatus::Traffic& traffic = status.traffic();
  Exposition out(status);
  out.Add("uptime_seconds", "Time since the pserver started.", status.uptime_seconds());
  out.Add("restoring", "1 while it reads its rows after a restart.", status.restoring());
  out.Add("resident_bytes", "Memory of the process.", status.resident_bytes());
  out.Add("memory_limit_bytes", "Limit on the memory of all tables.", status.memory_limit_bytes());
  out.Add("pulls_total", "Calls that pulled rows.", traffic.pulls());
  out.Add("pulled_rows_total", "Rows pulled.", traffic.pulled_rows());
  out.Add("updates_total", "Pushes applied, with a joint step as one.", traffic.updates());
  out.Add("updated_rows_total", "Rows in those pushes.", traffic.updated_rows());
  out.Add("lost_pushes", "Pushes lost in restarts without the log.", status.lost_pushes());
  out.AddByTable("table_rows", "Rows stored.", &Table::rows);
  out.AddByTable("table_bytes", "Memory of a table.", &Table::bytes);
  out.AddByTable("table_evicted_rows_total", "Rows evicted.", &Table::evicted_rows);
  out.AddByTrainer("trainer_step", "Last push applied.", &Trainer::step);
  out.AddByTrainer("trainer_silent_seconds", "Time since its last call.", &Trainer::silent_seconds);
  out.AddByTrainer("trainer_active", "1 from joining until leaving.",
                   [](const Trainer& trainer) { return trainer.state() == Trainer::ACTIVE; });
  return out.text;
}

void Answer(evhttp_request* request, void* source) {
  const std::string text = Expose((*static_cast<MetricsEndpoint::Source*>(source))());
  evhttp_add_header(evhttp_request_get_output_headers(request), "Content-Type",
                    "text/plain; version=0.0.4; charset=utf-8");
  evbuffer_add(evhttp_request_get_output_buffer(request), text.data(), text.size());
  evhttp_send_reply(request, HTTP_OK, "OK", nullptr);
}

}  // namespace

absl::StatusOr<std::unique_ptr<MetricsEndpoint>> MetricsEndpoint::Start(const std::string& host,
                                                                        int port, Source source) {
  auto made = std::make_unique<MetricsEndpoint>();
  made->source_ = std::move(source);
  event_base* events = event_base_new();
  if (events == nullptr) return Failure("cannot serve metrics: out of file descriptors");
  made->events_.reset(events, event_base_free);
  evhttp* http = evhttp_new(events);
  made->http_.reset(http, evhttp_free);
  evhttp_set_allowed_methods(http, EVHTTP_REQ_GET);
  evhttp_set_timeout(http, kTimeoutSeconds);
  evhttp_set_max_headers_size(http, kMaxHeaderBytes);
  evhttp_set_max_body_size(http, 0);
  evhttp_set_cb(http, "/metrics", Answer, &made->source_);
  if (!std::in_range<uint16_t>(port) || evhttp_bind_socket(http, host.c_str(), port) != 0) {
    return Failure("cannot serve metrics on ", EndpointOf(host, port), " (--metrics_port)");
  }
  made->thread_ = std::jthread(std::bind_front(&MetricsEndpoint::Serve, made.get()));
  return made;
}

void MetricsEndpoint::Serve(const std::stop_token& stop) {
  // Or a scraper that hangs up early would kill the process.
  sigset_t broken_pipe;
  sigemptyset(&broken_pipe);
  sigaddset(&broken_pipe, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &broken_pipe, nullptr);
  while (!stop.stop_requested()) {
    event_base_loopexit(events_.get(), &kStopPoll);
    event_base_dispatch(events_.get());
  }
}

}  // namespace shardline
