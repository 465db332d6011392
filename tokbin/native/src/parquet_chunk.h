// Decodes the plainest kind of Parquet column chunk: flat strings in pages without checksums, plain or
// by dictionary, under Snappy or nothing. It declines all else, damage included, for pyarrow to judge.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <vector>

namespace tokbin::parquet {

struct Declined {};

inline void need(bool condition) {
  if (!condition) throw Declined{};
}

struct Cursor {
  const uint8_t *at, *end;

  size_t left() const { return static_cast<size_t>(end - at); }

  Cursor take(size_t count) {
    need(count <= left());
    at += count;
    return {at - count, at};
  }

  size_t little_endian(size_t count) {
    size_t value = 0;
    std::memcpy(&value, take(count).at, count);
    return value;
  }

  size_t varint() {
    size_t value = 0;
    for (size_t shift = 0, byte = 128; byte >= 128; shift += 7) {
      need(shift < 64);
      byte = little_endian(1);
      value |= (byte & 127) << shift;
    }
    return value;
  }
};

// The numbers of a struct in Thrift's compact protocol, by field.
constexpr size_t kAbsent = SIZE_MAX, kStruct = SIZE_MAX - 1;
using Fields = std::array<size_t, 16>;

// `inner` gets those of the struct that it holds.
inline Fields read_struct(Cursor& in, Fields& inner, int depth = 0) {
  Fields fields, deeper{};
  fields.fill(kAbsent);
  for (size_t number = 0, byte; (byte = in.little_endian(1)) != 0;) {
    const size_t kind = byte & 15;
    number += byte >> 4;
    need(byte >> 4 && number < fields.size());
    if (kind == 12 && depth < 2) {
      inner = read_struct(in, deeper, depth + 1);
      fields[number] = kStruct;
    } else if (kind == 5 || (kind == 6 && depth == 2)) {
      const size_t zigzag = in.varint();
      need(zigzag % 2 == 0 && zigzag >> 32 == 0);
      fields[number] = zigzag / 2;
    } else if (kind == 8 && depth == 2) {
      in.take(in.varint());
    } else {
      need((kind == 1 || kind == 2) && depth > 0);
      fields[number] = kind == 1;  // a flag
    }
  }
  return fields;
}

constexpr size_t kStride = 16;  // a short copy moves this much, whatever its length

inline Cursor unsnappy(Cursor in, size_t size, std::vector<uint8_t>& buffer) {
  need(in.varint() == size);
  buffer.resize(size + kStride);
  uint8_t* const out = buffer.data();
  size_t done = 0;
  while (in.left() > 0) {
    // Text is short literals and short copies in no order, so these take no branch on their kind.
    for (const uint8_t* at = in.at; in.end - at > ptrdiff_t{kStride} && done <= size; in.at = at) {
      const size_t tag = at[0], kind = tag & 3, high = tag >> 2;
      const size_t if_literal = 0 - size_t{kind == 0}, if_near = 0 - size_t{kind == 1};
      const size_t length = (if_near & ((high & 7) + 4)) | (~if_near & (high + 1));
      const size_t offset = at[1] | ((if_near & (tag >> 5)) | (~if_near & at[2])) << 8;
      if ((kind == 3) | (length > kStride) | ((kind != 0) & ((offset < length) | (offset > done)))) break;
      const uintptr_t from = (if_literal & reinterpret_cast<uintptr_t>(at + 1)) |
                             (~if_literal & (reinterpret_cast<uintptr_t>(out) + done - offset));
      std::memmove(out + done, reinterpret_cast<const void*>(from), kStride);
      done += length;
      at += 1 + kind + (if_literal & length);
    }
    if (in.left() == 0) break;
    const size_t tag = in.little_endian(1), kind = tag & 3, high = tag >> 2;
    size_t length = kind == 1 ? (high & 7) + 4 : high + 1;
    if (kind == 0 && high >= 60) length = in.little_endian(high - 59) + 1;
    need(done + length <= size);
    if (kind == 0) {
      std::memcpy(out + done, in.take(length).at, length);
    } else {
      const size_t offset =
          kind == 1 ? in.little_endian(1) | (tag >> 5) << 8 : in.little_endian(2 * kind - 2);
      need(offset > 0 && offset <= done);
      if (offset >= length) {
        std::memcpy(out + done, out + done - offset, length);
      } else {
        for (size_t i = done; i < done + length; ++i) out[i] = out[i - offset];
      }
    }
    done += length;
  }
  need(done == size);
  return {out, out + size};
}

// Parquet's mix of repeated and bit-packed runs.
inline void read_runs(Cursor in, size_t width, size_t count, std::vector<size_t>& values) {
  need(width <= 32);
  values.clear();
  while (values.size() < count) {
    const size_t header = in.varint(), length = header / 2, wanted = count - values.size();
    need(length > 0 && length >> 28 == 0);
    if (header % 2 == 0) {
      values.insert(values.end(), std::min(length, wanted), in.little_endian((width + 7) / 8));
      continue;
    }
    Cursor packed = in.take(length * width);
    for (size_t i = 0, bits = 0, n_bits = 0; i < std::min(8 * length, wanted); ++i) {
      for (; n_bits < width; n_bits += 8) bits |= packed.little_endian(1) << n_bits;
      values.push_back(bits & ((size_t{1} << width) - 1));
      bits >>= width;
      n_bits -= width;
    }
  }
}

struct Column {
  size_t n_rows;
  bool is_snappy, is_optional;
  uint8_t* texts;  // a null becomes an empty text
  size_t room;     // in `texts`, and the most that a page may hold; below 2 GiB
  int32_t* ends;   // of each row
};

// Throws Declined.
inline void decode(Cursor chunk, const Column& column) {
  // These numbers, and those of the fields, are from parquet.thrift.
  constexpr size_t kDataPage = 0, kDictionaryPage = 2, kDataPageV2 = 3;
  constexpr size_t kPlain = 0, kOldDictionary = 2, kRuns = 3, kDictionary = 8;
  std::vector<uint8_t> dictionary_page, data_page;
  std::vector<Cursor> entries;
  std::vector<size_t> levels, indexes;
  size_t row = 0, size = 0;
  for (bool is_first = true; chunk.left() > 0; is_first = false) {
    Fields described{};
    const Fields header = read_struct(chunk, described);
    const bool is_dictionary = header[1] == kDictionaryPage && is_first, is_v2 = header[1] == kDataPageV2;
    need(is_dictionary || is_v2 || header[1] == kDataPage);
    need(header[2] <= column.room && header[4] == kAbsent);
    need(header[is_dictionary ? 7 : is_v2 ? 8 : 5] == kStruct);
    need(std::count(header.begin(), header.end(), kStruct) == 1);
    Cursor page = chunk.take(header[3]);
    Cursor runs = page.take(is_v2 ? described[5] : 0);  // version 2 keeps its levels uncompressed
    need(runs.left() <= header[2]);
    const size_t page_size = header[2] - runs.left();
    if (column.is_snappy && !(is_v2 && described[7] == 0)) {
      page = unsnappy(page, page_size, is_dictionary ? dictionary_page : data_page);
    }
    need(page.left() == page_size);

    const size_t count = described[1], encoding = described[is_v2 ? 4 : 2];
    if (is_dictionary) {
      need(encoding == kPlain || encoding == kOldDictionary);
      while (entries.size() < count) entries.push_back(page.take(page.little_endian(4)));
      continue;
    }
    need(count <= column.n_rows - row);
    need(is_v2 ? described[3] == count && described[6] == 0 : described[3] == kRuns);
    levels.assign(count, 1);
    if (column.is_optional) read_runs(is_v2 ? runs : page.take(page.little_endian(4)), 1, count, levels);
    const auto n_texts = static_cast<size_t>(std::count(levels.begin(), levels.end(), 1));
    need(!is_v2 || described[2] == count - n_texts);
    if (encoding != kPlain) {
      need(encoding == kDictionary || encoding == kOldDictionary);
      const size_t width = page.little_endian(1);
      read_runs(page, width, n_texts, indexes);
    }
    const size_t* index = indexes.data();
    for (const size_t level : levels) {
      if (level != 0) {
        need(level == 1 && (encoding == kPlain || *index < entries.size()));
        const Cursor text = encoding == kPlain ? page.take(page.little_endian(4)) : entries[*index++];
        need(text.left() <= column.room - size);
        std::memcpy(column.texts + size, text.at, text.left());
        size += text.left();
      }
      column.ends[row++] = static_cast<int32_t>(size);
    }
  }
  need(row == column.n_rows);
}

}  // namespace tokbin::parquet
