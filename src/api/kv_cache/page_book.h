// A KVCache's books: which pages each sequence holds, and each token's position. It touches no
// array: a change returns what has to be done to them. A change that throws has changed nothing.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace foveal::core {

/// Tokens to copy, slot by slot, before anything is written: those of shared pages.
struct SlotCopies {
  std::vector<std::int32_t> from, to;
};

struct PlacedTokens {
  SlotCopies copies;
  std::vector<std::int32_t> slots;
  std::vector<std::int64_t> positions;
};

class PageBook {
 public:
  PageBook(std::int32_t sequences, std::int32_t pages, std::int32_t page_size,
           std::int32_t max_length);

  [[nodiscard]] std::int32_t sequences() const;
  [[nodiscard]] std::int32_t free_pages() const;
  [[nodiscard]] std::int32_t length(std::int64_t sequence) const;
  [[nodiscard]] std::span<const std::int32_t> pages(std::int64_t sequence) const;
  [[nodiscard]] std::int64_t position(std::int64_t sequence, std::int32_t token) const;
  /// One past the position of the sequence's last token; 0 if it is empty.
  [[nodiscard]] std::int64_t next_position(std::int64_t sequence) const;

  /// Throws what extend() would.
  void check_extend(std::span<const std::int64_t> counts) const;
  /// Adds counts[s] tokens to each sequence s.
  PlacedTokens extend(std::span<const std::int64_t> counts);
  /// Gives the sequence its own pages for tokens [begin, end), one or more, and returns the tokens.
  PlacedTokens own(std::int64_t sequence, std::int32_t begin, std::int32_t end);
  /// Adds to the positions of tokens that own() returned.
  void shift(const PlacedTokens& tokens, std::int64_t by);
  void fork(std::int64_t source, std::int64_t target);
  void reorder(std::span<const std::int64_t> parents);
  void crop(std::int64_t sequence, std::int64_t length);

 private:
  struct Sequence {
    std::vector<std::int32_t> pages;
    std::int32_t length = 0;
  };

  [[nodiscard]] std::size_t index_of(std::int64_t sequence, const char* name = "sequence") const;
  void require_one_each(const char* name, std::span<const std::int64_t> values) const;
  [[nodiscard]] std::int32_t slot_of(const Sequence& sequence, std::int32_t token) const;
  void require_pages(std::int64_t needed) const;
  std::int32_t take_page();
  void hold(const Sequence& sequence);
  void drop(std::span<const std::int32_t> pages);
  /// Gives the sequence its own copy of its page number `index`, if that is shared.
  void unshare(Sequence& sequence, std::int32_t index, SlotCopies& copies);

  std::int32_t page_size_;
  std::int32_t max_length_;
  std::vector<Sequence> sequences_;
  std::vector<std::int32_t> holders_;  ///< For each page, the sequences that hold it.
  std::vector<std::int32_t> free_;
  std::vector<std::int64_t> positions_;  ///< For each slot.
};

}  // namespace foveal::core
