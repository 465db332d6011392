// A zero-filled array that costs no memory until it is touched.
#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <cstdint>
#include <new>

namespace tokbin {

template <class T, size_t Count>
class Pages {
 public:
  Pages() : mapping_(mmap(nullptr, kMapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) {
    if (mapping_ == MAP_FAILED) throw std::bad_alloc();
    const size_t to_boundary = -reinterpret_cast<uintptr_t>(mapping_) % kHugePage;
    items_ = static_cast<T*>(static_cast<void*>(static_cast<char*>(mapping_) + to_boundary));
#ifdef MADV_HUGEPAGE
    // On small pages most probes of a hash table miss the TLB. A refusal costs only speed.
    madvise(items_, Count * sizeof(T), MADV_HUGEPAGE);
#endif
  }
  ~Pages() { munmap(mapping_, kMapped); }
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;

  T* data() const { return items_; }
  T& operator[](size_t index) const { return items_[index]; }

 private:
  static constexpr size_t kHugePage = 2 << 20, kMapped = Count * sizeof(T) + kHugePage;

  void* mapping_;
  T* items_;
};

}  // namespace tokbin
