// A zero-filled array that costs no memory until it is touched.
#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>

namespace tokbin {

template <class T>
class Pages {
 public:
  Pages() = default;

  explicit Pages(size_t count) : count_(count) {
    const size_t size = (count * sizeof(T) + kHugePage - 1) / kHugePage * kHugePage, mapped = size + kHugePage;
    void* mapping = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED) throw std::bad_alloc();
    mapping_ = {mapping, Unmap{mapped}};
    const size_t to_boundary = -reinterpret_cast<uintptr_t>(mapping) % kHugePage;
    items_ = static_cast<T*>(static_cast<void*>(static_cast<char*>(mapping) + to_boundary));
#ifdef MADV_HUGEPAGE
    // On small pages most probes of a hash table miss the TLB. A refusal costs only speed.
    madvise(items_, size, MADV_HUGEPAGE);
#endif
  }

  T* begin() const { return items_; }
  T* end() const { return items_ + count_; }
  T& operator[](size_t index) const { return items_[index]; }

 private:
  static constexpr size_t kHugePage = 2 << 20;

  struct Unmap {
    size_t size;
    void operator()(void* mapping) const { munmap(mapping, size); }
  };

  std::unique_ptr<void, Unmap> mapping_;
  T* items_ = nullptr;
  size_t count_ = 0;
};

}  // namespace tokbin
