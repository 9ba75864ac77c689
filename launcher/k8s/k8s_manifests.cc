#include "launcher/k8s/k8s_manifests.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/str_replace.h"
#include "cluster/endpoint.h"
#include "common/status.h"
#include "launcher/backend.h"
#include "launcher/k8s/yaml_text.h"
#include "nlohmann/json.hpp"

namespace shardline {
namespace {

using Json = nlohmann::ordered_json;

constexpr const char* kMountPath = "/mnt";
constexpr int kProbeSeconds = 5;
constexpr std::string_view kEnterFolder = R"(mkdir -p "$0" && cd "$0" || exit 2; exec "$@")";

// Kubernetes replaces $(NAME) in commands and variables, and turns $$ into $.
std::string Literal(std::string_view text) { return absl::StrReplaceAll(text, {{"$", "$$"}}); }

int64_t WholeSeconds(absl::Duration time) { return std::ceil(absl::ToDoubleSeconds(time)); }

// Each pod restarts by itself. Where the job cannot go on from a lone restart, the pod fails once
// more with all the others, so that one fault may take two.
int RestartsOfPod(const JobSpec& job) { return job.max_restarts * (job.servers > 0 ? 2 : 1); }

// A Job waits 10 s before a pod's first restart, and twice as long before each next, up to 600 s.
absl::Duration LongestBackOff(const JobSpec& job) {
  const int restarts = std::min(RestartsOfPod(job), 7);
  return absl::Seconds(restarts == 0 ? 0 : std::min(600, 10 << (restarts - 1)));
}

// Without these, a pod is left on a lost node for 300 s.
Json Tolerations(absl::Duration patience) {
  Json tolerations = Json::array();
  for (const char* taint : {"node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"}) {
    tolerations.push_back({{"key", taint},
                           {"operator", "Exists"},
                           {"effect", "NoExecute"},
                           {"tolerationSeconds", WholeSeconds(patience)}});
  }
  return tolerations;
}

Json FromField(std::string_view name, const std::string& path) {
  return {{"name", name}, {"valueFrom", {{"fieldRef", {{"fieldPath", path}}}}}};
}

Json FromAnnotation(std::string_view name, std::string_view annotation) {
  return FromField(name, absl::StrCat("metadata.annotations['", annotation, "']"));
}

class Manifests {
 public:
  Manifests(const JobSpec& job, Cluster cluster) : job_(job), cluster_(std::move(cluster)) {
    cluster_.timeouts.start += LongestBackOff(job);
    if (job.servers > 0) cluster_.timeouts.restart += LongestBackOff(job);
    for (int i = 0; i < job.servers; ++i) {
      cluster_.pservers.push_back(EndpointOf(PodHost(Role::kPserver, i), job.port));
    }
    if (job.servers == 0 && job.trainers > 1) {
      cluster_.rendezvous = EndpointOf(PodHost(Role::kTrainer, 0), job.port);
    }
  }

  std::vector<Json> All(bool show_secrets) const {
    std::vector<Json> objects = {Secret(show_secrets), Service()};
    if (job_.k8s.volume.empty()) objects.push_back(Claim());
    for (Role role : job_.roles()) objects.push_back(IndexedJob(role));
    return objects;
  }

 private:
  std::string NameOf(Role role) const { return absl::StrCat(job_.id, "-", RoleName(role)); }

  // A pod of an Indexed Job has such a name within its Service.
  std::string PodHost(Role role, const absl::AlphaNum& index) const {
    return absl::StrCat(NameOf(role), "-", index, ".", job_.id);
  }

  Json Labels() const { return {{kJobLabel, job_.id}}; }
  Json Labels(Role role) const { return {{kJobLabel, job_.id}, {kRoleLabel, RoleName(role)}}; }

  Json Object(const char* version, const char* kind, const std::string& name, Json labels) const {
    Json metadata = {{"name", name}};
    if (!job_.k8s.name_space.empty()) metadata["namespace"] = job_.k8s.name_space;
    metadata["labels"] = std::move(labels);
    if (!job_.name.empty()) metadata["annotations"] = {{"shardline/name", job_.name}};
    return {{"apiVersion", version}, {"kind", kind}, {"metadata", metadata}};
  }

