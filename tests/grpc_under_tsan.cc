// Linked into every program of a TSan build. gRPC is prebuilt, so TSan cannot see how it passes
// work between threads. These functions stand in front of gRPC's own, and say what it promises: all
// that came before an operation was started has happened by the time that its tag comes out of a
// queue.

#include <dlfcn.h>
#include <grpc/grpc.h>
#include <sanitizer/tsan_interface.h>

namespace {

template <typename Function>
Function* Original(Function* /*ours*/, const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

grpc_event Acquired(grpc_event event) {
  if (event.type == GRPC_OP_COMPLETE) __tsan_acquire(event.tag);
  return event;
}

}  // namespace

extern "C" {

grpc_call_error grpc_call_start_batch(grpc_call* call, const grpc_op* ops, size_t nops, void* tag,
                                      void* reserved) {
  static auto* const original = Original(grpc_call_start_batch, __func__);
  __tsan_release(tag);
  return original(call, ops, nops, tag, reserved);
}

grpc_call_error grpc_server_request_registered_call(grpc_server* server, void* registered_method,
                                                    grpc_call** call, gpr_timespec* deadline,
                                                    grpc_metadata_array* request_metadata,
                                                    grpc_byte_buffer** optional_payload,
                                                    grpc_completion_queue* cq_bound_to_call,
                                                    grpc_completion_queue* cq_for_notification,
                                                    void* tag_new) {
  static auto* const original = Original(grpc_server_request_registered_call, __func__);
  __tsan_release(tag_new);
  return original(server, registered_method, call, deadline, request_metadata, optional_payload,
                  cq_bound_to_call, cq_for_notification, tag_new);
}

grpc_event grpc_completion_queue_next(grpc_completion_queue* cq, gpr_timespec deadline,
                                      void* reserved) {
  static auto* const original = Original(grpc_completion_queue_next, __func__);
  return Acquired(original(cq, deadline, reserved));
}

grpc_event grpc_completion_queue_pluck(grpc_completion_queue* cq, void* tag, gpr_timespec deadline,
                                       void* reserved) {
  static auto* const original = Original(grpc_completion_queue_pluck, __func__);
  return Acquired(original(cq, tag, deadline, reserved));
}

// TSan also sees what the prebuilt libraries allocate, copy and free, but not the locks around it.
// The rest are where gRPC runs its health service, hands over the text of an error, or drops the
// bytes of a message. NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
const char* __tsan_default_suppressions() {
  return "called_from_lib:libgrpc.so\n"
         "called_from_lib:libgrpc++.so\n"
         "called_from_lib:libgpr.so\n"
         "called_from_lib:libcares.so\n"
         "called_from_lib:libcrypto.so\n"
         "called_from_lib:libssl.so\n"
         "called_from_lib:libabsl_cord.so\n"
         "called_from_lib:libabsl_cord_internal.so\n"
         "called_from_lib:libabsl_raw_hash_set.so\n"
         "called_from_lib:libabsl_status.so\n"
         "called_from_lib:libabsl_strings.so\n"
         "race:grpc::internal::CallbackWithSuccessTag\n"
         "race:grpc::internal::CallOpClientRecvStatus::FinishOp\n"
         "race:grpc::ProtoBufferReader::MakeCordFromSlice\n"
         "race:grpc::ProtoBufferWriter::WriteCord\n"
         "race:shardline::Buffer::Share\n";
}

}  // extern "C"
