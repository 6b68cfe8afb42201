/* What the two clients share: a 4x4x4x8 lattice, files of whole fields, and a program's state. */
#define _GNU_SOURCE
#include <complex.h>
#include <fcntl.h>
#include <fenv.h>
#include <locale.h>
#include <mpi.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(condition)                                        \
  if (!(condition)) {                                           \
    fprintf(stderr, "line %d: not %s\n", __LINE__, #condition); \
    MPI_Abort(MPI_COMM_WORLD, 1);                               \
  }

enum { VOLUME = 4 * 4 * 4 * 8, TRAPS = FE_DIVBYZERO | FE_INVALID | FE_OVERFLOW };

/* Two ranks divide x. Local sites are numbered with x fastest. */
static int ranks, rank, place, width, sites;

static int whole_site(int site) { return site / width * 4 + place * width + site % width; }

static int parity(int site) {
  int whole = whole_site(site);
  return (whole + whole / 4 + whole / 16 + whole / 64) % 2;
}

/* Reads or writes the rank's part of a file. Number n of item i is at offsets[i] + n * stride. */
static void transfer(const char* name, int writes, double* field, const int64_t* offsets,
                     int per_site, int length, int stride) {
  int file = open(name, writes ? O_CREAT | O_WRONLY : O_RDONLY, 0600), bytes = 16 * length;
  for (int item = 0; item < sites * per_site; item++) {
    double complex numbers[12], *own = (double complex*)field + offsets[item];
    off_t at = (whole_site(item / per_site) * per_site + item % per_site) * bytes;
    for (int n = 0; n < length; n++) numbers[n] = own[n * stride];
    CHECK(bytes == (writes ? pwrite(file, numbers, bytes, at) : pread(file, numbers, bytes, at)));
    for (int n = 0; n < length; n++) own[n * stride] = numbers[n];
  }
  close(file);
}

static struct sigaction signals[32];

static void begin(void) {
  MPI_Init(NULL, NULL);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  /* Not the order of the ranks, so that their coordinates matter. */
  place = ranks - 1 - rank, width = 4 / ranks, sites = VOLUME / ranks;
  signal(SIGINT, SIG_DFL);
  for (int number = 1; number < 32; number++) sigaction(number, NULL, &signals[number]);
  feenableexcept(TRAPS);
  fesetround(FE_UPWARD);
}

static int end(void) {
  for (int number = 1; number < 32; number++) {
    struct sigaction now;
    sigaction(number, NULL, &now);
    CHECK(now.sa_handler == signals[number].sa_handler);
  }
  CHECK(fegetround() == FE_UPWARD);
#ifdef __x86_64__
  CHECK(fegetexcept() == TRAPS);
#endif
  CHECK(!strcmp(setlocale(LC_ALL, NULL), "C"));
  MPI_Errhandler handler;
  MPI_Comm_get_errhandler(MPI_COMM_WORLD, &handler);
  CHECK(handler == MPI_ERRORS_ARE_FATAL);
  int is_pending;
  MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &is_pending, MPI_STATUS_IGNORE);
  CHECK(!is_pending);
  fesetenv(FE_DFL_ENV);
  MPI_Finalize();
  puts("all is well");
  return 0;
}
