// The kernels that do no arithmetic on values. The first operand of `loops` is the output.

__kernel void fill(long count, Loops loops, Bytes out, ulong bits, ulong increment) {
  FOR_EACH(i, count) store_bits(out + locate(&loops, i).x, loops.dtype[0], bits + i * increment);
}

__kernel void copy(long count, Loops loops, Bytes out, Bytes in) {
  const int to = loops.dtype[0];
  const int from = loops.dtype[1];
  FOR_EACH(i, count) {
    const long4 at = locate(&loops, i);
    if (to == from) {
      store_bits(out + at.x, to, load_bits(in + at.y, from));
    } else if (!is_float(from)) {
      store_long(out + at.x, to, load_long(in + at.y, from));
#if HAS_FLOAT64
    } else if (from == OARLOCK_FLOAT64) {
      store_double(out + at.x, to, AS(double, in + at.y));
#endif
    } else {
      store_float(out + at.x, to, load_float(in + at.y, from));
    }
  }
}

// Here and in `gather`, `met_bad` is null if bad positions are skipped. All who write it write 1.
__kernel void resolve(long count, Loops loops, Bytes out, Bytes index, struct KeyArgs how,
                      __global int* met_bad) {
  FOR_EACH(i, count) {
    const long4 at = locate(&loops, i);
    long key = how.origin + i / how.batch_length * how.batch_step;
    bool is_bad = false;
    for (int c = 0; c < how.components; ++c) {
      const long given = load_long(index + at.y + c * how.component_stride, loops.dtype[1]);
      const long position = checked(given, how.extent[c], how.wrap);
      is_bad |= position == ABSENT;
      key += position * how.multiplier[c];
    }
    if (is_bad && met_bad) *met_bad = 1;
    if (out) store_bits(out + at.x, loops.dtype[0], is_bad ? ABSENT : key);
  }
}

__kernel void gather(long count, Loops loops, Bytes out, Bytes table, Bytes index, long extent,
                     long row_stride, long wrap, __global int* met_bad) {
  const int dtype = loops.dtype[0];
  FOR_EACH(i, count) {
    const long4 at = locate(&loops, i);
    const long row = checked(load_long(index + at.z, loops.dtype[2]), extent, wrap);
    if (row == ABSENT && met_bad) *met_bad = 1;
    store_bits(out + at.x, dtype,
               row == ABSENT ? 0 : load_bits(table + at.y + row * row_stride, dtype));
  }
}

// The last update of each key is the only one written. The arguments are those of `reduce`.
__kernel void assign(long count, Loops members, Loops columns, Bytes out, Bytes updates,
                     __global const long* keys, __global const long* order, struct ReduceArgs how) {
  FOR_EACH(i, count) {
    const long slot = i / columns.count;
    const long key = keys[slot];
    if (key == ABSENT || (slot + 1 < how.slots && keys[slot + 1] == key)) continue;
    const long4 at = locate(&members, order[slot]) + locate(&columns, i % columns.count);
    store_bits(out + at.x + key % how.extent * how.row_stride, columns.dtype[0],
               load_bits(updates + at.y, columns.dtype[1]));
  }
}

// One pass of a stable merge sort: runs of `width` become runs of twice that, and a width of 0
// makes the first runs. Keys are unsigned here, which puts ABSENT last.
__kernel void sort_pass(long count, long length, long width, __global const ulong* keys,
                        __global const long* order, __global ulong* new_keys,
                        __global long* new_order) {
  FOR_EACH(run, count) {
    const long first = run * kSortRun;
    const long last = min(first + kSortRun, length);
    if (width == 0) {
      for (long i = first; i < last; ++i) {
        long place = first;
        for (long j = first; j < last; ++j) place += j < i ? keys[j] <= keys[i] : keys[j] < keys[i];
        new_keys[place] = keys[i];
        new_order[place] = i;
      }
      continue;
    }
    const long start = first & -(2 * width);
    const long middle = min(start + width, length);
    const long end = min(middle + width, length);
    // Finds how far the merge has come in the left run when it reaches `first`.
    long left = max(start, first - (end - middle));
    for (long high = min(first, middle); left < high;) {
      const long probe = (left + high) / 2;
      if (keys[probe] <= keys[middle + first - probe - 1]) {
        left = probe + 1;
      } else {
        high = probe;
      }
    }
    long right = middle + first - left;
    for (long i = first; i < last; ++i) {
      const bool from_left = right == end || (left < middle && keys[left] <= keys[right]);
      const long taken = from_left ? left++ : right++;
      new_keys[i] = keys[taken];
      new_order[i] = order[taken];
    }
  }
}

// out[i] = bias + how many of the sorted values, taken as unsigned, are less than i - bias. With a
// bias of 0 that turns keys into offsets; with -1, offsets into keys. `none` becomes ABSENT.
__kernel void search(long count, Loops loops, Bytes out, Bytes sorted, long length, long bias,
                     long none) {
  const int dtype = loops.dtype[1];
  const long size = dtype == OARLOCK_INT32 ? 4 : 8;
  FOR_EACH(i, count) {
    long low = 0;
    for (long high = length; low < high;) {
      const long probe = (low + high) / 2;
      if ((ulong)load_long(sorted + loops.offset[1] + probe * size, dtype) < (ulong)(i - bias)) {
        low = probe + 1;
      } else {
        high = probe;
      }
    }
    store_bits(out + locate(&loops, i).x, loops.dtype[0], low + bias == none ? ABSENT : low + bias);
  }
}
