// Any bytes as a chunk of a Parquet column. What the kernel vouches for must lie inside the room that it had.
#include "check.h"
#include "parquet_chunk.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size < 2) return 0;
  std::vector<uint8_t> texts(4096);
  std::vector<int32_t> ends(data[1] % 32, -1);
  try {
    tokbin::parquet::decode({data + 2, data + size}, {ends.size(), (data[0] & 1) != 0, (data[0] & 2) != 0,
                                                      texts.data(), texts.size(), ends.data()});
  } catch (const tokbin::parquet::Declined&) {
    return 0;
  }
  CHECK(ends.empty() || (ends[0] >= 0 && ends.back() <= 4096 && std::is_sorted(ends.begin(), ends.end())));
  return 0;
}
