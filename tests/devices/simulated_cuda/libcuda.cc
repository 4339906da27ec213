// Stands in for libcuda.so.1. The bindings find every function through this one.
extern "C" {
void *(*find_function)(const char *name);

int do_nothing() { return 0; }

int cuGetProcAddress_v2(const char *name, void **function, int, unsigned long long, int *status) {
    *function = find_function(name);
    if (status) *status = *function ? 0 : 1;
    return 0;
}
}
