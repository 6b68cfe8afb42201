// out = array[rows - first]. Constants: WORD_BYTES.
#include "numbers.cuh"

struct alignas(WORD_BYTES) Word {
  unsigned char bytes[WORD_BYTES];
};

struct Args {
  Word* out;
  const Word* array;
  const int* rows;
  Index count, row_words, first;
};

KERNEL gather(ARGS Args args) {
  const Index word = thread_index(), row = word / args.row_words;
  if (row < args.count)
    args.out[word] = args.array[(args.rows[row] - args.first - row) * args.row_words + word];
}
