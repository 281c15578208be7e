/* The imaginary vendor's kernels. All but the first take dense arrays. They are plain loops, and
 * accumulate in double where hardware would need short runs or compensation. */
#ifndef KERNELS_H_
#define KERNELS_H_

#include <oarlock/backend.h>
#include <stdbool.h>

/* A table is [batches, extent, width], its ids are [batches, count], and the rows that they pick or
 * update are [batches, count, width]. */
typedef struct {
  int64_t batches, count, width, extent;
  const void* ids;
  bool ids_are_int64, wrap;
} Rows;

/* Strides are in elements of `size` bytes. */
void move_strided(unsigned char* out, const int64_t* out_strides, const unsigned char* in,
                  const int64_t* in_strides, const int64_t* shape, int rank, int64_t size);
void widen_halves(float* out, const uint16_t* in, int64_t count);
void narrow_to_halves(uint16_t* out, const float* in, int64_t count);

/* A comparison writes bool, and the rest float. */
void map_floats(OarlockMap op, void* out, const float* a, const float* b, const bool* condition,
                int64_t count);
/* Over the middle axis of `shape`. Here and in a scatter, ARGMAX and ARGMIN write int64. */
void reduce_floats(OarlockReduce kind, void* out, const float* in, const int64_t shape[3]);

bool ids_are_in_range(const Rows* rows);
void gather_rows(const Rows* rows, unsigned char* out, const unsigned char* table, int64_t size);
/* Returns false if there is no memory for its workspace. */
bool scatter_rows(const Rows* rows, OarlockReduce kind, bool include_self, void* table,
                  const float* updates);

/* `input` may be null. */
void multiply_matrices(float* out, const float* input, const float* x, const float* y, int64_t rows,
                       int64_t depth, int64_t columns, double alpha, double beta);

#endif
