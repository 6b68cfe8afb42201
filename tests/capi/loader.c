/* Runs a client as a plug-in, whose libraries are hidden from those loaded later. */
#include <dlfcn.h>
#include <stdio.h>

int main(int count, char** words) {
  void* client = count > 1 ? dlopen(words[1], RTLD_NOW | RTLD_LOCAL) : NULL;
  if (!client) return fprintf(stderr, "%s\n", dlerror()), 1;
  return ((int (*)(void))dlsym(client, "main"))();
}
