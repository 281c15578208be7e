#include "cuda/blas.h"

#include <cublasLt.h>
#include <dlfcn.h>

#include <map>
#include <memory>
#include <mutex>

namespace oarlock::cuda {
namespace {

/// NVIDIA's advice for Hopper. It is fixed, because it affects the choice of algorithm, and so the
/// rounding.
constexpr uint64_t kMostWorkspace = uint64_t{32} << 20;
constexpr size_t kMostRecipes = 1024;

/// The copy that pip has installed beside Oarlock comes first. PyTorch loads that one too, so which
/// is used does not depend on the order of imports. The bare name finds one that is loaded already.
void* open_library() {
  for (const char* name : {"$ORIGIN/../../nvidia/cu13/lib/" OARLOCK_CUBLASLT,
                           "$ORIGIN/../../nvidia/cublas/lib/" OARLOCK_CUBLASLT, OARLOCK_CUBLASLT}) {
    if (void* file = dlopen(name, RTLD_NOW | RTLD_LOCAL)) return file;
  }
  return nullptr;
}

struct Library {
  void* file = open_library();
  bool is_loaded = file != nullptr;

  void* find(const char* name) {
    void* function = is_loaded ? dlsym(file, name) : nullptr;
    is_loaded = function != nullptr;
    return function;
  }

  // NOLINTBEGIN(bugprone-macro-parentheses): the argument is a name
#define OARLOCK_FIND(name) \
  decltype(&cublasLt##name) name = reinterpret_cast<decltype(name)>(find("cublasLt" #name))
  // NOLINTEND(bugprone-macro-parentheses)
  OARLOCK_FIND(Create);
  OARLOCK_FIND(Matmul);
  OARLOCK_FIND(MatmulAlgoGetHeuristic);
  OARLOCK_FIND(MatmulDescCreate);
  OARLOCK_FIND(MatmulDescDestroy);
  OARLOCK_FIND(MatmulDescSetAttribute);
  OARLOCK_FIND(MatmulPreferenceCreate);
  OARLOCK_FIND(MatmulPreferenceDestroy);
  OARLOCK_FIND(MatmulPreferenceSetAttribute);
  OARLOCK_FIND(MatrixLayoutCreate);
  OARLOCK_FIND(MatrixLayoutDestroy);
};

const Library& library() {
  static const Library kLibrary;
  return kLibrary;
}

void check(cublasStatus_t status, const char* function) {
  if (status == CUBLAS_STATUS_ALLOC_FAILED) throw Failure{OARLOCK_OUT_OF_MEMORY};
  if (status != CUBLAS_STATUS_SUCCESS) throw Failure{OARLOCK_VENDOR_ERROR, status, function};
}

cublasLtHandle_t handle_for(const Queue& queue) {
  static std::mutex mutex;
  static std::map<int, cublasLtHandle_t> by_device;
  const std::lock_guard lock(mutex);
  cublasLtHandle_t& handle = by_device[queue.device()];
  if (handle == nullptr) check(library().Create(&handle), "cublasLtCreate");
  return handle;
}

template <class Pointer>
using Owned = std::unique_ptr<std::remove_pointer_t<Pointer>, cublasStatus_t (*)(Pointer)>;

cudaDataType_t type_of(OarlockDType dtype) {
  constexpr cudaDataType_t kTypes[] = {CUDA_R_16F, CUDA_R_16BF, CUDA_R_32F, CUDA_R_64F};
  return kTypes[dtype - OARLOCK_FLOAT16];
}

Owned<cublasLtMatrixLayout_t> describe(OarlockDType dtype, const BlasLayout& matrix) {
  cublasLtMatrixLayout_t layout = nullptr;
  check(library().MatrixLayoutCreate(&layout, type_of(dtype), matrix.rows, matrix.columns,
                                     matrix.leading),
        "cublasLtMatrixLayoutCreate");
  return {layout, library().MatrixLayoutDestroy};
}

Owned<cublasLtMatmulDesc_t> describe(const BlasShape& shape) {
  const bool is_double = shape.dtype == OARLOCK_FLOAT64;
  const cublasComputeType_t compute = is_double           ? CUBLAS_COMPUTE_64F
                                      : shape.allows_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                          : CUBLAS_COMPUTE_32F;
  cublasLtMatmulDesc_t operation = nullptr;
  check(library().MatmulDescCreate(&operation, compute, is_double ? CUDA_R_64F : CUDA_R_32F),
        "cublasLtMatmulDescCreate");
  return {operation, library().MatmulDescDestroy};
}

/// The descriptors and the algorithm for one shape. The first algorithm that the library suggests
/// is taken, so nothing depends on timing.
class Recipe {
 public:
  Recipe(const Queue& queue, const BlasShape& shape, const void* bias)
      : handle_(handle_for(queue)),
        operation_(describe(shape)),
        a_(describe(shape.dtype, shape.a)),
        b_(describe(shape.dtype, shape.b)),
        d_(describe(shape.dtype, shape.d)) {
    set(CUBLASLT_MATMUL_DESC_TRANSA, int32_t{shape.a.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N});
    set(CUBLASLT_MATMUL_DESC_TRANSB, int32_t{shape.b.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N});
    if (shape.has_bias) {
      set(CUBLASLT_MATMUL_DESC_EPILOGUE, uint32_t{CUBLASLT_EPILOGUE_BIAS});
      // The heuristic reads the alignment of this address, so give it the least that we guarantee.
      const uintptr_t least = (reinterpret_cast<uintptr_t>(bias) & ~uintptr_t{31}) | 16;
      set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, least);
    }