  // Those of the process with index 0.
  Environment VariablesOf(Role role) const {
    Cluster own = cluster_;
    own.role = role;
    Environment variables = job_.VariablesFor(role);
    ExportCluster(own, variables);
    variables["SHARDLINE_START_TIMEOUT"] =
        absl::StrCat(absl::ToDoubleSeconds(cluster_.timeouts.start));
    return variables;
  }

  Json Secret(bool show_secrets) const {
    Environment secrets = VariablesOf(job_.lead());
    std::erase_if(secrets, [&](const auto& entry) { return !job_.IsSecret(entry.first); });
    Json secret = Object("v1", "Secret", job_.id, Labels());
    secret["immutable"] = true;
    secret["stringData"] = Shown(job_, secrets, show_secrets);
    return secret;
  }

  Json Service() const {
    Json service = Object("v1", "Service", job_.id, Labels());
    // A pserver that is reading its rows is not ready, and must still be found.
    service["spec"] = {{"clusterIP", "None"},
                       {"publishNotReadyAddresses", true},
                       {"selector", Labels()},
                       {"ports", {{{"name", "grpc"}, {"port", job_.port}}}}};
    return service;
  }

  Json Claim() const {
    Json claim = Object("v1", "PersistentVolumeClaim", job_.id, Labels());
    claim["spec"] = {
        {"accessModes", {job_.servers + job_.trainers > 1 ? "ReadWriteMany" : "ReadWriteOnce"}},
        {"resources", {{"requests", {{"storage", absl::StrCat(job_.k8s.volume_mb, "Mi")}}}}}};
    if (!job_.k8s.storage_class.empty()) claim["spec"]["storageClassName"] = job_.k8s.storage_class;
    return claim;
  }

  Json IndexedJob(Role role) const {
    // There is no podFailurePolicy, as a Job that has one replaces a pod only once it has ended,
    // which a pod on a lost node never reports.
    Json object = Object("batch/v1", "Job", NameOf(role), Labels(role));
    object["spec"] = {
        {"completionMode", "Indexed"},
        {"completions", job_.count(role)},
        {"parallelism", job_.count(role)},
        {"backoffLimitPerIndex", RestartsOfPod(job_)},
        {"maxFailedIndexes", 0},
        {"template", {{"metadata", {{"labels", Labels(role)}}}, {"spec", Pod(role)}}}};
    return object;
  }

