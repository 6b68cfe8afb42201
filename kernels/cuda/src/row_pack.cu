// Copies whole rows to the ranks that need them. Constants: WORD_BYTES.
#include "delivery.cuh"

struct alignas(WORD_BYTES) Word {
  unsigned char bytes[WORD_BYTES];
};

struct Args {
  Delivery delivery;
  const Word* array;
  Index row_words, first;
};

KERNEL row_pack(ARGS Args args) {
  const Index row = thread_index() / args.row_words, word = thread_index() - row * args.row_words;
  if (row >= args.delivery.count) return;
  const Shipment shipment = args.delivery.table[row];
  args.delivery.row_of<Word>(shipment, args.row_words)[word] =
      args.array[(shipment.site - args.first) * args.row_words + word];
}
