/* Making one packing of a matrix of weights from another. ir/packing.py explains the fields. */
#include <stdint.h>

enum storage { INT8, UINT8, INT16, FLOAT16, FLOAT32 };

struct packing {
  int groups, channels, runs, length, lanes, depth, parts, columns;
  enum storage type;
  int per_item, offset, excess;
};

struct repack {
  size_t target, bytes, source;
  struct packing target_packing, source_packing;
};

/* The weights of one channel. Positions count weights, and each `_bits` is a logarithm. */
struct row {
  struct packing packing;
  char *memory;
  size_t start, unit_stride;
  int run_units, depth_bits, element_bits, part_bits, slice_bits, field_width;
};

static inline int low_bits(size_t number, int bits) { return number & ((1 << bits) - 1); }

static struct row row_of(const struct packing *packing, char *memory, int group, int channel) {
  int lanes = packing->lanes, depth = packing->depth, elements = depth / packing->parts;
  int run_units = (packing->length + depth - 1) / depth;
  int vectors = (packing->channels + lanes - 1) / lanes;
  int column = channel / lanes % packing->columns;
  int first_vector = channel / lanes - column;
  int columns = vectors - first_vector;
  if (columns > packing->columns) columns = packing->columns;
  size_t vectors_before = (size_t)group * vectors + first_vector;
  size_t units_before = vectors_before * packing->runs * run_units + column;
  return (struct row){
      .packing = *packing,
      .memory = memory,
      .start = units_before * lanes * depth + channel % lanes * elements,
      .unit_stride = columns * lanes * depth,
      .run_units = run_units,
      .depth_bits = __builtin_ctz(depth),
      .element_bits = __builtin_ctz(elements),
      .part_bits = __builtin_ctz(lanes * elements),
      .slice_bits = __builtin_ctz(lanes * elements / packing->per_item),
      .field_width = 8 / packing->per_item,
  };
}

static inline size_t position_in(const struct row *row, int run, int element) {
  size_t unit = run * row->run_units + (element >> row->depth_bits);
  int part = low_bits(element, row->depth_bits) >> row->element_bits;
  int in_part = low_bits(element, row->element_bits);
  return row->start + unit * row->unit_stride + (part << row->part_bits) + in_part;
}

/* The weights of a part are cut into slices, and each byte holds one of every slice. */
static inline uint8_t *byte_at(const struct row *row, size_t position) {
  size_t part_start = position >> row->part_bits << row->slice_bits;
  return (uint8_t *)row->memory + part_start + low_bits(position, row->slice_bits);
}

static inline int shift_at(const struct row *row, size_t position) {
  return (low_bits(position, row->part_bits) >> row->slice_bits) * row->field_width;
}

/* A float is given by its bits. */
static inline int32_t read_stored(const struct row *row, size_t position) {
  switch (row->packing.type) {
    case INT8:
      return ((int8_t *)row->memory)[position];
    case UINT8:
      return low_bits(*byte_at(row, position) >> shift_at(row, position), row->field_width);
    case FLOAT32:
      return ((int32_t *)row->memory)[position];
    default:
      return ((int16_t *)row->memory)[position];
  }
}

/* In place of the filling, which is `offset`. */
static inline void write_stored(const struct row *row, size_t position, int32_t value) {
  switch (row->packing.type) {
    case INT8:
      ((int8_t *)row->memory)[position] = value;
      break;
    case UINT8:
      *byte_at(row, position) ^= (value ^ row->packing.offset) << shift_at(row, position);
      break;
    case FLOAT32:
      ((int32_t *)row->memory)[position] = value;
      break;
    default:
      ((int16_t *)row->memory)[position] = value;
  }
}

static int32_t widened_half(uint16_t half) {
  enum { FRACTION_BITS = 10, TOP_EXPONENT = 31, ADDED_FRACTION_BITS = 13, ADDED_BIAS = 112 };
  uint32_t sign = (uint32_t)(half >> 15) << 31;
  uint32_t exponent = low_bits(half >> FRACTION_BITS, 5), fraction = low_bits(half, FRACTION_BITS);
  if (!exponent) {
    union { float real; uint32_t bits; } subnormal = {fraction * 0x1p-24f};
    return sign | subnormal.bits;
  }
  exponent = exponent == TOP_EXPONENT ? 0xFF : exponent + ADDED_BIAS;
  return sign | (exponent << FRACTION_BITS | fraction) << ADDED_FRACTION_BITS;
}

static void repack_row(struct row target, struct row source) {
  const struct packing to = target.packing, from = source.packing;
  int is_widened = from.type == FLOAT16 && to.type == FLOAT32;
  int difference = (to.offset - to.excess) - (from.offset - from.excess);
  for (int run = 0; run < to.runs; run++)
    for (int element = 0; element < to.length; element++) {
      int32_t value = read_stored(&source, position_in(&source, run, element));
      value = is_widened ? widened_half(value) : value + difference;
      write_stored(&target, position_in(&target, run, element), value);
    }
}

static void repack(const struct repack *job, char *repacked, char *stored) {
  const struct packing *to = &job->target_packing, *from = &job->source_packing;
  char *target = repacked + job->target, *source = stored + job->source;
  int filling = 0;
  for (int field = 0; field < to->per_item; field++)
    filling |= to->offset << field * (8 / to->per_item);
  FILL(target, filling, job->bytes);
  for (int group = 0; group < to->groups; group++)
    for (int channel = 0; channel < to->channels; channel++)
      repack_row(row_of(to, target, group, channel), row_of(from, source, group, channel));
}
