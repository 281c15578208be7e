// A plain product behind cuBLASLt's interface, which holds its caller to the documented rules.
#include <cublasLt.h>
#include <cuda_fp16.h>

#include <algorithm>
#include <bit>
#include <vector>

struct BlasMatrix {
  cudaDataType_t type;
  int64_t rows;
  int64_t columns;
  int64_t leading;

  double read(const void* data, int64_t i) const {
    if (type == CUDA_R_64F) return static_cast<const double*>(data)[i];
    if (type == CUDA_R_32F) return static_cast<const float*>(data)[i];
    const uint16_t bits = static_cast<const uint16_t*>(data)[i];
    return type == CUDA_R_16F ? stand_in::widen_half(bits) : __uint_as_float(uint32_t{bits} << 16);
  }

  void write(void* data, int64_t i, double value) const {
    if (type == CUDA_R_64F) {
      static_cast<double*>(data)[i] = value;
    } else if (type == CUDA_R_32F) {
      static_cast<float*>(data)[i] = static_cast<float>(value);
    } else {
      static_cast<uint16_t*>(data)[i] =
          stand_in::narrow(static_cast<float>(value), type == CUDA_R_16F ? 10 : 7);
    }
  }

  /// Its rows, or its columns, one after another.
  std::vector<double> lines(const void* data, bool by_columns, bool as_tf32) const {
    std::vector<double> values(rows * columns);
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < columns; ++j) {
        double value = read(data, i + j * leading);
        if (as_tf32) value = std::bit_cast<double>(std::bit_cast<uint64_t>(value) >> 42 << 42);
        values[by_columns ? j * rows + i : i * columns + j] = value;
      }
    }
    return values;
  }
};

struct BlasOperation {
  cublasComputeType_t compute;
  uint64_t attributes[9];
};

struct BlasPreference {
  uint64_t attributes[9] = {0, 0, 0, 7, 0, 256, 256, 256, 256};
};

namespace {

constexpr size_t kWorkspaceBytes = 1024;

cublasStatus_t set(uint64_t& attribute, const void* value, size_t bytes, size_t right_bytes) {
  if (bytes != right_bytes) return CUBLAS_STATUS_INVALID_VALUE;
  attribute = 0;
  std::memcpy(&attribute, value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

bool is_aligned(const void* data, uint64_t bytes) {
  return reinterpret_cast<uintptr_t>(data) % bytes == 0;
}

}  // namespace

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  static char some_address;
  *handle = reinterpret_cast<cublasLtHandle_t>(&some_address);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType_t type,
                                          uint64_t rows, uint64_t columns, int64_t leading) {
  if (leading < static_cast<int64_t>(rows)) return CUBLAS_STATUS_INVALID_VALUE;
  *layout =
      new BlasMatrix{type, static_cast<int64_t>(rows), static_cast<int64_t>(columns), leading};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  return delete layout, CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* operation,
                                        cublasComputeType_t compute, cudaDataType_t scale) {
  if (scale != (compute == CUBLAS_COMPUTE_64F ? CUDA_R_64F : CUDA_R_32F)) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  *operation = new BlasOperation{compute, {}};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation) {
  return delete operation, CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t operation,
                                              cublasLtMatmulDescAttributes_t attribute,
                                              const void* value, size_t bytes) {
  return set(operation->attributes[attribute], value, bytes,
             attribute == CUBLASLT_MATMUL_DESC_BIAS_POINTER ? 8 : 4);
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  return *preference = new BlasPreference, CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  return delete preference, CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void* value, size_t bytes) {
  return set(preference->attributes[attribute], value, bytes,
             attribute == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES ? 8 : 4);
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int,
                                              cublasLtMatmulHeuristicResult_t* results,
                                              int* found) {
  // The library need not have an algorithm for everything, so some shapes get none here.
  const bool has_bias = operation->attributes[CUBLASLT_MATMUL_DESC_EPILOGUE] != 0;
  *found = d->rows % 7 == 5 || (has_bias && d->type == CUDA_R_64F) ? 0 : 1;
  if (*found == 0) return CUBLAS_STATUS_NOT_SUPPORTED;
  std::copy_n(preference->attributes + CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, 4,
              results->algo.alignments);
  results->workspaceSize = kWorkspaceBytes;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t operation, const void* alpha,
                              const void* a, cublasLtMatrixLayout_t a_layout, const void* b,
                              cublasLtMatrixLayout_t b_layout, const void* beta, const void* c,
                              cublasLtMatrixLayout_t c_layout, void* d,
                              cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* algorithm, void* workspace,
                              size_t workspace_bytes, cudaStream_t stream) {
  const uint64_t* attributes = operation->attributes;
  const bool flips_a = attributes[CUBLASLT_MATMUL_DESC_TRANSA] == CUBLAS_OP_T;
  const bool flips_b = attributes[CUBLASLT_MATMUL_DESC_TRANSB] == CUBLAS_OP_T;
  const void* bias = attributes[CUBLASLT_MATMUL_DESC_EPILOGUE] == CUBLASLT_EPILOGUE_BIAS
                         ? std::bit_cast<const void*>(attributes[CUBLASLT_MATMUL_DESC_BIAS_POINTER])
                         : nullptr;
  const int64_t depth = flips_a ? a_layout->rows : a_layout->columns;
  bool is_valid = depth == (flips_b ? b_layout->columns : b_layout->rows) &&
                  d_layout->rows == (flips_a ? a_layout->columns : a_layout->rows) &&
                  d_layout->columns == (flips_b ? b_layout->rows : b_layout->columns) &&
                  workspace_bytes >= kWorkspaceBytes && is_aligned(workspace, 256) &&
                  is_aligned(bias, 16);
  const void* matrices[] = {a, b, c, d};
  for (int k = 0; k < 4; ++k) is_valid &= is_aligned(matrices[k], algorithm->alignments[k]);
  if (!is_valid) return CUBLAS_STATUS_INVALID_VALUE;

  const BlasMatrix scalars{operation->compute == CUBLAS_COMPUTE_64F ? CUDA_R_64F : CUDA_R_32F};
  const bool as_tf32 = operation->compute == CUBLAS_COMPUTE_32F_FAST_TF32;
  const auto multiply = [=, left = *a_layout, right = *b_layout, added = *c_layout, out = *d_layout,
                         alpha = scalars.read(alpha, 0), beta = scalars.read(beta, 0)] {
    std::memset(workspace, 0xa5, kWorkspaceBytes);
    const std::vector<double> rows = left.lines(a, flips_a, as_tf32);
    const std::vector<double> columns = right.lines(b, !flips_b, as_tf32);
    for (int64_t j = 0; j < out.columns; ++j) {
      for (int64_t i = 0; i < out.rows; ++i) {
        double sum = 0;
        for (int64_t k = 0; k < depth; ++k) sum += rows[i * depth + k] * columns[j * depth + k];
        sum *= alpha;
        if (beta != 0) sum += beta * added.read(c, i + j * added.leading);
        out.write(d, i + j * out.leading, bias != nullptr ? sum + out.read(bias, i) : sum);
      }
    }
  };
  return stand_in::enqueue(stream, multiply) == cudaSuccess ? CUBLAS_STATUS_SUCCESS
                                                            : CUBLAS_STATUS_EXECUTION_FAILED;
}
