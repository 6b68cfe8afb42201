/* Runs Python within another program, and leaves that program's state as it was. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

// Python.h must come first.
#include <dlfcn.h>
#include <fenv.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>

#include "binding.h" /* Written by `mgsetup clib`. */
#include "embed.h"
#include "mgsetup.h"

static _Thread_local char message[2048];
static char start_failure[1024];
static PyObject* entry;

const char* mgsetup_message(void) { return message; }

static int fail(int code, const char* text) {
  snprintf(message, sizeof message, "%s", text);
  return code;
}

static void take_exception(char* text, size_t size) {
  PyObject *type, *value, *traceback;
  PyErr_Fetch(&type, &value, &traceback);
  PyObject* words = value ? PyObject_Str(value) : NULL;
  const char* cause = words ? PyUnicode_AsUTF8(words) : NULL;
  snprintf(text, size, "cannot run mgsetup: %s; if it has changed, run `mgsetup clib` again",
           cause ? cause : "unknown error");
  Py_XDECREF(words), Py_XDECREF(type), Py_XDECREF(value), Py_XDECREF(traceback);
  PyErr_Clear();
}

/* Python is never finalised: programs make no last call, and NumPy cannot be loaded twice. */
static PyStatus start_python(void) {
  PyPreConfig first;
  PyPreConfig_InitIsolatedConfig(&first);
  first.utf8_mode = 1;
  PyStatus status = Py_PreInitialize(&first);
  if (PyStatus_Exception(status)) return status;
  PyConfig config;
  PyConfig_InitIsolatedConfig(&config);
  config.buffered_stdio = 0;
  status = PyConfig_SetBytesString(&config, &config.executable, PYTHON_EXECUTABLE);
  if (!PyStatus_Exception(status)) status = Py_InitializeFromConfig(&config);
  PyConfig_Clear(&config);
  if (!PyStatus_Exception(status)) PyEval_SaveThread();
  return status;
}

static void start(void) {
  /* If we came by dlopen, extension modules could not see libpython, nor mpi4py the MPI. */
  dlopen("libmgsetup.so", RTLD_LAZY | RTLD_NOLOAD | RTLD_GLOBAL);
  /* mpi4py asks for MPICH by this name. The stand-in keeps it from loading a second MPI. */
  if (!dlopen("libmpi.so.12", RTLD_LAZY | RTLD_NOLOAD)) dlopen(MPICH_STAND_IN, RTLD_LAZY);

  /* Importing Python's signal module takes SIGINT. */
  struct sigaction interrupt;
  sigaction(SIGINT, NULL, &interrupt);
  int is_ours = !Py_IsInitialized();
  PyStatus status = is_ours ? start_python() : PyStatus_Ok();
  if (PyStatus_Exception(status)) {
    snprintf(start_failure, sizeof start_failure, "cannot start %s: %s", PYTHON_EXECUTABLE,
             status.err_msg ? status.err_msg : "it exited");
    return;
  }
  PyGILState_STATE lock = PyGILState_Ensure();
  PyObject* names = Py_BuildValue("{si}", "is_ours", is_ours);
  PyObject* done = names ? PyRun_String(BOOTSTRAP, Py_file_input, names, names) : NULL;
  if (done) entry = Py_XNewRef(PyDict_GetItemString(names, "call"));
  if (!entry) take_exception(start_failure, sizeof start_failure);
  Py_XDECREF(done), Py_XDECREF(names);
  PyGILState_Release(lock);
  sigaction(SIGINT, &interrupt, NULL);
}

static int call(const char* function, const char* format, va_list values) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, start);
  if (!entry) return fail(MGSETUP_FAILED, start_failure);
  PyGILState_STATE lock = PyGILState_Ensure();
  PyObject* answer = PyObject_CallFunction(entry, "sN", function, Py_VaBuildValue(format, values));
  int code = MGSETUP_FAILED;
  const char* text;
  if (answer && PyArg_ParseTuple(answer, "iy", &code, &text)) {
    snprintf(message, sizeof message, "%s", text);
  } else {
    take_exception(message, sizeof message);
  }
  Py_XDECREF(answer);
  PyGILState_Release(lock);
  return code;
}

int mgsetup_private_call(const char* function, const char* format, ...) {
  /* The program's traps would kill NumPy, and our flags would mislead the program. */
  fenv_t floating_point;
  fegetenv(&floating_point);
  fesetenv(FE_DFL_ENV);
  va_list values;
  va_start(values, format);
  int code = call(function, format, values);
  va_end(values);
  fesetenv(&floating_point);
  return code;
}

/* Calls reach the program's MPI, and the two families' handles are of different types. */
static int is_other_mpi(void) {
  static char version[16384]; /* The limit is the program's MPI's. MPICH's is 8192. */
  int length;
  MPI_Get_library_version(version, &length);
#ifdef OPEN_MPI
  return strstr(version, "MPICH") || strstr(version, "Intel(R) MPI");
#else
  return strstr(version, "Open MPI") != NULL;
#endif
}

int mgsetup_private_join(MPI_Comm comm, long* handle) {
  *handle = ALONE;
  if (is_other_mpi()) {
    return fail(MGSETUP_BAD_INPUT,
                "this library is for another MPI; give `mgsetup clib --cc` the program's compiler");
  }
  if (comm == MPI_COMM_NULL) return MGSETUP_OK;
  int begun, ended, size, rank;
  MPI_Initialized(&begun);
  MPI_Finalized(&ended);
  if (!begun || ended) {
    return fail(MGSETUP_BAD_INPUT, "MPI is not running, or is not the one of `mgsetup clib --cc`");
  }
  MPI_Comm_size(comm, &size);
  MPI_Comm_rank(comm, &rank);
  if (size == 1) return MGSETUP_OK;
  /* Until Python runs on every rank, it cannot agree on a failure. */
  int culprit = mgsetup_private_call("ranks.attach", "()") ? rank : size;
  MPI_Allreduce(MPI_IN_PLACE, &culprit, 1, MPI_INT, MPI_MIN, comm);
  if (culprit < size) {
    MPI_Bcast(message, sizeof message, MPI_CHAR, culprit, comm);
    return MGSETUP_FAILED;
  }
  *handle = MPI_Comm_c2f(comm);
  return MGSETUP_OK;
}
