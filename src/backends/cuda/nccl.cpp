#include "backends/cuda/nccl.h"

#include <array>
#include <cstdlib>
#include <vector>

#include <dlfcn.h>

#include "base/environment.h"
#include "base/error.h"

namespace quire::cuda {
namespace {

// The few calls that are needed have not changed within version 2. Declaring them here means that
// any build can use a library that is installed later.
struct UniqueId {
  std::array<char, 128> bytes;
};

constexpr int kBytes = 1;
constexpr int kFloat16 = 6;
constexpr int kBfloat16 = 9;
constexpr int kSum = 0;

void* open_library() {
  // Connections are then made, and their memory taken, before the cache is sized.
  setenv("NCCL_RUNTIME_CONNECT", "0", 0);
  const std::string name = environment("VLLM_NCCL_SO_PATH").value_or("libnccl.so.2");
  void* library = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library != nullptr) return library;
  throw Error(
      "several GPUs need NCCL. Install it with: pip install nvidia-nccl-cu{} (if Quire came from "
      "pip), or apt-get install libnccl2 (from NVIDIA's repository). {}",
      CUDART_VERSION / 1000, dlerror());
}

struct Library {
  template <typename Function>
  Function* find(const char* name) const {
    void* address = dlsym(library, name);
    if (address == nullptr) throw Error("this version of NCCL has no {}", name);
    return reinterpret_cast<Function*>(address);
  }

  using Describe = const char*(int);
  using Detail = const char*(void*);
  using Name = int(UniqueId*);
  using Join = int(void**, int, UniqueId, int);
  using Sum = int(const void*, void*, size_t, int, int, void*, cudaStream_t);
  using Gather = int(const void*, void*, size_t, int, void*, cudaStream_t);
  using Move = int(const void*, size_t, int, int, void*, cudaStream_t);

  void* library = open_library();
  Describe* describe = find<Describe>("ncclGetErrorString");
  Detail* detail = find<Detail>("ncclGetLastError");
  Name* name = find<Name>("ncclGetUniqueId");
  Join* join = find<Join>("ncclCommInitRank");
  Sum* sum = find<Sum>("ncclAllReduce");
  Gather* gather = find<Gather>("ncclAllGather");
  Move* send = find<Move>("ncclSend");
  Move* receive = find<Move>("ncclRecv");
};

const Library& nccl() {
  static const Library library;
  return library;
}

void expect(int status, const char* doing) {
  if (status != 0)
    throw Error("NCCL failed while {}: {}. {}", doing, nccl().describe(status),
                nccl().detail(nullptr));
}

}  // namespace

Communicator::Communicator(const std::string& group, int rank, int size, Rendezvous& rendezvous) {
  UniqueId id{};
  if (rank == 0) {
    expect(nccl().name(&id), "connecting ranks");
    rendezvous.put(group, id.bytes);
  } else {
    const std::vector<char> bytes = rendezvous.get(group);
    QUIRE_CHECK(bytes.size() == id.bytes.size());
    std::copy(bytes.begin(), bytes.end(), id.bytes.begin());
  }
  expect(nccl().join(&handle_, size, id, rank), "connecting ranks");
}

void Communicator::sum(const Queue& queue, const void* in, void* out, size_t count) const {
  const int type = queue.dtype == DType::bf16 ? kBfloat16 : kFloat16;
  expect(nccl().sum(in, out, count, type, kSum, handle_, queue.stream), "summing");
}

void Communicator::gather(cudaStream_t stream, const void* own, void* all, size_t bytes) const {
  expect(nccl().gather(own, all, bytes, kBytes, handle_, stream), "gathering");
}

void Communicator::send(cudaStream_t stream, const void* data, size_t bytes, int rank) const {
  expect(nccl().send(data, bytes, kBytes, rank, handle_, stream), "sending to the next stage");
}

void Communicator::receive(cudaStream_t stream, void* data, size_t bytes, int rank) const {
  expect(nccl().receive(data, bytes, kBytes, rank, handle_, stream),
         "receiving from the stage before");
}

}  // namespace quire::cuda
