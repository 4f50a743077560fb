#include "api/kv_cache/page_book.h"

#include <algorithm>
#include <functional>
#include <map>
#include <numeric>

#include "base/checks.h"
#include "base/integers.h"

namespace foveal::core {
namespace {

using portable::ceil_div;

constexpr Checks check("KVCache");

void require_one_each(const char* name, std::size_t entries, std::size_t sequences) {
  if (entries == sequences) return;
  check.fail(name, " has ", entries, " entries; expected one for each of ", sequences,
             " sequences");
}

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

std::vector<std::int64_t> PageBook::next_positions(const Step& step) const {
  std::vector<std::int64_t> positions;
  for (std::size_t i = 0; i < step.counts.size(); ++i) {
    const std::int64_t first = next_position(step.sequences[i]);
    for (std::int64_t token = 0; token < step.counts[i]; ++token)
      positions.push_back(first + token);
  }
  return positions;
}

PlacedTokens PageBook::extend(const Step& step, std::vector<std::int64_t> positions) {
  PlacedTokens placed{.copies = std::vector<SlotCopies>(1), .positions = std::move(positions)};
  for (std::size_t i = 0; i < step.counts.size(); ++i) {
    Sequence& sequence = sequences_[step.sequences[i]];
    if (step.counts[i] > 0 && sequence.length % page_size_ != 0) {
      unshare(sequence, sequence.length / page_size_, placed.copies[0]);
    }
    for (std::int64_t token = 0; token < step.counts[i]; ++token) {
      if (sequence.length % page_size_ == 0) sequence.pages.push_back(take_page());
      const std::int32_t slot = slot_of(sequence, sequence.length++);
      positions_[slot] = placed.positions[placed.slots.size()];
      placed.slots.push_back(slot);
    }
  }
  return placed;
}

PlacedTokens PageBook::accept(const Step& step, std::span<const std::vector<std::int64_t>> paths) {
  require_one_each("paths", paths.size(), step.counts.size());
  for (std::size_t i = 0; i < paths.size(); ++i) {
    const std::vector<std::int64_t>& path = paths[i];
    const bool rises = std::ranges::adjacent_find(path, std::greater_equal()) == path.end();
    if (!rises || (!path.empty() && (path.front() < 0 || path.back() >= step.counts[i]))) {
      check.fail("paths[", i, "] must list, in rising order, some of the ", step.counts[i],
                 " tokens that the step added to sequence ", step.sequences[i]);
    }
  }
  PlacedTokens placed;
  for (std::size_t i = 0; i < paths.size(); ++i) {
    // The step made these pages the sequence's own.
    const Sequence& sequence = sequences_[step.sequences[i]];
    const std::int32_t first = sequence.length - static_cast<std::int32_t>(step.counts[i]);
    // For each new token, the first round of copies in which its slot is no longer needed.
    std::vector<std::size_t> free_from(step.counts[i]);
    for (std::int32_t place = 0; place < std::ssize(paths[i]); ++place) {
      const auto token = static_cast<std::int32_t>(paths[i][place]);
      if (token == place) continue;
      const std::size_t round = free_from[place];
      free_from[token] = round + 1;
      if (placed.copies.size() == round) placed.copies.emplace_back();
      copy(slot_of(sequence, first + token), slot_of(sequence, first + place),
           placed.copies[round]);
    }
    crop(step.sequences[i], first + std::ssize(paths[i]));
  }
  return placed;
}

void PageBook::trim(std::int64_t window) {
  for (Sequence& sequence : sequences_) {
    if (sequence.length <= window) continue;
    const std::int32_t pages = (sequence.length - static_cast<std::int32_t>(window)) / page_size_;
    drop(std::span(sequence.pages).first(pages));
    sequence.pages.erase(sequence.pages.begin(), sequence.pages.begin() + pages);
    sequence.length -= pages * page_size_;
  }
}

PlacedTokens PageBook::own(std::int64_t sequence, std::int32_t begin, std::int32_t end) {
  Sequence& owner = sequences_[index_of(sequence)];
  PlacedTokens placed{.copies = std::vector<SlotCopies>(1)};
  const std::int32_t first_page = begin / page_size_;
  const std::int32_t end_page = ceil_div(end, page_size_);
  require_pages(std::count_if(owner.pages.begin() + first_page, owner.pages.begin() + end_page,
                              [&](std::int32_t page) { return holders_[page] > 1; }));
  for (std::int32_t index = first_page; index < end_page; ++index) {
    unshare(owner, index, placed.copies[0]);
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
  require_one_each("parents", parents.size(), sequences_.size());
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

std::int32_t PageBook::slot_of(const Sequence& sequence, std::int32_t token) const {
  return sequence.pages[token / page_size_] * page_size_ + token % page_size_;
}

std::int64_t PageBook::check_extend(const Step& step) const {
  require_one_each("counts", step.counts.size(), step.sequences.size());
  std::int64_t needed = 0;
  std::int64_t most = 0;
  std::vector<bool> listed(sequences_.size());
  std::map<std::int32_t, std::int32_t> writers;
  for (std::size_t i = 0; i < step.counts.size(); ++i) {
    const std::size_t s = index_of(step.sequences[i], "each of sequences");
    if (listed[s]) check.fail("sequences lists ", s, " twice");
    listed[s] = true;
    const Sequence& sequence = sequences_[s];
    const std::int64_t count = step.counts[i];
    if (count < 0 || count > max_length_ - sequence.length) {
      check.fail("cannot add ", count, " tokens to sequence ", s, ", which has ", sequence.length,
                 "; max_length is ", max_length_);
    }
    const auto pages = ceil_div<std::int64_t>(sequence.length + count, page_size_);
    most = std::max(most, pages);
    needed += pages - std::ssize(sequence.pages);
    if (count == 0 || sequence.length % page_size_ == 0) continue;
    // If all of a page's holders write to it, the last of them keeps it.
    const std::int32_t tail = sequence.pages.back();
    if (holders_[tail] > 1 && ++writers[tail] < holders_[tail]) ++needed;
  }
  require_pages(needed);
  return most;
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
    copy(shared * page_size_ + slot, sequence.pages[index] * page_size_ + slot, copies);
  }
}

void PageBook::copy(std::int32_t from, std::int32_t to, SlotCopies& copies) {
  copies.from.push_back(from);
  copies.to.push_back(to);
  positions_[to] = positions_[from];
}

}  // namespace foveal::core
