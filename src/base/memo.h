// A bounded table of recent values, safe to use from many threads.
#pragma once

#include <pthread.h>

#include <cstddef>
#include <cstring>
#include <list>
#include <memory>
#include <mutex>
#include <string_view>
#include <unordered_map>
#include <utility>

namespace foveal::core {

/// A key is its bytes, so it has no padding. The least recently used entry goes first.
template <class Key, class Value>
class Memo {
 public:
  explicit Memo(std::size_t capacity) : capacity_(capacity) {}

  /// `make` runs unlocked, since it may compile for seconds. If threads race, the first one wins.
  template <class Make>
  std::shared_ptr<const Value> get(const Key& key, Make make) {
    {
      const std::lock_guard lock(mutex_);
      if (auto found = find(key)) return found;
    }
    std::shared_ptr<const Value> made = make();
    Entries evicted;  // Destroyed after the lock is released.
    const std::lock_guard lock(mutex_);
    if (auto found = find(key)) return found;
    entries_.emplace_front(key, made);
    index_.emplace(bytes_of(entries_.front().first), entries_.begin());
    if (entries_.size() > capacity_) {
      index_.erase(bytes_of(entries_.back().first));
      evicted.splice(evicted.begin(), entries_, std::prev(entries_.end()));
    }
    return made;
  }

  /// The one for these types. It survives a fork, and is never destroyed, since other threads may
  /// still call while the process exits.
  template <std::size_t kCapacity>
  static Memo& of_process() {
    static auto* const memo = new Memo(kCapacity);
    [[maybe_unused]] static const int fork_safe = pthread_atfork(
        [] { memo->mutex_.lock(); }, [] { memo->mutex_.unlock(); }, [] { memo->mutex_.unlock(); });
    return *memo;
  }

 private:
  using Entries = std::list<std::pair<Key, std::shared_ptr<const Value>>>;

  static std::string_view bytes_of(const Key& key) {
    return {reinterpret_cast<const char*>(&key), sizeof(Key)};
  }

  std::shared_ptr<const Value> find(const Key& key) {
    // A model's layers repeat one call, which is then found without hashing.
    if (entries_.empty() || bytes_of(entries_.front().first) != bytes_of(key)) {
      const auto found = index_.find(bytes_of(key));
      if (found == index_.end()) return nullptr;
      entries_.splice(entries_.begin(), entries_, found->second);
    }
    return entries_.front().second;
  }

  std::size_t capacity_;
  std::mutex mutex_;
  Entries entries_;  ///< The most recent first.
  std::unordered_map<std::string_view, typename Entries::iterator> index_;
};

}  // namespace foveal::core
