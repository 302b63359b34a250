// Added to tests/benches/idle_driver.c, it makes a driver that knows where some addresses are.
#include <stdint.h>

enum { MEMORY_TYPE = 2, HOST = 1, DEVICE = 2, INVALID_VALUE = 1 };

// The second MiB is on GPU 0, the third on GPU 1, and the fourth is pinned.
int cuPointerGetAttribute(int *value, int attribute, uint64_t address) {
    uint64_t mib = address >> 20;
    if (mib < 1 || mib > 3) return INVALID_VALUE;
    *value = attribute == MEMORY_TYPE ? (mib == 3 ? HOST : DEVICE) : (int)mib - 1;
    return 0;
}
