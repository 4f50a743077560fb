#include "api/kv_cache/page_book.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "base/checks.h"
#include "base/integers.h"

namespace foveal::core {
namespace {

using portable::ceil_div;

constexpr Checks check("KVCache");

}  // namespace

PageBook::PageBook(std::int32_t sequences, std::int32_t pages, std::int32_t page_size,
                   std::int32_t max_length)
    : page_size_(page_size),
      max_length_(max_length),
      sequences_(sequences),
      holders_(pages),
      free_(pages),
      positions_(std::size_t{1} * pages * page_size) {
  std::iota(free_.rbegin(), free_.rend(), 0);
}

std::int32_t PageBook::sequences() const { return static_cast<std::int32_t>(sequences_.size()); }

std::int32_t PageBook::free_pages() const { return static_cast<std::int32_t>(free_.size()); }

std::int32_t PageBook::length(std::int64_t sequence) const {
  return sequences_[index_of(sequence)].length;
}

std::span<const std::int32_t> PageBook::pages(std::int64_t sequence) const {
  return sequences_[index_of(sequence)].pages;
}

std::int64_t PageBook::position(std::int64_t sequence, std::int32_t token) const {
  return positions_[slot_of(sequences_[index_of(sequence)], token)];
}

std::int64_t PageBook::next_position(std::int64_t sequence) const {
  const std::int32_t tokens = length(sequence);
  return tokens == 0 ? 0 : position(sequence, tokens - 1) + 1;
}

PlacedTokens PageBook::extend(std::span<const std::int64_t> counts) {
  check_extend(counts);
  PlacedTokens placed;
  for (std::int32_t s = 0; s < sequences(); ++s) {
    Sequence& sequence = sequences_[s];
    if (counts[s] > 0 && sequence.length % page_size_ != 0) {
      unshare(sequence, sequence.length / page_size_, placed.copies);
    }
    const std::int64_t first_position = next_position(s);
    for (std::int64_t i = 0; i < counts[s]; ++i) {
      if (sequence.length % page_size_ == 0) sequence.pages.push_back(take_page());
      placed.slots.push_back(slot_of(sequence, sequence.length++));
      placed.positions.push_back(first_position + i);
      positions_[placed.slots.back()] = first_position + i;
    }
  }
  return placed;
}

PlacedTokens PageBook::own(std::int64_t sequence, std::int32_t begin, std::int32_t end) {
  Sequence& owner = sequences_[index_of(sequence)];
  PlacedTokens placed;
  const std::int32_t first_page = begin / page_size_;
  const std::int32_t end_page = ceil_div(end, page_size_);
  require_pages(std::count_if(owner.pages.begin() + first_page, owner.pages.begin() + end_page,
                              [&](std::int32_t page) { return holders_[page] > 1; }));
  for (std::int32_t index = first_page; index < end_page; ++index) {
    unshare(owner, index, placed.copies);
  }
  for (std::int32_t token = begin; token < end; ++token) {
    placed.slots.push_back(slot_of(owner, token));
    placed.positions.push_back(positions_[placed.slots.back()]);
  }
  return placed;
}

void PageBook::shift(const PlacedTokens& tokens, std::int64_t by) {
  for (const std::int32_t slot : tokens.slots) positions_[slot] += by;
}

void PageBook::fork(std::int64_t source, std::int64_t target) {
  Sequence copy = sequences_[index_of(source, "source")];
  Sequence& replaced = sequences_[index_of(target, "target")];
  hold(copy);
  drop(replaced.pages);
  replaced = std::move(copy);
}

void PageBook::reorder(std::span<const std::int64_t> parents) {
  require_one_each("parents", parents);
  std::vector<Sequence> children;
  children.reserve(parents.size());
  for (const std::int64_t parent : parents)
    children.push_back(sequences_[index_of(parent, "each of parents")]);
  for (const Sequence& child : children) hold(child);
  for (const Sequence& old : sequences_) drop(old.pages);
  sequences_ = std::move(children);
}

void PageBook::crop(std::int64_t sequence, std::int64_t length) {
  Sequence& cropped = sequences_[index_of(sequence)];
  if (length < 0 || length > cropped.length) {
    check.fail("length is ", length, "; expected 0 to ", cropped.length,
               ", the length of sequence ", sequence);
  }
  cropped.length = static_cast<std::int32_t>(length);
  const std::int32_t kept = ceil_div(cropped.length, page_size_);
  drop(std::span(cropped.pages).subspan(kept));
  cropped.pages.resize(kept);
}

std::size_t PageBook::index_of(std::int64_t sequence, const char* name) const {
  if (sequence < 0 || sequence >= sequences()) {
    check.fail("there is no sequence ", sequence, "; expected ", name, " to be 0 to ",
               sequences() - 1);
  }
  return static_cast<std::size_t>(sequence);
}

void PageBook::require_one_each(const char* name, std::span<const std::int64_t> values) const {
  if (values.size() == sequences_.size()) return;
  check.fail(name, " has ", values.size(), " entries; expected one for each of ", sequences(),
             " sequences");
}

std::int32_t PageBook::slot_of(const Sequence& sequence, std::int32_t token) const {
  return sequence.pages[token / page_size_] * page_size_ + token % page_size_;
}

void PageBook::check_extend(std::span<const std::int64_t> counts) const {
  require_one_each("counts", counts);
  std::int64_t needed = 0;
  std::map<std::int32_t, std::int32_t> writers;
  for (std::int32_t s = 0; s < sequences(); ++s) {
    const Sequence& sequence = sequences_[s];
    if (counts[s] < 0 || counts[s] > max_length_ - sequence.length) {
      check.fail("cannot add ", counts[s], " tokens to sequence ", s, ", which has ",
                 sequence.length, "; max_length is ", max_length_);
    }
    needed += ceil_div<std::int64_t>(sequence.length + counts[s], page_size_) -
              std::ssize(sequence.pages);
    if (counts[s] == 0 || sequence.length % page_size_ == 0) continue;
    // If all of a page's holders write to it, the last of them keeps it.
    const std::int32_t tail = sequence.pages.back();
    if (holders_[tail] > 1 && ++writers[tail] < holders_[tail]) ++needed;
  }
  require_pages(needed);
}

void PageBook::require_pages(std::int64_t needed) const {
  if (needed <= free_pages()) return;
  check.fail<OutOfMemory>("out of pages: ", needed, " are needed, and ", free_pages(), " of ",
                          holders_.size(), " are free; the cache is unchanged");
}

std::int32_t PageBook::take_page() {
  const std::int32_t page = free_.back();
  free_.pop_back();
  holders_[page] = 1;
  return page;
}

void PageBook::hold(const Sequence& sequence) {
  for (const std::int32_t page : sequence.pages) ++holders_[page];
}

void PageBook::drop(std::span<const std::int32_t> pages) {
  for (const std::int32_t page : pages) {
    if (--holders_[page] == 0) free_.push_back(page);
  }
}

void PageBook::unshare(Sequence& sequence, std::int32_t index, SlotCopies& copies) {
  const std::int32_t shared = sequence.pages[index];
  if (holders_[shared] == 1) return;
  --holders_[shared];
  sequence.pages[index] = take_page();
  const std::int32_t used = std::min(page_size_, sequence.length - index * page_size_);
  for (std::int32_t slot = 0; slot < used; ++slot) {
    copies.from.push_back(shared * page_size_ + slot);
    copies.to.push_back(sequence.pages[index] * page_size_ + slot);
    positions_[copies.to.back()] = positions_[copies.from.back()];
  }
}

}  // namespace foveal::core