    cublasLtMatmulPreference_t made = nullptr;
    check(library().MatmulPreferenceCreate(&made), "cublasLtMatmulPreferenceCreate");
    const Owned<cublasLtMatmulPreference_t> preference(made, library().MatmulPreferenceDestroy);
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      check(library().MatmulPreferenceSetAttribute(made, attribute, &value, sizeof value),
            "cublasLtMatmulPreferenceSetAttribute");
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kMostWorkspace);
    // The other split-K schemes would round partial sums to the output type.
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
           uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, shape.a.alignment);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, shape.b.alignment);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, shape.d.alignment);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, shape.d.alignment);
    int found = 0;
    const cublasStatus_t status =
        library().MatmulAlgoGetHeuristic(handle_, operation_.get(), a_.get(), b_.get(), d_.get(),
                                         d_.get(), made, 1, &choice_, &found);
    if (status != CUBLAS_STATUS_NOT_SUPPORTED && status != CUBLAS_STATUS_INVALID_VALUE) {
      check(status, "cublasLtMatmulAlgoGetHeuristic");
    }
    has_algorithm_ = status == CUBLAS_STATUS_SUCCESS && found > 0;
  }

  bool run(const Queue& queue, OarlockDType dtype, const BlasOperands& operands) {
    if (!has_algorithm_) return false;
    if (operands.bias != nullptr) set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, operands.bias);
    const float singles[] = {static_cast<float>(operands.alpha), static_cast<float>(operands.beta)};
    const bool is_double = dtype == OARLOCK_FLOAT64;
    const void* alpha = is_double ? static_cast<const void*>(&operands.alpha) : &singles[0];
    const void* beta = is_double ? static_cast<const void*>(&operands.beta) : &singles[1];
    const Scratch workspace(queue, static_cast<int64_t>(choice_.workspaceSize), 1);
    const cublasStatus_t status =
        library().Matmul(handle_, operation_.get(), alpha, operands.a, a_.get(), operands.b,
                         b_.get(), beta, operands.c, d_.get(), operands.d, d_.get(), &choice_.algo,
                         workspace.get(), choice_.workspaceSize, queue.stream);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED) return false;
    check(status, "cublasLtMatmul");
    return true;
  }

 private:
  template <class Value>
  void set(cublasLtMatmulDescAttributes_t attribute, Value value) {
    check(library().MatmulDescSetAttribute(operation_.get(), attribute, &value, sizeof value),
          "cublasLtMatmulDescSetAttribute");
  }

  cublasLtHandle_t handle_;
  Owned<cublasLtMatmulDesc_t> operation_;
  Owned<cublasLtMatrixLayout_t> a_;
  Owned<cublasLtMatrixLayout_t> b_;
  Owned<cublasLtMatrixLayout_t> d_;
  cublasLtMatmulHeuristicResult_t choice_{};
  bool has_algorithm_ = false;
};

}  // namespace

bool blas_multiply(const Queue& queue, const BlasShape& shape, const BlasOperands& operands) {
  if (!library().is_loaded) return false;
  // Thread-local, because a call writes its bias pointer into the descriptor.
  thread_local std::map<std::pair<int, BlasShape>, Recipe> recipes;
  if (recipes.size() >= kMostRecipes) recipes.clear();
  Recipe& recipe =
      recipes.try_emplace({queue.device(), shape}, queue, shape, operands.bias).first->second;
  return recipe.run(queue, shape.dtype, operands);
}

}  // namespace oarlock::cuda
