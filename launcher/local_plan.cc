#include "launcher/local_plan.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>
#include <random>
#include <system_error>

#include "common/file.h"
#include "common/status.h"
#include "launcher/secrets.h"

namespace shardline {
namespace {

std::string_view RoleName(Role role) { return role == Role::kPserver ? "pserver" : "trainer"; }

absl::StatusOr<std::string> ReserveEndpoint(std::vector<Descriptor>& reserved) {
  const int fd = reserved.emplace_back(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)).get();
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof(address);
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  const int on = 1;
  // Set only after binding, so that the kernel picks a port that no other such socket holds.
  if (fd < 0 || bind(fd, generic, size) != 0 || getsockname(fd, generic, &size) != 0 ||
      setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) != 0) {
    return Failure("cannot find a free port: ", ErrnoText());
  }
  return absl::StrCat("127.0.0.1:", ntohs(address.sin_port));
}

}  // namespace

std::string LocalPlan::Process::name() const {
  return absl::StrCat(RoleName(cluster.role), " ", cluster.index);
}

Environment LocalPlan::Process::EnvironmentAfter(int restarts) const {
  Cluster place = cluster;
  place.restarts = restarts;
  Environment environment = inherited;
  ExportCluster(place, environment);
  return environment;
}

absl::StatusOr<LocalPlan> LocalPlan::Create(const JobSpec& job, const Environment& inherited,
                                            int cores) {
  LocalPlan plan;
  std::random_device random;
  const std::string fresh_name = absl::StrCat(absl::Hex(random()), absl::Hex(random()));
  Cluster cluster{
      .trainers = job.trainers,
      .job = std::string(Variables(inherited).Peek({"SHARDLINE_JOB"}).Or(fresh_name).value)};
  ASSIGN_OR_RETURN(cluster.credentials, Credentials::FromEnvironment(inherited));
  RETURN_IF_ERROR(AddSecrets(job.tls, cluster.credentials));
  for (int i = 0; i < job.servers; ++i) {
    ASSIGN_OR_RETURN(cluster.pservers.emplace_back(), ReserveEndpoint(plan.reserved_ports));
  }

  if (job.servers == 0 && job.trainers > 1) {
    ASSIGN_OR_RETURN(cluster.meeting, ReserveEndpoint(plan.reserved_ports));
  }
  ASSIGN_OR_RETURN(plan.timeouts, Timeouts::FromEnvironment(inherited));
  if (job.max_restarts > 0 && job.servers > 0 && plan.timeouts.restart == absl::ZeroDuration()) {
    plan.timeouts.restart = plan.timeouts.start;
  }
  cluster.timeouts = plan.timeouts;

  Environment common = inherited;
  std::error_code error;
  const std::filesystem::path self = std::filesystem::read_symlink("/proc/self/exe", error);
  if (error) return Failure("cannot find this program's folder: ", error.message());
  std::string& path = common["PATH"];
  path = absl::StrCat(self.parent_path().string(), ":", path.empty() ? "/usr/bin:/bin" : path);

  for (Role role : {Role::kPserver, Role::kTrainer}) {
    const bool serves = role == Role::kPserver;
    // A trainer's share ignores the pservers, because its thread count decides how its sums round
    // and results should not change with their number.
    const int threads = std::max(1, cores / (job.trainers + (serves ? job.servers : 0)));
    cluster.role = role;
    for (cluster.index = 0; cluster.index < (serves ? job.servers : job.trainers);
         ++cluster.index) {
      Environment environment = common;
      environment.try_emplace("OMP_NUM_THREADS", absl::StrCat(threads));
      plan.processes.push_back(
          {cluster, std::move(environment),
           job.log_dir / absl::StrCat(RoleName(role), ".", cluster.index, ".log")});
    }
  }
  return plan;
}

}  // namespace shardline
