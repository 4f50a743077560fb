// A KVCache's books: which pages each sequence holds, and each token's position. It touches no
// array: a change returns what has to be done to them. A change that throws has changed nothing.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace foveal::core {

/// Tokens to copy at once, slot by slot. No slot is both read and written.
struct SlotCopies {
  std::vector<std::int32_t> from, to;
};

struct PlacedTokens {
  std::vector<SlotCopies> copies{};  ///< In this order, before anything is written.
  std::vector<std::int32_t> slots{};
  std::vector<std::int64_t> positions{};
};

/// counts[i] new tokens for sequences[i].
struct Step {
  std::vector<std::int64_t> sequences, counts;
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

  /// Throws unless the step fits. Returns the most pages that one of its sequences would hold.
  [[nodiscard]] std::int64_t check_extend(const Step& step) const;
  /// The positions that follow each sequence's last.
  [[nodiscard]] std::vector<std::int64_t> next_positions(const Step& step) const;
  /// The step fits, and there is a position for each of its tokens.
  PlacedTokens extend(const Step& step, std::vector<std::int64_t> positions);
  /// Keeps those that paths[i] lists of the tokens that `step`, the last change, added.
  PlacedTokens accept(const Step& step, std::span<const std::vector<std::int64_t>> paths);
  /// Drops each sequence's first pages, as far as its last `window` tokens allow. `window` > 0.
  void trim(std::int64_t window);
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
  [[nodiscard]] std::int32_t slot_of(const Sequence& sequence, std::int32_t token) const;
  void require_pages(std::int64_t needed) const;
  std::int32_t take_page();
  void hold(const Sequence& sequence);
  void drop(std::span<const std::int32_t> pages);
  /// Gives the sequence its own copy of its page number `index`, if that is shared.
  void unshare(Sequence& sequence, std::int32_t index, SlotCopies& copies);
  void copy(std::int32_t from, std::int32_t to, SlotCopies& copies);

  std::int32_t page_size_;
  std::int32_t max_length_;
  std::vector<Sequence> sequences_;
  std::vector<std::int32_t> holders_;  ///< For each page, the sequences that hold it.
  std::vector<std::int32_t> free_;
  std::vector<std::int64_t> positions_;  ///< For each slot.
};

}  // namespace foveal::core