  Json Pod(Role role) const {
    const std::string& claim = job_.k8s.volume.empty() ? job_.id : job_.k8s.volume;
    Json pod = {{"restartPolicy", "Never"},
                {"subdomain", job_.id},
                {"tolerations", Tolerations(cluster_.timeouts.heartbeat)},
                {"terminationGracePeriodSeconds", WholeSeconds(cluster_.timeouts.stop)},
                {"automountServiceAccountToken", false},
                {"enableServiceLinks", false},
                {"securityContext",
                 {{"runAsNonRoot", true},
                  {"runAsUser", job_.k8s.user},
                  {"runAsGroup", job_.k8s.user},
                  {"fsGroup", job_.k8s.user},
                  {"fsGroupChangePolicy", "OnRootMismatch"},
                  {"seccompProfile", {{"type", "RuntimeDefault"}}}}},
                {"containers", {Container(role)}},
                {"volumes",
                 {{{"name", "volume"}, {"persistentVolumeClaim", {{"claimName", claim}}}},
                  // The usual 64 MB are too few for NCCL.
                  {{"name", "shared-memory"}, {"emptyDir", {{"medium", "Memory"}}}}}}};
    if (role == Role::kPserver && job_.replicas > 1) {
      const Json apart = {{"labelSelector", {{"matchLabels", Labels(role)}}},
                          {"topologyKey", "kubernetes.io/hostname"}};
      pod["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] =
          Json::array({apart});
    }
    return pod;
  }

  Json Container(Role role) const {
    Json command = Json::array();
    // A workingDir that is missing would be made by root, and be closed to the pod's user.
    if (!job_.workdir.empty())
      command = {"sh", "-c", Literal(kEnterFolder),
                 Literal((std::filesystem::path(kMountPath) / job_.workdir).string())};
    for (const std::string& word : job_.command) command.push_back(Literal(word));
    Json container = {
        {"name", RoleName(role)},
        {"image", job_.k8s.image},
        {"command", command},
        {"workingDir", kMountPath},
        {"envFrom", {{{"secretRef", {{"name", job_.id}}}}}},
        {"env", Env(role)},
        {"resources", Requests(job_.resources(role))},
        {"securityContext",
         {{"allowPrivilegeEscalation", false}, {"capabilities", {{"drop", {"ALL"}}}}}},
        {"volumeMounts",
         {{{"name", "volume"}, {"mountPath", kMountPath}},
          {{"name", "shared-memory"}, {"mountPath", "/dev/shm"}}}}};
    if (role == Role::kPserver) container.update(Probes());
    return container;
  }

  Json Env(Role role) const {
    // A pod's own name may not be in DNS yet when it starts to listen.
    Json env = {FromAnnotation("PADDLE_TRAINER_ID", kIndexAnnotation),
                FromAnnotation("SHARDLINE_RESTARTS", kFailuresAnnotation),
                FromField("SHARDLINE_LISTEN_HOST", "status.podIP")};
    if (role == Role::kPserver) {
      env.push_back({{"name", "POD_IP"}, {"value", PodHost(role, "$(PADDLE_TRAINER_ID)")}});
    }
    Environment variables = VariablesOf(role);
    if (role == Role::kTrainer) {
      for (const char* name : {"RANK", "GROUP_RANK"})
        env.push_back(FromAnnotation(name, kIndexAnnotation));
      // A pod has all ports to itself, and Shardline takes only one.
      constexpr int kUsualPort = 29500;
      variables.merge(TorchrunVariables({0, job_.trainers}, {}, 0, PodHost(role, 0),
                                        kUsualPort + (job_.port == kUsualPort ? 1 : 0)));
    }
    for (const Json& set : env) variables.erase(set["name"]);
    variables["PADDLE_LOCAL_RANK"] = "0";
    // Or a job whose pod was evicted would save, end well and count as complete.
    variables["SHARDLINE_STOP_FAILS"] = "1";
    variables.try_emplace("SHARDLINE_OUTPUT", absl::StrCat(kMountPath, "/checkpoints"));
    for (const auto& [name, value] : variables) {
      if (!job_.IsSecret(name)) env.push_back({{"name", name}, {"value", Literal(value)}});
    }
    return env;
  }

  // Cores have no limit, as being throttled in the middle of a step holds up the whole job.
  static Json Requests(const Resources& resources) {
    Json limits = Json::object();
    if (resources.memory_mb > 0) limits["memory"] = absl::StrCat(resources.memory_mb, "Mi");
    if (resources.gpus > 0) limits["nvidia.com/gpu"] = resources.gpus;
    Json requests = limits;
    if (resources.cpus > 0) requests["cpu"] = resources.cpus;
    return {{"requests", requests}, {"limits", limits}};
  }

  // gRPC's health check fails while rows are read after a restart, so it cannot judge liveness.
  // Nor can the kubelet make it over TLS.
  Json Probes() const {
    const auto probe = [&](const char* kind, absl::Duration patience) -> Json {
      return {{kind, {{"port", job_.port}}},
              {"periodSeconds", kProbeSeconds},
              {"timeoutSeconds", kProbeSeconds},
              {"failureThreshold", WholeSeconds(patience / kProbeSeconds)}};
    };
    const Timeouts& timeouts = cluster_.timeouts;
    const bool tls = !cluster_.credentials.certificate.empty();
    return {{"startupProbe", probe("tcpSocket", timeouts.start)},
            {"livenessProbe", probe("tcpSocket", timeouts.heartbeat)},
            {"readinessProbe", probe(tls ? "tcpSocket" : "grpc", timeouts.heartbeat)}};
  }

  const JobSpec& job_;
  Cluster cluster_;
};

}  // namespace

absl::StatusOr<std::string> KubernetesManifests(const JobSpec& job, bool show_secrets) {
  if (job.k8s.image.empty()) {
    return BadInput("--backend k8s needs an image that has the program: --image NAME");
  }
  ASSIGN_OR_RETURN(Cluster cluster, job.NewCluster());
  std::string text;
  for (const Json& object : Manifests(job, std::move(cluster)).All(show_secrets)) {
    const absl::StatusOr<std::string> document = YamlText(object);
    if (!document.ok() && object["kind"] == "Secret") {
      return BadInput("a manifest can hold only UTF-8, which the job's name or a secret is not");
    }
    RETURN_IF_ERROR(document.status());
    text += *document;
  }
  return text;
}

}  // namespace shardline
