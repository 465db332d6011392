// Loops over a batch's documents that numpy has no call for, and reading them from Parquet.
#include <array>
#include <cstring>

#include "binding.h"
#include "parquet_chunk.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

using namespace nanobind::literals;

namespace tokbin {
namespace {

// Row k is the remainder of a byte that k more follow, by zlib's polynomial.
constexpr auto kRemainders = [] {
  std::array<std::array<uint32_t, 256>, 8> rows{};
  for (uint32_t byte = 0; byte < 256; ++byte) {
    uint32_t crc = byte;
    for (auto& row : rows) {
      for (int step = 0; step < 8; ++step) crc = (crc >> 1) ^ (crc & 1 ? 0xEDB88320 : 0);
      row[byte] = crc;
    }
  }
  return rows;
}();

uint32_t crc_by_table(uint32_t crc, const uint8_t* at, const uint8_t* end) {
  for (; end - at >= 8; at += 8) {
    const uint64_t word = load<uint64_t>(at) ^ crc;
    crc = 0;
    for (size_t i = 0; i < 8; ++i) crc ^= kRemainders[7 - i][(word >> 8 * i) & 255];
  }
  for (; at < end; ++at) crc = (crc >> 8) ^ kRemainders[0][(crc ^ *at) & 255];
  return crc;
}

#if defined(__x86_64__)
// Folds 16 bytes at a time onto the next 16, which leaves the remainder as it was.
__attribute__((target("pclmul")))
uint32_t crc_by_folding(uint32_t crc, const uint8_t* at, const uint8_t* end) {
  if (end - at < 32) return crc_by_table(crc, at, end);
  const __m128i powers = _mm_set_epi64x(0x0CCAA009E, 0x1751997D0);  // x^96 and x^160, reduced and reflected
  __m128i folded = _mm_loadu_si128(reinterpret_cast<const __m128i*>(at)) ^ _mm_set_epi64x(0, crc);
  for (at += 16; end - at >= 16; at += 16) {
    folded = _mm_clmulepi64_si128(folded, powers, 0x00) ^ _mm_clmulepi64_si128(folded, powers, 0x11) ^
             _mm_loadu_si128(reinterpret_cast<const __m128i*>(at));
  }
  const auto* bytes = reinterpret_cast<const uint8_t*>(&folded);
  return crc_by_table(crc_by_table(0, bytes, bytes + 16), at, end);
}
#endif

auto crc32_of_each(const Bytes& data, const Offsets& offsets, [[maybe_unused]] bool portable) {
  std::vector<uint32_t> crcs;
  {
    const nb::gil_scoped_release unlocked;
    auto* update = crc_by_table;
#if defined(__x86_64__)
    if (!portable && __builtin_cpu_supports("pclmul")) update = crc_by_folding;
#endif
    const Batch batch = batch_of(data, offsets);
    crcs.resize(batch.documents());
    for (size_t i = 0; i < crcs.size(); ++i) crcs[i] = ~update(~0u, batch.bounds[i], batch.bounds[i + 1]);
  }
  return to_numpy(crcs);
}

void join_stretches(const Bytes& data, const Array<const int64_t, nb::shape<-1, 2>>& edges,
                    const Array<uint8_t, nb::ndim<1>>& joined) {
  const nb::gil_scoped_release unlocked;
  size_t done = 0;
  for (const int64_t* edge = edges.data(); edge != edges.data() + edges.size(); edge += 2) {
    const auto start = static_cast<size_t>(edge[0]), stop = static_cast<size_t>(edge[1]);
    require(start <= stop && stop <= data.size() && stop - start <= joined.size() - done,
            "each stretch must lie inside data, and all must fit the output");
    if (start < stop) std::memmove(joined.data() + done, data.data() + start, stop - start);
    done += stop - start;
  }
}

bool decode_parquet_chunk(const Bytes& chunk, bool is_snappy, bool is_optional,
                          const Array<uint8_t, nb::ndim<1>>& texts, const Array<int32_t, nb::ndim<1>>& ends) {
  require(texts.size() > 0 && texts.size() <= INT32_MAX, "the room for texts must be 1 byte to 2 GiB");
  const nb::gil_scoped_release unlocked;
  try {
    parquet::decode({chunk.data(), chunk.data() + chunk.size()},
                    {ends.size(), is_snappy, is_optional, texts.data(), texts.size(), ends.data()});
    return true;
  } catch (const parquet::Declined&) {
    return false;
  }
}

}  // namespace

void bind_strings(nb::module_& module) {
  module.def("crc32_of_each", &crc32_of_each, "data"_a.noconvert(), "offsets"_a.noconvert(), "portable"_a);
  module.def("decode_parquet_chunk", &decode_parquet_chunk, "chunk"_a.noconvert(), "is_snappy"_a,
             "is_optional"_a, "texts"_a.noconvert(), "ends"_a.noconvert());
  module.def("join_stretches", &join_stretches, "data"_a.noconvert(), "edges"_a.noconvert(),
             "joined"_a.noconvert());
}

}  // namespace tokbin
