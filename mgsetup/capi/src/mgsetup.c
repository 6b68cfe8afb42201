/* libmgsetup. Each function is one of mgsetup/capi/native.py. */
#include "mgsetup.h"

#include "embed.h"

int mgsetup_create(mgsetup_solver** solver, MPI_Comm comm, const mgsetup_options* options) {
  if (solver) *solver = NULL;
  long ranks;
  int code = mgsetup_private_join(comm, &ranks);
  if (code) return code;
  return mgsetup_private_call("native.create", "(KlK)", ADDRESS(solver), ranks, ADDRESS(options));
}

int mgsetup_set_links(mgsetup_solver* solver, const double* links, int memory) {
  return mgsetup_private_call("native.set_links", "(KKi)", ADDRESS(solver), ADDRESS(links), memory);
}

int mgsetup_set_action(mgsetup_solver* solver, const char* keys) {
  return mgsetup_private_call("native.set_action", "(Ky)", ADDRESS(solver), keys);
}

int mgsetup_setup(mgsetup_solver* solver, int refresh_steps) {
  return mgsetup_private_call("native.setup", "(Ki)", ADDRESS(solver), refresh_steps);
}

int mgsetup_solve(mgsetup_solver* solver, const mgsetup_system* system) {
  return mgsetup_private_call("native.solve", "(KK)", ADDRESS(solver), ADDRESS(system));
}

int mgsetup_destroy(mgsetup_solver* solver) {
  return mgsetup_private_call("native.destroy", "(K)", ADDRESS(solver));
}
