/* The cards of a hollow machine, and who holds their memory. dev/cuda/hollow.py has the design. */
#include <stdbool.h>
#include <stdint.h>

enum { MOST_CARDS = 16 };

typedef struct {
    char state[16]; /* as NVML shows it: whole, mig, unified, lost or hanging */
    int64_t total, driver, neighbour; /* bytes */
    int major, minor, multiprocessors, shared_memory;
    char name[96];
} Card;

int card_count(void);
Card card_at(int index);

/* What the neighbour and all living processes hold. */
int64_t used_bytes(int card);
int64_t free_bytes(int card);

/* Records that this process holds `bytes` more, if the card has room. `kind` names its file, and
 * must be the same in every call from one library. Negative bytes give memory back. */
bool take(const char *kind, int card, int64_t bytes);

/* A range of device addresses. All lie above any address of the host. */
uint64_t new_address(uint64_t size);
bool on_device(const void *address);
